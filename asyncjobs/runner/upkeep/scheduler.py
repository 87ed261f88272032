"""Enqueueing the jobs of schedules, a batch at a time."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from ...core.model import SECOND
from ...core.schedule import ScheduleRow, advanced, from_timing
from ...engine.calls import new_job
from ...engine.catalog import Catalog
from ...engine.using import CallOptions
from ...store.base import Store
from ...store.operations import ticks
from ...store.operations.chunker import Chunker
from ...store.operations.ticks import Survey, Tick
from ..demands import Policy
from ..failure_log import FailureLog
from ..lifecycle import Lifecycle
from ..pacing.pacer import SLICE

# Ticks that come in a steady stream share a commit, at the cost of being up to this late.
_GATHER_FOR = 0.05
# The schedules that wait for their previous jobs are all checked, so many for each second.
_CHECKED_PER_SECOND = 2000
_RETRY_BROKEN_AFTER = 60 * SECOND


class Scheduler:
    """Gives each due tick its job. It only reads while nothing is due."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        lifecycle: Lifecycle,
        policy: Policy,
        on_jobs_ready: Callable[[], None],
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._lifecycle = lifecycle
        self._handles = policy.handles
        self._on_jobs_ready = on_jobs_ready
        self._chunker = Chunker(store)
        self._firing = asyncio.Lock()
        self._failure_logs: dict[int, FailureLog] = {}
        self._next_check_of_waiting = 0.0
        self._fell_behind = False

    async def fire(self) -> float | None:
        """Enqueue one batch. Returns the seconds until there may be more, if it knows."""
        async with self._firing:
            tasks = self._tasks()
            if not tasks or self._lifecycle.is_ending:
                return None
            found = await self._store.read(ticks.survey, tasks)
            released = await self._release(found.waiting)
            if released:
                found = await self._store.read(ticks.survey, tasks)
            planned = await self._plan(tasks, found)
            applied = await self._apply(tasks, planned)
        if not applied:
            # If any was due, another runner has taken it or a transaction holds it.
            return None if found.next_tick is None else (found.next_tick - found.now) / SECOND
        self._on_jobs_ready()
        if applied < len(planned) or max(applied, released) >= ticks.BATCH:
            self._fell_behind = True
            return 0
        soonest = min(tick.next_tick for tick in planned.values())
        return min(_GATHER_FOR, (soonest - found.now) / SECOND)

    async def catch_up(self) -> bool:
        """For a run that is about to end: whether more was due than one batch could take."""
        fell_behind, self._fell_behind = self._fell_behind, False
        if fell_behind:
            await self.fire()
        return fell_behind

    def _tasks(self) -> ticks.Tasks:
        # A runner that is not confined to some tasks also enqueues for manual ones.
        ids = self._catalog.ids
        return {
            task: each.schedule if task == ids[each.handle] else None
            for task, each in self._catalog.definitions.items()
            if self._handles is None or each.handle in self._handles
        }

    async def _apply(self, tasks: ticks.Tasks, plans: dict[ScheduleRow, Tick]) -> int:
        applied = 0
        while plans:
            fire = partial(ticks.fire, tasks=tasks, planned=plans)
            count, untried = await self._chunker.write(fire)
            applied, plans = applied + count, {row: plans[row] for row in untried}
        return applied

    async def _release(self, tasks: list[int]) -> int:
        if not tasks or monotonic() < self._next_check_of_waiting:
            return 0
        count, ended = await self._store.read(ticks.awaited_jobs, tasks)
        released = await self._store.write(ticks.release, tasks, ended) if ended else 0
        if released < ticks.BATCH:
            self._next_check_of_waiting = monotonic() + count // _CHECKED_PER_SECOND
        return released

    async def _plan(self, tasks: ticks.Tasks, found: Survey) -> dict[ScheduleRow, Tick]:
        planned = {}
        errors: dict[int, Exception] = {}
        pause_at = monotonic() + SLICE
        for row in found.rows:
            try:
                planned[row] = self._tick(tasks, row, found.now)
            except Exception as error:
                # Its zone may be unknown here, or the task's options may refuse its arguments.
                errors.setdefault(row.task, error)
                if row.schedule_key is not None:
                    error.add_note(f"The schedule's key is {row.schedule_key}.")
                    last_tick = min(row.last_tick, found.now)
                    planned[row] = Tick(last_tick, found.now + _RETRY_BROKEN_AFTER)
            if monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = monotonic() + SLICE
        for task, failure in errors.items():
            log = FailureLog(f"a schedule of {self._catalog.handles[task]}")
            self._failure_logs.setdefault(task, log).failed(failure)
        return planned

    def _tick(self, tasks: ticks.Tasks, row: ScheduleRow, now: int) -> Tick:
        own = tasks[row.task] if row.schedule_key is None else None
        job = None
        if row.is_due(now):
            definition = self._catalog.definitions[row.task]
            options = CallOptions(definition.priority)
            job = new_job(self._catalog, definition, row.arguments, options, None)
        return Tick(*advanced(own or from_timing(row.timing), row.last_tick, now), job)
