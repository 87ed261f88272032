"""The three modes: how the pages of an app pay for jobs, and who waits for them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic
from weakref import ref

from ..engine.holds import Page, current_page
from ..runner.pages import Pages
from ..store.base import Store
from .internal.connection import InternalConnection
from .settings import WebSettings

# How long a page waits for its jobs while the internal connection is down.
FALLBACK_WAIT = 5.0


class Modes:
    """Counts the pages that an adapter reports, and turns them into credit for a runner.

    In `loop` mode the app's runner gets the credit once the page is written. In `internal` mode it
    goes over the internal connection. In `sync` mode the page waits for its jobs before it is sent.
    """

    def __init__(self, settings: WebSettings) -> None:
        self._settings = settings
        # Whether pages earn credit, so that adapters must tell them from requests under the prefix.
        self.counts_pages = bool(settings.run_rate)
        self.page_count = 0
        self._runner: Pages | None = None
        self._connection: InternalConnection | None = None
        self._context = Context()

    @property
    def outage(self) -> str | None:
        """Why the internal connection is down, if it is."""
        return self._connection.outage if self._connection else None

    @property
    def needs_address(self) -> bool:
        """Whether the adapter should call `set_address` for this page."""
        return self._connection is not None and self._connection.needs_address

    def set_address(self, address: object, prefix: str, tls: bool) -> None:
        """Say where the app listens, which only its requests reveal."""
        if self._connection is not None:
            self._connection.set_address(address, prefix, tls)

    def attach(self, runner: Pages, store: Store) -> None:
        """Give credit to this runner from now on."""
        self._runner = runner
        if self._settings.mode == "internal":
            self._connection = InternalConnection(store, self._settings.target, runner.earn)

    def detach(self) -> asyncio.Task[None] | None:
        """Give no more credit. Returns the task that closes the internal connection, if any."""
        connection, self._connection, self._runner = self._connection, None, None
        return None if connection is None else asyncio.create_task(connection.close())

    def page_begins(self, written: Page, is_streaming: Callable[[], object]) -> bool:
        """Returns whether the page must await `before_sending` once its handler has returned.

        `is_streaming` tells whether the response has begun to go out.
        """
        now = monotonic()
        if self._runner is not None:
            prefetch = self._runner.prefetch
            prefetch.page_seen_at = now
            prefetch.pages_seen += 1
        if self.counts_pages:
            if self._settings.mode == "sync" or (self._connection and self._connection.outage):
                # It is a page, but holds no job back.
                current_page.set((lambda: None, now, is_streaming))
                return True
            written.add_done_callback(self._page_written, context=self._context)
        current_page.set((ref(written), now, is_streaming))
        return False

    async def before_sending(self) -> bool:
        """Run the page's jobs while its client waits. Returns whether the page must be a 500."""
        jobs = self._count_page()
        if not jobs or self._runner is None:
            return False
        if self._settings.mode == "sync":
            return await self._runner.run_for_page(jobs)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._runner.run_for_page(jobs), FALLBACK_WAIT)
        return False

    def _page_written(self, written: Page) -> None:
        jobs = self._count_page()
        if jobs and self._connection is not None:
            self._connection.send(jobs)
        elif jobs and self._runner is not None:
            self._runner.earn(jobs)

    def _count_page(self) -> int:
        """Returns the jobs that it earns. Whole numbers keep a fractional rate exact."""
        jobs, pages = (self._settings.run_rate or 0).as_integer_ratio()
        self.page_count += 1
        return self.page_count * jobs // pages - (self.page_count - 1) * jobs // pages
