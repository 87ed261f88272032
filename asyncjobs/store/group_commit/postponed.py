"""Writes that wait for another transaction's lock, outside the commits that go on meanwhile."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from ...core.errors import StoreError
from ...runtime.alarm import Alarm
from ...runtime.log import logger
from ..sql import Work
from .batch import Batch, Enqueue, Item, Written, by_caller

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.25
# A slow try is followed by a longer pause, to leave the writer most of its time.
_PAUSE_PER_SECOND_TRIED = 3
_LONGEST_PAUSE_AFTER_SLOW_TRY = 1.0

_STAYED_LOCKED = (
    "a job or its unique key stayed locked by another transaction, so nothing was stored. If the "
    "calling code has one open that enqueued the same key, it is waiting for itself: pass that "
    "connection with using(connection=...). Otherwise `asyncjobs doctor` names the transaction."
)

W = TypeVar("W", Item, Enqueue)


class Postponed:
    """Keeps each such write for its next try, and fails it after `patience` seconds."""

    def __init__(self, patience: float, wake: Callable[[], None]) -> None:
        self._patience = patience
        self._wake = wake
        self._alarm = Alarm(self._become_due)
        self._pause = _FIRST_PAUSE
        self._items: list[Item] = []
        self._enqueues: list[Enqueue] = []
        self._keys: set[frozenset[tuple[int, str]]] = set()
        self._follow_ups = 0
        self._closed = False
        # Whether the next commit should try them.
        self.due = False

    def add_to(self, batch: Batch) -> Batch:
        """The batch of new writes, with those whose next try is due."""
        if self._keys:
            # A new call must not overtake one with the same keys, since the later arguments win.
            behind = [each for each in batch.enqueues if each.unique_keys() in self._keys]
            self._enqueues += self._still_waiting(behind)
            others = [each for each in batch.enqueues if each.unique_keys() not in self._keys]
            batch = batch._replace(enqueues=others)
        if not self.due:
            return batch
        batch = Batch(
            batch.participants, batch.items + self._items, batch.enqueues + self._enqueues
        )
        self.due, self._items, self._enqueues, self._keys = False, [], [], set()
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return batch

    def keep(self, written: Written, seconds: float) -> Batch:
        """Keep the writes that a commit left out, given how many seconds it took.

        Returns those that have never met a lock, which belong in the very next commit.
        """
        held, untried = written.held, written.untried
        if any(map(_is_new, held.writes())):
            self._pause = _FIRST_PAUSE
        # The untried go first, so that every write gets a try.
        items = [each for each in untried.items if not _is_new(each)] + by_caller(held.items)
        enqueues = [each for each in untried.enqueues if not _is_new(each)] + held.enqueues
        self._items += self._still_waiting(items)
        self._enqueues += self._still_waiting(enqueues)
        self._keys = {each.unique_keys() for each in self._enqueues}
        for work in written.follow_ups:
            self._follow_up(work)
        if self._items or self._enqueues:
            after_slow_try = min(seconds * _PAUSE_PER_SECOND_TRIED, _LONGEST_PAUSE_AFTER_SLOW_TRY)
            self._alarm.ring_in(max(self._pause, after_slow_try))
        new_items, new_enqueues = filter(_is_new, untried.items), filter(_is_new, untried.enqueues)
        return Batch([], list(new_items), list(new_enqueues))

    async def finish_follow_ups(self) -> None:
        """Wait until no follow-up is left, for as long as a caller would."""
        deadline = monotonic() + self._patience
        while self._follow_ups and monotonic() < deadline:
            await asyncio.sleep(_FIRST_PAUSE)

    def close(self) -> None:
        """Have everything tried once more, and then failed."""
        self._closed = True
        self._alarm.cancel()
        if self._items or self._enqueues:
            self._become_due()

    def _follow_up(self, work: Work[None]) -> None:
        def committed(result: None) -> None:
            self._follow_ups -= 1

        def failed(error: Exception) -> None:
            self._follow_ups -= 1
            if isinstance(error, StoreError):
                self._follow_up(work)
                self._alarm.ring_in(_LONGEST_PAUSE)
            else:
                logger.error("a postponed write failed: %s", error, exc_info=error)

        if not self._closed:
            self._follow_ups += 1
            self._items.append(Item(work, committed, failed))

    def _still_waiting(self, writes: Sequence[W]) -> list[W]:
        now, waiting = monotonic(), []
        for each in writes:
            if self._closed or each.deadline < now:
                each.failed(StoreError(_STAYED_LOCKED))
            else:
                waiting.append(replace(each, deadline=min(each.deadline, now + self._patience)))
        return waiting

    def _become_due(self) -> None:
        self.due = True
        self._wake()


def _is_new(write: Item | Enqueue) -> bool:
    return write.deadline == math.inf
