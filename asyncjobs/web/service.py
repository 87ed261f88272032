"""A queue inside a web app, whichever framework that uses."""

import math
from collections.abc import Set
from contextvars import Context
from functools import partial
from typing import Any

from ..api.queue import JobQueue
from ..api.running_job import RunningJob
from ..core.errors import InvalidType
from ..core.model import RunnerReport
from ..core.options import expected
from ..engine.session import Session
from ..runner.credit import Credit, FixedCredit, PageCredit
from ..runner.demands import Policy
from ..runner.runner import Runner
from .awaited_jobs import AwaitedJobs
from .dashboard.routes import AdminRoutes
from .internal import endpoint
from .messages import LARGEST_BODY, NOT_FOUND, TOO_LARGE, Reply, Request, text_reply
from .modes import Modes
from .pausing import PausableRunner
from .settings import WebSettings
from .signal_pause import RESUME_AFTER, RequestCounts, SignalPause
from .signals import ShutdownSignals


class Service:
    """Opens and closes a queue and its runner with an app, and answers requests under the prefix.

    An adapter calls `open`, `start`, `stop` and `close` in that order, and reports each page to
    `modes`. It calls `wind_down` if its server announces a shutdown before the last request, and
    otherwise gives `request_counts`. `dedicated` is for `asyncjobs serve`, which has no pages.
    """

    def __init__(
        self,
        jobs: JobQueue,
        settings: WebSettings,
        *,
        dedicated: bool = False,
        request_counts: RequestCounts = lambda: (0, 0),
    ) -> None:
        if not isinstance(jobs, JobQueue):
            raise InvalidType(expected("jobs", "a JobQueue", jobs))
        self.jobs = jobs
        self.settings = settings
        self.modes = Modes(settings)
        self._dedicated = dedicated
        self._request_counts = request_counts
        token = settings.admin_token
        self._admin = None if token is None else AdminRoutes(jobs, token)
        self.has_endpoint = dedicated or settings.mode == "internal"
        self.has_routes = self.has_endpoint or self._admin is not None
        self._session: Session | None = None
        self._runner: PausableRunner | None = None
        self._awaited: AwaitedJobs | None = None
        self._signals: ShutdownSignals | None = None
        self._signal_pause: SignalPause | None = None

    async def open(self, app: Any, start_up: Context | None) -> None:
        """Open the queue, so that the app's start-up can enqueue. Jobs copy its context."""
        session = self._session = await self.jobs.engine.acquire()
        # The server of `asyncjobs serve` is not the app that jobs expect.
        if not self._dedicated:
            session.host.attach(app, start_up)
        elif session.host.context is None:
            session.host.attach(session.host.app, start_up)
        if session.host.suppresses_runners:
            return
        if self.settings.run_rate != 0:
            self._runner = PausableRunner(session, self.modes, partial(self._usual_runner, session))
            self._awaited = AwaitedJobs(session, partial(self._runner_for_open_pages, session))
            self._signal_pause = SignalPause(self._runner, self._awaited, self._request_counts)
        self._signals = ShutdownSignals(self._on_signal)
        self._signals.listen()

    def start(self) -> None:
        """Begin to run jobs, once the app's start-up is over."""
        if self._signals is not None:
            # The start-up may have installed handlers of its own.
            self._signals.listen()
        if self._runner is not None:
            self._runner.start()

    async def wind_down(self) -> None:
        """Stop running jobs, except those that open requests wait for."""
        runner, signal_pause, self._signal_pause = self._runner, self._signal_pause, None
        if self._signals is not None:
            self._signals.close()
            self._signals = None
        if self._session is not None:
            self._session.watchers.wind_down(math.inf)
        try:
            if runner is not None:
                await runner.stop()
        finally:
            if signal_pause is not None:
                await signal_pause.close()
        if self._awaited is not None:
            self._awaited.begin()

    async def stop(self) -> None:
        """Stop running jobs, before the app's cleanup begins."""
        awaited, self._awaited = self._awaited, None
        try:
            await self.wind_down()
        finally:
            if awaited is not None:
                await awaited.end()

    async def close(self) -> None:
        """Close the queue, once the app's cleanup can no longer enqueue."""
        session, self._session = self._session, None
        try:
            await self.stop()
        finally:
            self._runner = None
            if session is not None:
                # The queue may stay open for others.
                session.watchers.wind_down(0)
                await self.jobs.engine.release(session)

    async def handle(self, request: Request) -> Reply:
        """Answer a request under the prefix."""
        if len(request.body) > LARGEST_BODY:
            return TOO_LARGE
        if request.path == endpoint.PATH and self.has_endpoint:
            runner = self._runner.current if self._runner else None
            if runner is None or self._session is None:
                return text_reply(503, "this process runs no jobs")
            return await endpoint.answer(request, self._session.store, runner.pages.earn)
        return NOT_FOUND if self._admin is None else await self._admin.handle(request)

    def _on_signal(self) -> None:
        if self._session is not None:
            self._session.watchers.wind_down(RESUME_AFTER)
        if self._signal_pause is not None:
            self._signal_pause.on_signal()

    def _usual_runner(self, session: Session) -> Runner:
        credit = PageCredit() if self.modes.counts_pages else FixedCredit()
        return self._new_runner(session, credit, session.results.waiters.keys(), self._max_wait())

    def _runner_for_open_pages(self, session: Session, wanted: Set[int]) -> Runner:
        # Awaited jobs need no credit, and no page gives it any.
        return self._new_runner(session, PageCredit(), wanted)

    def _new_runner(
        self, session: Session, credit: Credit, awaited: Set[int], max_wait: float | None = None
    ) -> Runner:
        policy = Policy(
            max_wait=max_wait,
            held=session.holds.jobs,
            awaited=awaited,
            unannounced_since=session.store.unannounced_since,
        )
        running_job = partial(RunningJob, session)
        return Runner(session, self.jobs.engine.settings, running_job, credit, policy, self._report)

    def _max_wait(self) -> float | None:
        return self.settings.max_wait if self.modes.counts_pages else None

    def _report(self) -> RunnerReport:
        settings = self.settings
        return RunnerReport(
            mode="serve" if self._dedicated else settings.mode,
            run_rate=None if settings.run_rate is None else float(settings.run_rate),
            max_wait=self._max_wait(),
            outage=self.modes.outage,
            pages=self.modes.page_count,
        )
