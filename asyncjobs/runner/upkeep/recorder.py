"""A runner's part in the statistics: the timings of its attempts, and a count each minute."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from ...core.errors import StoreError
from ...core.model import SECOND, Ending
from ...store.base import Store
from ...store.operations.reports import statistics, uncounted
from ...store.operations.reports.statistics import MINUTE, Increase, Sum, start_of
from ...store.retrying import CommitUnknown
from ...store.sql import Operation, chunks
from ..attempt import Attempt

# In seconds. Timings are written less often when many tasks have some, to bound the cost.
WRITE_EVERY = 2.0
_PAUSE_PER_TASK = 0.05
_TRY_AGAIN_AFTER = 0.02
_LAST_WRITE_WITHIN = 2.0
# These keep each commit, and each step of the event loop, to a few milliseconds.
_TASKS_PER_COMMIT = 50
_SORT_AFTER = 300

_NOT_RUN = (Ending.UNSTARTED, Ending.UNFIT)


class _Timings:
    """Those of one task in one minute. They are put into buckets many at a time."""

    __slots__ = ("durations", "sum", "waits")

    def __init__(self) -> None:
        self.waits: list[float] = []
        self.durations: list[float] = []
        self.sum = Sum()

    def summed(self) -> Sum:
        self.sum.wait.observe(self.waits)
        self.sum.duration.observe(self.durations)
        self.waits, self.durations = [], []
        return self.sum


class Recorder:
    """Keeps timings for a moment, and writes statistics. An idle queue is not written to."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unwritten: dict[int, dict[int, _Timings]] = defaultdict(lambda: defaultdict(_Timings))
        self._write_timings_at = 0
        self._counted_minute: int | None = None
        self._counted_mark: Sequence[int | None] = ()
        self._writing = asyncio.Lock()

    def add(self, attempts: Sequence[Attempt]) -> None:
        """Take the timings of attempts whose outcomes have just been stored."""
        if not attempts:
            return
        by_task = self._unwritten[start_of(self._store.clock())]
        done, task = Ending.DONE, None
        # Every job passes through this loop, so it does nothing that it can do without.
        for attempt in attempts:
            ending, row = attempt.outcome.ending, attempt.row
            if ending is not done and ending in _NOT_RUN:
                continue
            if row.task != task:
                timings = by_task[task := row.task]
                if len(timings.waits) >= _SORT_AFTER:
                    timings.summed()
                waits, durations = timings.waits, timings.durations
            due, enqueued = row.due_at or row.run_at, row.enqueued_at
            wait = (row.started_at or 0) - (due if due > enqueued else enqueued)
            waits.append(wait / SECOND if wait > 0 else 0.0)
            durations.append(attempt.seconds)

    async def write_if_due(self) -> float:
        """Returns the seconds until the next minute, at whose start it should be called."""
        async with self._writing:
            now = self._store.clock()
            is_new_minute = start_of(now) != self._counted_minute
            if is_new_minute:
                await self._count()
            if is_new_minute or now >= self._write_timings_at:
                tasks = await self._write_timings()
                self._write_timings_at = now + round(tasks * _PAUSE_PER_TASK * SECOND)
        return (start_of(now) + MINUTE - self._store.clock()) / SECOND

    async def finish(self) -> None:
        """Write what is left, unless that would hold a shutdown up."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_LAST_WRITE_WITHIN), self._writing:
                await self._write_timings()
                await self._count(is_last=True)

    async def _count(self, *, is_last: bool = False) -> None:
        """Store the counts of the minutes that are over, and the last time those of this one."""
        store, last = self._store, self._counted_minute
        minute, mark = start_of(store.clock()), await store.read(uncounted.mark)
        if mark != self._counted_mark:
            was_there = last in (minute, minute - MINUTE)
            found = await store.read(uncounted.find, last if was_there else None)
            due = [each for each in found.increases if is_last or each.at < minute]
            by_task: dict[int, list[Increase]] = defaultdict(list)
            for increase in due:
                by_task[increase.task].append(increase)
            for some in chunks(list(by_task.values()), _TASKS_PER_COMMIT):
                increases = [increase for of_task in some for increase in of_task]
                await self._write(statistics.add_counts, increases, found.before, found.last_job)
            if due:
                await store.write(statistics.prune)
            self._counted_mark = mark if len(due) == len(found.increases) else ()
        self._counted_minute = minute

    async def _write_timings(self) -> int:
        """Returns for how many tasks it had any."""
        written = 0
        for minute in list(self._unwritten):
            by_task = self._unwritten.pop(minute)
            try:
                while tasks := list(islice(by_task, _TASKS_PER_COMMIT)):
                    sums = {task: by_task[task].summed() for task in tasks}
                    # If it cannot be known whether they were stored, they must not count twice.
                    with suppress(CommitUnknown):
                        await self._write(statistics.add_timings, minute, sums)
                    for task in tasks:
                        del by_task[task]
                    written += len(tasks)
            finally:
                for task, timings in by_task.items():
                    self._unwritten[minute][task].sum.add_timings(timings.summed().packed_timings())
        return written

    async def _write(self, operation: Callable[..., Operation[bool]], *args: object) -> None:
        while not await self._store.write(operation, *args):
            await asyncio.sleep(_TRY_AGAIN_AFTER)
