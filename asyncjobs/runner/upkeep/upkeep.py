"""The list of a runner's chores."""

import asyncio
from collections.abc import Awaitable, Callable

from ...core.model import micros
from ...engine.catalog import Catalog
from ...store.base import Store
from ...store.operations import children, expiry, nonces
from ...store.operations.lines import groups
from ...store.operations.lines.stalled import StalledLines
from ...store.operations.maintenance import bulk
from .. import rescue
from ..demands import Policy
from ..lifecycle import Lifecycle
from .chore import Chore
from .recorder import WRITE_EVERY, Recorder
from .scheduler import Scheduler

AUDIT_EVERY = 0.25
SWEEP_EVERY = 0.5
CHORES_EVERY = 1.0
_STALLED_LINES_EVERY = 2.0
_NONCES_EVERY = 30.0

_Work = Callable[[], Awaitable[float | None]]


class Upkeep:
    """Starts and stops a runner's chores, and does those that concern the whole queue."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        lifecycle: Lifecycle,
        *,
        keep_done: float | None,
        policy: Policy,
        on_jobs_ready: Callable[[], None],
        probe: _Work,
        audit: _Work,
        report: _Work,
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._pruner = None if keep_done is None else bulk.Pruner(store, micros(keep_done))
        self._stalled_lines = StalledLines(store)
        self._expiring = asyncio.Lock()
        self._has_expired = False
        self._policy = policy
        self._on_jobs_ready = on_jobs_ready
        self.scheduler = Scheduler(store, catalog, lifecycle, policy, on_jobs_ready)
        self.probing = Chore("writing to the store", CHORES_EVERY, probe)
        self.reporting = Chore("the runner's report", CHORES_EVERY, report)
        self.recorder = Recorder(store)
        self._recording = Chore("writing statistics", WRITE_EVERY, self.recorder.write_if_due)
        # These can make a job ready, so they are done once before the first claim.
        self._first: tuple[Chore, ...] = (
            Chore("the sweep for stuck jobs", SWEEP_EVERY, self._sweep),
            Chore("enqueueing scheduled jobs", CHORES_EVERY, self.scheduler.fire),
        )
        if not policy.throttle:
            self._first += (Chore("opening groups", _STALLED_LINES_EVERY, self._open_groups),)
        self._others = (
            self.probing,
            self.reporting,
            Chore("checking on running jobs", AUDIT_EVERY, audit),
            Chore("cancelling children", SWEEP_EVERY, self._cancel_children),
            Chore("expiring jobs", CHORES_EVERY, self._expire),
            Chore("checking keys and groups", _STALLED_LINES_EVERY, self._advance_stalled_lines),
            Chore("pruning old jobs", CHORES_EVERY, self._prune),
            Chore("forgetting nonces", _NONCES_EVERY, lambda: store.write(nonces.forget_expired)),
        )
        # How many jobs its sweeps have ended `failed`.
        self.failed = 0

    async def start(self) -> None:
        for chore in self._first:
            await chore.start_after_first_time()
        for chore in (*self._others, self._recording):
            chore.start()

    async def stop(self, *, can_write: bool) -> None:
        cancelled = [chore.cancel() for chore in (*self._first, *self._others)]
        if can_write:
            await self.recorder.finish()
        # Only now, since it may have been writing timings that nobody else has.
        cancelled.append(self._recording.cancel())
        await asyncio.gather(*filter(None, cancelled), return_exceptions=True)

    async def catch_up(self) -> bool:
        """For a run that is about to end: whether ticks or expiries may have made more ready."""
        await self._expire()
        has_expired, self._has_expired = self._has_expired, False
        return await self.scheduler.catch_up() or has_expired

    async def _sweep(self) -> None:
        await self._catalog.register(self._policy.takes)
        report = await rescue.reenable(self._store, None, on_change=self._on_jobs_ready)
        self.failed += sum(job.state == "failed" for task in report.changed for job in task.jobs)

    async def _expire(self) -> None:
        async with self._expiring:
            if await expiry.expire_all(self._store):
                self._has_expired = True
                self._on_jobs_ready()

    async def _cancel_children(self) -> None:
        await children.finish_cancelling(self._store)

    async def _prune(self) -> None:
        if self._pruner is not None:
            await self._pruner.prune()

    async def _open_groups(self) -> None:
        defined = self._catalog.definitions.items()
        tasks = [
            task for task, each in defined if each.group_rate_limit and self._policy.takes(each)
        ]
        if tasks:
            await groups.open_rate_limited(self._store, tasks)
            self._on_jobs_ready()

    async def _advance_stalled_lines(self) -> float | None:
        if await self._stalled_lines.advance_some():
            self._on_jobs_ready()
            # There may be thousands more.
            return 0
        return None
