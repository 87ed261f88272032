"""What the workflows of one runner share: being put to sleep."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import Context
from time import monotonic
from typing import Protocol

from ..runtime.alarm import Alarm
from ..store.base import Store
from . import branches
from .waiting import Waiting

# A branch that has just ended takes a pass of the loop to wake each of those that wait for it.
_QUIET_PASSES = 8
# Looking for branches visits every task of the loop, so it gets only this share of the time.
_SHARE_OF_LOOP = 0.1


class Sleeper(Protocol):
    """What is needed of a workflow that waits."""

    waiting: Waiting

    @property
    def attempt(self) -> object: ...

    @property
    def may_sleep(self) -> bool: ...

    def branches_allow_sleep(self, tasks: Sequence[branches.Task]) -> bool: ...

    def sleep_now(self) -> None: ...


class Workflows:
    """Looks after the jobs that wait."""

    def __init__(self, store: Store, request_claim: Callable[[], None]) -> None:
        self.store = store
        self.request_claim = request_claim
        self._sleepers: set[Sleeper] = set()
        self._alarm = Alarm(self._begin_looking)
        self._looking: asyncio.Task[None] | None = None
        self._rest_until = 0.0

    def look_after(self, sleeper: Sleeper) -> None:
        """Put a job to sleep once it only waits, and until then have it look at its waits."""
        self._sleepers.add(sleeper)
        self._alarm.ring_at(max(sleeper.waiting.look_at, self._rest_until))

    def forget(self, sleeper: Sleeper) -> None:
        self._sleepers.discard(sleeper)

    def _begin_looking(self) -> None:
        if self._looking is None:
            self._looking = asyncio.Task(self._look(), context=Context())

    async def _look(self) -> None:
        try:
            now = monotonic()
            due = [each for each in self._sleepers if each.waiting.look_at <= now]
            if candidates := [each for each in due if each.may_sleep]:
                await self._put_to_sleep(candidates)
            for sleeper in self._sleepers.intersection(due):
                # One that was active meanwhile has asked for a new look.
                if sleeper.waiting.look_at <= now:
                    sleeper.waiting.stay_awake(self.store.clock())
        finally:
            self._looking = None
        sleepers, self._sleepers = self._sleepers, set()
        for sleeper in sleepers:
            if sleeper.waiting.waits:
                self.look_after(sleeper)

    async def _put_to_sleep(self, sleepers: Sequence[Sleeper]) -> None:
        began = monotonic()
        tasks = branches.of_attempts([each.attempt for each in sleepers])
        self._rest_until = began + (monotonic() - began) / _SHARE_OF_LOOP

        def state(sleeper: Sleeper) -> object:
            return sleeper.waiting.active_at, list(map(branches.awaited_by, tasks[sleeper.attempt]))

        idle = {
            each: state(each) for each in sleepers if each.branches_allow_sleep(tasks[each.attempt])
        }
        if any(len(tasks[each.attempt]) > 1 for each in idle):
            for _ in range(_QUIET_PASSES):
                await asyncio.sleep(0)
        for sleeper, before in idle.items():
            if sleeper.may_sleep and state(sleeper) == before:
                sleeper.sleep_now()
