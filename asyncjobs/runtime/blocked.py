"""A thread that waits for a call on an event loop, and meanwhile does what only it can do.

A synchronous connection and a thread-local belong to the thread that waits, not to the loop's.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ..core.errors import UsageError
from .current import current_attempt

T = TypeVar("T")

_Request = tuple[Callable[[], Any], Future[Any]]


class BlockedThread:
    """The thread that makes this, for as long as it waits for one call."""

    def __init__(self) -> None:
        self._attempt = current_attempt.get()
        # `None` says that the call has ended.
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._leaving = threading.Lock()
        self._has_left = False

    def wait(self, seconds: float) -> bool:
        """Run requests until `wake`, or until none has come for so long. Says if it was woken."""
        while True:
            try:
                request = self._requests.get(timeout=seconds)
            except Empty:
                return False
            if request is None:
                return True
            _run(*request)

    def wake(self) -> None:
        self._requests.put(None)

    def leave(self) -> None:
        """Take no more requests, and fail those that wait."""
        with self._leaving:
            self._has_left = True
        while not self._requests.empty():
            if (request := self._requests.get()) and request[1].set_running_or_notify_cancel():
                request[1].set_exception(_interrupted())

    def submit(self, function: Callable[[], T]) -> Future[T] | None:
        """Have the thread call `function`, if the calling code is what it waits for."""
        with self._leaving:
            # A job that the call runs inherits its context, but has no business with its thread.
            if self._has_left or current_attempt.get() is not self._attempt:
                return None
            answer: Future[T] = Future()
            self._requests.put((function, answer))
            return answer


blocked_thread: ContextVar[BlockedThread | None] = ContextVar("blocked_thread", default=None)


async def on_callers_thread(function: Callable[[], T]) -> T:
    """Call `function` on the thread that waits for this code, or right here if none does."""
    answer = _submit(function)
    return function() if answer is None else await asyncio.wrap_future(answer)


def now_on_callers_thread(function: Callable[[], T]) -> T:
    """The same for a function that is so quick that the loop may stand still for it."""
    answer = _submit(function)
    return function() if answer is None else answer.result()


def _submit(function: Callable[[], T]) -> Future[T] | None:
    thread = blocked_thread.get()
    return None if thread is None else thread.submit(function)


def _run(function: Callable[[], T], answer: Future[T]) -> None:
    if not answer.set_running_or_notify_cancel():
        return
    try:
        answer.set_result(function())
    except Exception as error:
        answer.set_exception(error)
    except BaseException:
        # Raised in a task, a KeyboardInterrupt would end the loop.
        answer.set_exception(_interrupted())
        raise


def _interrupted() -> UsageError:
    return UsageError("the thread that made this call was interrupted")
