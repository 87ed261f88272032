"""A queue inside a web app: its life beside the app's, and the three modes."""

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import Any
from weakref import ref

from ..errors import InvalidType
from ..holds import Page, current_page
from ..model import RunnerReport
from ..options import expected
from ..queue import JobQueue
from ..runner.credit import Credit
from ..runner.demands import Policy
from ..runner.runner import Runner
from ..session import Session
from . import endpoint
from .admin import Admin
from .connection import InternalConnection
from .messages import LARGEST_BODY, NOT_FOUND, TOO_LARGE, Reply, Request, text_reply
from .settings import WebSettings

# How long a page waits for its jobs while the internal connection is down.
FALLBACK_WAIT = 5.0


class Service:
    """An adapter calls `open`, `start`, `stop` and `close` in that order, and reports each page."""

    def __init__(self, jobs: JobQueue, settings: WebSettings, *, dedicated: bool = False) -> None:
        if not isinstance(jobs, JobQueue):
            raise InvalidType(expected("jobs", "a JobQueue", jobs))
        self.jobs = jobs
        self.settings = settings
        self._dedicated = dedicated
        self.has_endpoint = dedicated or settings.mode == "internal"
        self._admin = None if settings.admin_token is None else Admin(jobs, settings.admin_token)
        self.has_routes = self.has_endpoint or self._admin is not None
        # Whether pages earn credit, so that adapters must tell them from requests under the prefix.
        self.counts_pages = bool(settings.run_rate)
        self.connection: InternalConnection | None = None
        self._session: Session | None = None
        self._runner: Runner | None = None
        self._pages = 0
        self._context = Context()

    async def open(self, app: Any) -> None:
        """Open the queue, so that the app's start-up can enqueue."""
        session = self._session = await self.jobs._registry.acquire()
        session.app = app
        settings = self.settings
        if settings.run_rate == 0 or session.passive:
            return
        credit = Credit(0, lapses=True) if self.counts_pages else Credit()
        policy = Policy(
            max_wait=settings.max_wait if self.counts_pages else None, behind_pages=True
        )
        self._runner = Runner(session, credit, policy, self._describe)
        if settings.mode == "internal":
            self.connection = InternalConnection(session.store, self._runner.earn)
            self.connection.targets = [settings.target] if settings.target else None

    def start(self) -> None:
        """Begin to run jobs, once the app's start-up is over."""
        if self._runner is not None:
            self._runner.start_in_background()

    async def stop(self) -> None:
        """Stop running jobs, before the app's cleanup begins."""
        runner, connection = self._runner, self.connection
        self._runner = self.connection = None
        try:
            if connection is not None:
                await connection.close()
        finally:
            if runner is not None:
                await runner.stop()

    async def close(self) -> None:
        """Close the queue, once the app's cleanup can no longer enqueue."""
        session, self._session = self._session, None
        try:
            await self.stop()
        finally:
            if session is not None:
                await session.registry.release(session)

    def page_begins(self, written: Page) -> bool:
        """Returns whether the page must await `before_sending` once its handler has returned."""
        if self.counts_pages:
            if self.settings.mode == "sync" or (self.connection and self.connection.outage):
                return True
            written.add_done_callback(self._page_written, context=self._context)
        current_page.set(ref(written))
        return False

    async def before_sending(self) -> bool:
        """Run the page's jobs while its client waits. Returns whether the page must be a 500."""
        jobs = self._earned()
        if not jobs or self._runner is None:
            return False
        if self.settings.mode == "sync":
            return await self._runner.run_for_page(jobs)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._runner.run_for_page(jobs), FALLBACK_WAIT)
        return False

    async def handle(self, request: Request) -> Reply:
        """Answer a request under the prefix."""
        if len(request.body) > LARGEST_BODY:
            return TOO_LARGE
        if request.path == endpoint.PATH and self.has_endpoint:
            if self._runner is None or self._session is None:
                return text_reply(503, "this process runs no jobs")
            return await endpoint.answer(request, self._session.store, self._runner.earn)
        return NOT_FOUND if self._admin is None else await self._admin.handle(request)

    def _page_written(self, written: Page) -> None:
        jobs = self._earned()
        if jobs and self.connection is not None:
            self.connection.send(jobs)
        elif jobs and self._runner is not None:
            self._runner.earn(jobs)

    def _earned(self) -> int:
        """Count one page. In whole numbers, so that no fraction is ever lost or rounded."""
        jobs, pages = (self.settings.run_rate or 0).as_integer_ratio()
        self._pages += 1
        return self._pages * jobs // pages - (self._pages - 1) * jobs // pages

    def _describe(self) -> RunnerReport:
        settings = self.settings
        return RunnerReport(
            mode="serve" if self._dedicated else settings.mode,
            run_rate=None if settings.run_rate is None else float(settings.run_rate),
            max_wait=settings.max_wait if self.counts_pages else None,
            outage=self.connection.outage if self.connection else None,
            pages=self._pages,
        )
