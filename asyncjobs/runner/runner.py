"""A runner's life: joining the store, taking credit, and leaving without losing anything."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from ..errors import StoreError
from ..model import Ending, RunnerReport
from ..session import Session
from ..store import runners
from ..store.base import PATIENCE
from .credit import Credit, Grant
from .demands import Policy
from .dispatcher import Dispatcher
from .presence import Presence, new_runner_id
from .trouble import Trouble
from .upkeep import Upkeep

logger = logging.getLogger("asyncjobs")

# A page that fans out to many jobs lets only a few skip the line, unless the loop is saturated.
_OWED_PER_PAGE = 8
# How long cancelled jobs may take to end before a shutdown says what it is waiting for.
_CLEANING_UP = 0.5
_STRAGGLERS_EVERY = 0.05


class Runner:
    def __init__(
        self,
        session: Session,
        credit: Credit,
        policy: Policy,
        describe: Callable[[], RunnerReport] = RunnerReport,
    ) -> None:
        self._session = session
        self._id = new_runner_id()
        self.dispatcher = Dispatcher(session, self._id, credit, policy)
        self._presence = Presence(session, self._id, self.dispatcher, describe)
        self.upkeep = Upkeep(session, self._presence, self.dispatcher, policy.handles)
        self._attached = False
        self._joining: asyncio.Task[None] | None = None
        self._leaving: asyncio.Task[None] | None = None
        self._trouble = Trouble("showing that this runner is alive")
        # Pages hold their jobs back from now on, even before the runner has started.
        session.listeners.append(self._jobs_may_be_ready)

    async def start(self) -> None:
        """Register, rescue what is stuck, and begin to claim. Call `stop` even if this raises."""
        store = self._session.store
        if not self._attached:
            await store.join(self._id, self._cut_off)
            self._attached = True
            store.writer.riders.append(self.dispatcher)
            store.on_news.append(self.dispatcher.look)
            store.watch()
        self.upkeep.watch_the_store()
        # Others would take for stuck whatever it claimed while they do not know it.
        await self._presence.report()
        await self.upkeep.start()
        self.dispatcher.claiming = not self.upkeep.winding_down
        self.dispatcher.look()

    def start_in_background(self) -> None:
        """Like `start`, but it keeps trying, so that a bad day of the store stops no page."""

        async def keep_trying() -> None:
            while True:
                try:
                    await self.start()
                except Exception as error:
                    self._trouble.failed(error)
                    self.dispatcher.credit.stop_waiting()
                    await asyncio.sleep(1)
                else:
                    return self._trouble.succeeded()

        self._joining = asyncio.create_task(keep_trying(), context=Context())

    def earn(self, jobs: int) -> None:
        """Credit from pages that are written."""
        dispatcher = self.dispatcher
        if dispatcher.credit.lapses:
            dispatcher.credit.jobs += jobs
            if dispatcher.slots.pacer.saturated:
                dispatcher.slots.owe(jobs)
        # With nothing ready, a commit for each page would only slow the pages down.
        dispatcher.look_soon() if dispatcher.drained else dispatcher.look()

    async def run_for_page(self, jobs: int) -> bool:
        """Run so many jobs, if they are ready, and wait for them. Returns whether one was fatal."""
        dispatcher = self.dispatcher
        if self._store_in_trouble or self.upkeep.store_is_slow or self.upkeep.winding_down:
            self.earn(jobs)
            return False
        grant = Grant(jobs)
        dispatcher.credit.grants.append(grant)
        dispatcher.look()
        await grant.settled.wait()
        return grant.fatal

    def stop_claiming(self) -> None:
        self.upkeep.winding_down = True
        self.dispatcher.stop_claiming()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for something that a commit brings about."""
        while not condition():
            self.dispatcher.changed.clear()
            await self.dispatcher.changed.wait()

    async def stop(self) -> None:
        """Give running jobs their grace, hand back the rest, and leave.

        If this is cancelled, jobs that still run are cancelled and come back as after a crash.
        """
        self.stop_claiming()
        try:
            if self._attached:
                await self._finish_jobs()
        finally:
            self._interrupt()
            await self._leave()

    async def _finish_jobs(self) -> None:
        dispatcher = self.dispatcher
        for attempt in dispatcher.slots.attempts.values():
            if attempt.began is None:
                attempt.stop(Ending.UNSTARTED)
        await self._within(self._session.registry.settings.grace, lambda: dispatcher.settled)
        self._interrupt()
        attempts = dispatcher.slots.attempts
        if not await self._within(_CLEANING_UP, lambda: not attempts):
            logger.warning(
                "waiting for jobs of %s, which cannot be handed back while their code runs: it is "
                "in a thread, or has not obeyed its cancellation",
                ", ".join(sorted({each.definition.handle for each in attempts.values()})),
            )
            await self.until(lambda: not attempts)
        patience = PATIENCE if dispatcher.trouble.failures else 2 * PATIENCE
        if not await self._within(patience, lambda: dispatcher.settled):
            logger.error(
                "some outcomes could not be recorded: those jobs come back as after a crash"
            )

    async def _within(self, seconds: float, condition: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.until(condition)
        return condition()

    def _interrupt(self) -> None:
        for attempt in self.dispatcher.slots.attempts.values():
            if not attempt.definition.threaded:
                attempt.stop(Ending.INTERRUPTED, "its runner shut down")

    async def _leave(self) -> None:
        session, dispatcher = self._session, self.dispatcher
        session.listeners.remove(self._jobs_may_be_ready)
        dispatcher.close()
        if self._joining is not None:
            self._joining.cancel()
            await asyncio.wait([self._joining])
        if self._attached:
            self._attached = False
            session.store.writer.riders.remove(dispatcher)
            session.store.on_news.remove(dispatcher.look)
        await self.upkeep.stop()
        if dispatcher.slots.attempts:
            self._leave_after_stragglers()
            return
        await session.store.leave(self._id)
        if not self._store_in_trouble:
            with suppress(StoreError):
                await session.store.write(runners.remove, [self._id])

    def _leave_after_stragglers(self) -> None:
        """Code that still runs must not be started elsewhere, so look alive until it returns."""
        loop = self._session.loop
        # A timer, not a task, which a loop that is ending would have to wait for or destroy.
        if self.dispatcher.slots.attempts:
            loop.call_later(_STRAGGLERS_EVERY, self._leave_after_stragglers)
        else:
            self._leaving = loop.create_task(self._session.store.leave(self._id))

    @property
    def _store_in_trouble(self) -> bool:
        return bool(self.dispatcher.trouble.failures or self._trouble.failures)

    def _jobs_may_be_ready(self, released: int) -> None:
        dispatcher = self.dispatcher
        if released and not dispatcher.credit.lapses:
            if dispatcher.slots.pacer.saturated:
                dispatcher.slots.owe(released)
            elif self._session.holds.pages:
                # Pages that enqueue overlap, so the loop idles only while they wait for a commit.
                dispatcher.slots.owe(min(released, _OWED_PER_PAGE))
        dispatcher.look()

    def _cut_off(self, is_cut_off: bool) -> None:
        if not self._attached:
            return
        if self._joining is not None:
            self._joining.cancel()
        if is_cut_off:
            logger.error("the database cannot hear this runner, so it cancels its jobs")
            # Counted, so that pages wait for no job until it has registered again.
            self._trouble.failures += 1
            self.dispatcher.stop_claiming()
            for attempt in self.dispatcher.slots.attempts.values():
                attempt.stop(Ending.LOST, "its runner was cut off from the database")
        else:
            self.start_in_background()
