"""A runner's life: joining the store, claiming, and leaving without losing anything."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import partial

import anyio

from ..core.errors import StoreError
from ..core.model import Ending, RunnerReport
from ..engine.session import Session
from ..engine.settings import Settings
from ..runtime.current import JobFactory
from ..runtime.shielded import ShieldedTask
from ..store.operations.recovery import runners
from . import shutdown
from .attempt import Attempt
from .credit import Credit
from .demands import Demands, Policy
from .dispatcher import Dispatcher
from .executor import Executor
from .failure_log import FailureLog
from .lifecycle import Lifecycle, State
from .pages import Pages
from .processes.pool import Processes
from .trigger import Trigger
from .upkeep.audit import audit
from .upkeep.presence import WATCHFUL_REPORT_EVERY, Presence
from .upkeep.probe import StoreProbe
from .upkeep.upkeep import Upkeep

_REJOIN_AFTER = 1.0
_CHECK_LEFTOVERS_EVERY = 0.05


class Runner:
    """Puts the parts of a runner together, and takes them through the states of its life.

    `running_job` makes what `current_job()` returns. `describe` gives what the host adds to the
    report in the store. `on_recorded` is told of attempts once their outcomes are stored.
    """

    def __init__(
        self,
        session: Session,
        settings: Settings,
        running_job: JobFactory,
        credit: Credit,
        policy: Policy,
        describe: Callable[[], RunnerReport] = RunnerReport,
        on_recorded: Callable[[Sequence[Attempt]], None] = lambda attempts: None,
    ) -> None:
        store, catalog = session.store, session.catalog
        self._session = session
        self._credit = credit
        self._settings = settings
        self._describe_host = describe
        self._on_recorded = on_recorded
        # Random, so that it exists before any write and is not confused by a restored backup.
        self._id = runner = secrets.randbits(46) + 1
        self._lifecycle = lifecycle = Lifecycle()
        self._join_failures = FailureLog("showing that this runner is alive")
        self._background: asyncio.Task[None] | None = None
        self.trigger = trigger = Trigger(store.writer.request_commit)
        self.executor: Executor = Executor(
            settings,
            session,
            Processes(session),
            lifecycle,
            running_job,
            on_end=lambda attempt: self.dispatcher.attempt_ended(attempt),
            hand_back=lambda rows: self.dispatcher.hand_back_and_refund(rows),
            on_rescued=self._watch,
            on_room=trigger.request_claim,
        )
        executor = self.executor
        self.demands = demands = Demands(runner, policy, catalog, executor, credit, trigger)
        self.dispatcher = Dispatcher(
            runner, lifecycle, credit, demands, executor, trigger, self._recorded
        )
        self.pages = Pages(session.holds, credit, demands, executor, trigger, self._pages_can_wait)
        self._probe = StoreProbe(store, credit.release_pages)
        self._presence = Presence(store, runner, executor.slots, self._describe)
        self.upkeep = Upkeep(
            store,
            catalog,
            lifecycle,
            keep_done=settings.keep_done,
            policy=policy,
            on_jobs_ready=session.request_claim,
            probe=self._probe.check,
            audit=partial(audit, store, runner, executor, self.dispatcher),
            report=self._presence.report_if_due,
        )
        # Pages hold their jobs back from now on, even before the runner has started.
        session.jobs_ready.add(self.pages.jobs_ready)
        store.writer.add_participant(self.dispatcher)
        store.on_change.add(self.dispatcher.store_changed)

    async def start(self) -> None:
        """Register, rescue what is stuck, and begin to claim. Call `stop` even if this raises."""
        store = self._session.store
        self.executor.take_context()
        await store.join(self._id, self._cut_off)
        store.listen_for_changes()
        self.upkeep.probing.start()
        # Others would take for stuck whatever it claimed while they do not know it.
        await self._presence.report()
        await self.upkeep.start()
        self._lifecycle.move_to(State.CLAIMING)
        self.trigger.request_claim()

    def start_in_background(self) -> None:
        """Like `start`, but it keeps trying, so that trouble with the store stops no page."""
        self._background = asyncio.create_task(self._keep_trying_to_start(), context=Context())

    def drain(self) -> None:
        """Claim no more, and let the running jobs finish."""
        self._stop_claiming(State.DRAINING)

    async def stop(self) -> None:
        """Give running jobs their grace, hand back the rest, and leave.

        If this is cancelled, jobs that still run are cancelled and come back as after a crash.
        """
        self._stop_claiming(State.STOPPING)
        slots = self.executor.slots
        if slots.attempts:
            # If the process is killed from now on, that is not the fault of its jobs.
            self.upkeep.reporting.hurry()
        grace = self._settings.grace
        try:
            # A cancelled scope of anyio cancels every await, which would cut the grace short.
            with anyio.CancelScope(shield=True):
                await shutdown.finish_jobs(slots, self.dispatcher, grace)
        finally:
            shutdown.interrupt(slots)
            # A runner that only half left would look alive, and keep its jobs for ever.
            await ShieldedTask(self._leave()).outcome()

    async def _keep_trying_to_start(self) -> None:
        while True:
            try:
                await self.start()
            except Exception as error:
                self._join_failures.failed(error)
                self._stop_claiming(State.OFFLINE)
                await asyncio.sleep(_REJOIN_AFTER)
            else:
                return self._join_failures.succeeded()

    def _stop_claiming(self, state: State) -> None:
        self._lifecycle.move_to(state)
        self._credit.release_pages()
        self.executor.prefetch.hand_all_back()

    def _cut_off(self, is_cut_off: bool) -> None:
        if self._lifecycle.state is State.STOPPED:
            return
        if self._background is not None:
            self._background.cancel()
        if not is_cut_off:
            self.start_in_background()
            return
        self._join_failures.failed(
            StoreError("the database cannot hear this runner, so it cancels its jobs")
        )
        self._stop_claiming(State.OFFLINE)
        for attempt in self.executor.slots.attempts.values():
            attempt.stop(Ending.LOST, "its runner was cut off from the database")

    async def _leave(self) -> None:
        session, store = self._session, self._session.store
        self._lifecycle.move_to(State.STOPPED)
        session.jobs_ready.remove(self.pages.jobs_ready)
        store.writer.remove_participant(self.dispatcher)
        store.on_change.remove(self.dispatcher.store_changed)
        self.dispatcher.close()
        self.executor.close()
        if self._background is not None:
            self._background.cancel()
            await asyncio.wait([self._background])
        can_write = not self.dispatcher.is_failing and not self._join_failures.failures
        await self.upkeep.stop(can_write=can_write)
        await self.executor.workers.close()
        if self.executor.slots.attempts:
            self._leave_when_code_has_ended()
            return
        await store.leave(self._id)
        if can_write:
            with suppress(StoreError):
                await store.write(runners.remove, [self._id])

    def _leave_when_code_has_ended(self) -> None:
        """Code that still runs must not be started elsewhere, so look alive until it returns."""
        loop = asyncio.get_running_loop()
        # A timer, not a task, which a loop that is ending would have to wait for or destroy.
        if self.executor.slots.attempts:
            loop.call_later(_CHECK_LEFTOVERS_EVERY, self._leave_when_code_has_ended)
        else:
            self._background = loop.create_task(self._session.store.leave(self._id))

    def _recorded(self, attempts: Sequence[Attempt]) -> None:
        self.upkeep.recorder.add(attempts)
        self._on_recorded(attempts)

    def _pages_can_wait(self) -> bool:
        is_working = self._lifecycle.state in (State.JOINING, State.CLAIMING)
        return is_working and not self.dispatcher.is_failing and not self._probe.is_slow

    def _watch(self, attempt: Attempt) -> None:
        self._presence.watch(attempt)
        self.upkeep.reporting.hurry(WATCHFUL_REPORT_EVERY)

    def _describe(self) -> RunnerReport:
        settings = self._settings
        return replace(
            self._describe_host(),
            tasks=list(self.demands.tasks),
            other_tasks=sorted(self._session.catalog.definitions.keys() - self.demands.tasks),
            concurrency=settings.concurrency,
            threads=settings.threads,
            enqueued=self._session.enqueuer.count,
            blockers=self.executor.blockers.lately(),
            stopping=self._lifecycle.state is State.STOPPING,
        )
