"""Leaving a share of a few long jobs to the other processes of `run --procs`."""

from collections.abc import Sequence

from ..runtime.alarm import Alarm
from .dispatcher import Dispatcher
from .slots import Slots
from .trigger import Trigger

# Long enough for an idle process to hear of new jobs and claim one. In seconds.
_STEP = 0.05


class Spreading:
    """An idle runner has one slot, and opens the others step by step while it needs them.

    How long a job takes shows only once it runs, and whoever claimed first would take them all.
    """

    def __init__(self, slots: Slots, dispatcher: Dispatcher, trigger: Trigger) -> None:
        self._slots = slots
        self._dispatcher = dispatcher
        self._trigger = trigger
        self._most, slots.size = slots.size, 1
        self._ended = 0
        self.alarm = Alarm(self._step)
        self.alarm.ring_in(_STEP)

    def count(self, recorded: Sequence[object]) -> None:
        self._ended += len(recorded)

    def _step(self) -> None:
        slots, ended, self._ended = self._slots, self._ended, 0
        if not ended and self._dispatcher.is_settled:
            slots.size = 1
        elif slots.size < self._most and (not slots.free or ended > 1):
            # Jobs that end within a step are too short to be worth leaving to others.
            slots.size = min(slots.size + max(1, slots.size // 4, ended), self._most)
            self._trigger.request_claim()
        self.alarm.ring_in(_STEP)
