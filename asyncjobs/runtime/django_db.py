"""Django's database connections, which it looks after only at the start and end of a request.

Each thread has its own. One that a job left broken, as a restart of the database does, would
otherwise fail every later job on that thread.
"""

import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def is_in_use() -> bool:
    """Whether the app has set up Django, without importing it."""
    return "django.db" in sys.modules and sys.modules["django.conf"].settings.configured


def call_like_a_request(function: Callable[[], T]) -> T:
    """Call `function` on this thread, with what Django does before and after a request."""
    if not is_in_use():
        return function()
    _close_old()
    try:
        return function()
    finally:
        _close_old()


class AsyncConnections:
    """A middleware for the one thread on which asgiref runs the queries of all `async def` jobs.

    A thread for each job, as each request has, would let a backlog use up the server's connections.
    """

    def __init__(self) -> None:
        # It takes calls in order, so nothing here waits for it, even behind another job's query.
        self._thread = sys.modules["asgiref.sync"].SyncToAsync.single_thread_executor
        self._running = 0
        self._checking: Future[None] | None = None

    async def __call__(self, job: object, call: Callable[[], Awaitable[Any]]) -> Any:
        if not self._running:
            self._thread.submit(_close_old)
        self._running += 1
        try:
            return await call()
        finally:
            self._running -= 1
            if not self._running:
                self._thread.submit(_close_old)
            elif self._checking is None or self._checking.running() or self._checking.done():
                # Another job may be halfway through a cursor, so a sound connection stays.
                self._checking = self._thread.submit(_close_broken)


def _close_old() -> None:
    db = sys.modules["django.db"]
    db.reset_queries()
    db.close_old_connections()


def _close_broken() -> None:
    for each in sys.modules["django.db"].connections.all(initialized_only=True):
        if each.errors_occurred and each.connection is not None and not each.is_usable():
            each.close()
