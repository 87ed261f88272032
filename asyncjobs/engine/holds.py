"""A job does not start in this process before the page that enqueued it is written.

A page is one HTTP response of the host app. It is written when it has been sent to the client.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context, ContextVar
from time import monotonic
from typing import Any
from weakref import WeakSet

LONGEST_HOLD = 1.0

# Done when the page is written.
Page = asyncio.Future[Any]

# The page, when its request began, and a function that tells whether it is sending already.
# The reference is weak: in aiohttp the page is the very task whose context holds this, and a cycle
# would leave every response to the garbage collector.
current_page: ContextVar[tuple[Callable[[], Page | None], float, Callable[[], object]] | None] = (
    ContextVar("page", default=None)
)


class Holds:
    """The jobs that wait for their pages. Each page holds its jobs once, for a bounded time."""

    def __init__(self, on_release: Callable[[int], None]) -> None:
        self._on_release = on_release
        self._loop = asyncio.get_running_loop()
        self._context = Context()
        self._timer: asyncio.TimerHandle | None = None
        # When each page's hold runs out and the jobs that it holds, oldest first.
        self.pages: dict[Page, tuple[float, list[int]]] = {}
        self.jobs: set[int] = set()
        self._expired: WeakSet[Page] = WeakSet()

    def hold(self, ids: list[int]) -> bool:
        """Hold jobs back for the current page. Returns whether there is one."""
        if (current := current_page.get()) is None:
            return False
        reference, began, is_streaming = current
        page = reference()
        if page is None or page.done() or page in self._expired:
            return False
        if page not in self.pages and is_streaming():
            # A stream or a WebSocket may never end, so its time counts from its beginning.
            left = began + LONGEST_HOLD - monotonic()
            if left <= 0:
                return False
            self._loop.call_later(left, self._run_out, page, context=self._context)
        # Enqueues of one unique key give the same job. Only the first page holds it, or a stream of
        # such pages could hold it for ever.
        if not self.jobs.isdisjoint(ids):
            ids = [job for job in ids if job not in self.jobs]
        self.jobs.update(ids)
        if page in self.pages:
            self.pages[page][1].extend(ids)
            return True
        self.pages[page] = (self._loop.time() + LONGEST_HOLD, ids)
        page.add_done_callback(self._release, context=self._context)
        if self._timer is None:
            self._expire()
        return True

    def _release(self, page: Page) -> None:
        if held := self.pages.pop(page, None):
            self.jobs.difference_update(held[1])
            self._on_release(len(held[1]))

    def _expire(self) -> None:
        self._timer = None
        for page, (ends_at, _) in list(self.pages.items()):
            if ends_at > self._loop.time():
                self._timer = self._loop.call_at(ends_at, self._expire, context=self._context)
                return
            self._run_out(page)

    def _run_out(self, page: Page) -> None:
        self._expired.add(page)
        self._release(page)
