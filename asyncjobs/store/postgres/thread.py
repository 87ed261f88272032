"""The event loop that the store's connections live on.

It has a thread of its own, so an app that blocks its loop holds no lock and misses no heartbeat.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any

from ...core.errors import StoreError
from ..sql import T


class StoreThread:
    """A thread with an event loop, and the calls between that loop and the app's."""

    def __init__(self) -> None:
        self._app_loop = asyncio.get_running_loop()
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_log_unless_harmless)
        self._tasks: set[asyncio.Task[None]] = set()
        self.stopping = False
        self._stopped = self._app_loop.create_future()
        # A daemon, or a program that leaves its queue open could not exit.
        threading.Thread(target=self._run, name="asyncjobs-postgres", daemon=True).start()

    def call(
        self, function: Callable[..., Coroutine[Any, Any, T]], *args: Any
    ) -> asyncio.Future[T]:
        """From the app's loop: await `function` on this one. Cancelling does not withdraw it."""
        if self.stopping:
            raise _closed()
        future: asyncio.Future[T] = self._app_loop.create_future()
        self.soon(self.spawn, self._answer(future, function, args))
        return future

    def call_blocking(self, function: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
        """From any other thread: the result of `function` on this loop."""
        if self.stopping:
            raise _closed()
        return asyncio.run_coroutine_threadsafe(function(*args), self._loop).result()

    def soon(self, function: Callable[..., object], *args: Any) -> None:
        """From the app's loop: call `function` on this one."""
        if not self.stopping:
            self._loop.call_soon_threadsafe(function, *args, context=Context())

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """From this loop: start a task that ends with the thread at the latest."""
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def call_on_app_loop(self, function: Callable[..., object], *args: Any) -> None:
        """From this loop: call `function` on the app's, unless that is closed."""
        with suppress(RuntimeError):
            self._app_loop.call_soon_threadsafe(function, *args)

    async def stop(self, last: Callable[[], None]) -> None:
        """Cancel every task, call `last`, and end the thread."""
        if not self.stopping:
            # Set first, or a timer could start a task in the loop's last pass, which never runs.
            self.stopping = True
            self._loop.call_soon_threadsafe(self.spawn, self._shut_down(last), context=Context())
        await asyncio.shield(self._stopped)

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.close()
        self.call_on_app_loop(self._stopped.set_result, None)

    async def _shut_down(self, last: Callable[[], None]) -> None:
        try:
            ours = self._tasks - {asyncio.current_task()}
            for task in ours:
                task.cancel()
            await asyncio.gather(*ours, return_exceptions=True)
            last()
            # The driver's own tasks end, and its sockets close, in the next passes.
            await asyncio.sleep(0)
            drivers = asyncio.all_tasks() - {asyncio.current_task()}
            await asyncio.gather(*drivers, return_exceptions=True)
        finally:
            self._loop.stop()

    async def _answer(
        self, future: asyncio.Future[T], function: Callable[..., Coroutine[Any, Any, T]], args: Any
    ) -> None:
        try:
            self.call_on_app_loop(_settle, future, future.set_result, await function(*args))
        except asyncio.CancelledError:
            self.call_on_app_loop(_settle, future, future.set_exception, _closed())
            raise
        except Exception as error:
            self.call_on_app_loop(_settle, future, future.set_exception, error)


def _log_unless_harmless(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # When a connection is given up as it opens, asyncpg leaves a future with this error behind.
    is_bare_future = type(context.get("future")) is asyncio.Future
    if not (is_bare_future and isinstance(context.get("exception"), ConnectionError)):
        loop.default_exception_handler(context)


def _settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: object) -> None:
    if not future.done():
        setter(value)


def _closed() -> StoreError:
    return StoreError("the queue was closed before the database answered")
