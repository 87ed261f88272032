"""The waits of one running job, and when it should go to sleep over them."""

import asyncio
import json
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from ..core.model import NEVER, SECOND, to_datetime
from ..core.steps import Kind, StepRow
from ..core.waits import Waits, WhenDue, rest_after

# Until it sleeps, a job looks at its waits again after pauses that grow to this. In seconds.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25
# Waking costs a replay. So a job first stays awake for about as long as that would take, which
# keeps a long run of short waits from taking quadratic time.
_LINGER_PER_STEP = 20e-6
_NAMED_WAITS = 3


class OpenWait(NamedTuple):
    """A wait that has not ended. With a `deadline`, its children are cancelled after so long."""

    step: StepRow
    signals: Sequence[str]
    deadline: int | None

    @property
    def words(self) -> str:
        step = self.step
        until = "" if step.due_at is None else f", until {_moment(step.due_at)}"
        if step.kind == Kind.WAIT_FOR:
            return (
                f"the signal {' or '.join(repr(json.loads(each)) for each in self.signals)}{until}"
            )
        if step.kind == Kind.SLEEP:
            return f"the end of the sleep {step.label!r} at {_moment(step.due_at or 0)}"
        if step.first_child == step.last_child:
            return f"its child {step.label!r}, job {step.first_child}"
        return f"its children {step.label!r}"


class Waiting:
    """The open waits, each by the future on which its branch waits to look again."""

    def __init__(self) -> None:
        self.waits: dict[asyncio.Future[None], OpenWait] = {}
        # When the job last began or ended a step or a wait.
        self.active_at = self.look_at = 0.0
        self._pause = 0.0
        self._looked_at = monotonic()
        # How many branches are asking the store about their waits.
        self.asking = 0

    def note_activity(self) -> None:
        self.active_at = self.look_at = monotonic()
        self._pause = 0.0

    def has_lingered(self, steps: int) -> bool:
        return monotonic() >= self.active_at + steps * _LINGER_PER_STEP

    def stay_awake(self, now: int) -> None:
        """Have the branches look at their waits again, and plan the next look."""
        dues = (wait.step.due_at or NEVER for wait in self.waits.values())
        due_in = (min(dues, default=NEVER) - now) / SECOND
        has_rested = monotonic() >= self._looked_at + rest_after(len(self.waits))
        # If they never all waited at the same moment, the job could not be put to sleep.
        if not self.asking and has_rested and (self._pause or due_in <= 0):
            self._looked_at = monotonic()
            for future in self.waits:
                if not future.done():
                    future.set_result(None)
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self.look_at = monotonic() + min(self._pause, max(due_in, _FIRST_PAUSE))

    def for_sleeping(self, now: int) -> Waits:
        waits = list(self.waits.values())
        steps = [wait.step for wait in waits]
        words = "; ".join(wait.words for wait in waits[:_NAMED_WAITS])
        deadlines = [now + wait.deadline for wait in waits if wait.deadline is not None]
        return Waits(
            words + (f"; and {len(waits) - _NAMED_WAITS:,} more" if waits[_NAMED_WAITS:] else ""),
            min([*deadlines, *(step.due_at for step in steps if step.due_at)], default=None),
            sorted({name for wait in waits for name in wait.signals}),
            [(step.first_child, step.last_child or 0) for step in steps if step.first_child],
            WhenDue.CANCEL_CHILDREN if deadlines else WhenDue.WAKE,
        )


def _moment(time: int) -> str:
    return f"{to_datetime(time):%Y-%m-%d %H:%M:%S} UTC"
