"""Keeping a queue open on a thread of its own, for blocking code in a process that has not."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from time import monotonic

# Its hook takes a lock before a fork. Hooks run last first, and ours must run while that is free.
from concurrent.futures import thread  # isort: skip  # noqa: F401

from ..core.errors import UsageError
from ..runtime import forks
from .session import Session

Opener = Callable[[], AbstractAsyncContextManager[Session]]

# In seconds. A queue that nobody uses gives its connections back.
IDLE_FOR = 10.0
# A fork or an exit waits for a call until it is this old. An older one may never end.
_SHORT_CALL = 1.0
_LONGEST_CLOSING = 10.0
# A program that makes a new `JobQueue` for each call must not run out of connections.
_MOST_OPEN = 4

FORKED = (
    "the queue was open when this process was forked, and a database connection does not "
    'survive that: start processes with the "spawn" method'
)


class _LoopThread:
    """A thread whose event loop holds one session, until it is retired and has no call left."""

    def __init__(self, opener: Opener, first_call: float) -> None:
        self.generation = forks.generation
        self.opened: Future[Session] = Future()
        self.is_retired = False
        # When each call in flight began.
        self._calls = [first_call]
        self._last_used = monotonic()
        self._changed = threading.Condition()
        self._unused: Future[None] = Future()
        # A daemon, since the interpreter waits for other threads before it runs `atexit`.
        self.thread = threading.Thread(
            target=self._run, args=(opener,), name="asyncjobs-background", daemon=True
        )
        self.thread.start()

    def begin_call(self, began: float) -> bool:
        """Returns whether it takes the call, which it does until it is retired."""
        with self._changed:
            if not self.is_retired:
                self._calls.append(began)
            return not self.is_retired

    def end_call(self, began: float) -> None:
        with self._changed:
            self._calls.remove(began)
            self._last_used = monotonic()
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        """Take no more calls, and close after those in flight."""
        with self._changed:
            self.is_retired = True
            if not self._calls and not self._unused.done():
                self._unused.set_result(None)
                self._changed.notify_all()

    def wait_until_closed(self) -> None:
        """Once retired: wait for short calls and then for the closing, but not for a long call."""
        with self._changed:
            patience = min(self._calls, default=0) + _SHORT_CALL - monotonic()
            if not self._changed.wait_for(self._unused.done, max(patience, 0)):
                return
        self.thread.join(_LONGEST_CLOSING)

    def _run(self, opener: Opener) -> None:
        try:
            asyncio.run(self._keep_open(opener))
        except BaseException as error:
            self.retire()
            if self.opened.done():
                raise
            self.opened.set_exception(error)

    async def _keep_open(self, opener: Opener) -> None:
        async with opener() as session:
            self.opened.set_result(session)
            unused = asyncio.wrap_future(self._unused)
            while not unused.done():
                await asyncio.wait([unused], timeout=IDLE_FOR / 4)
                with self._changed:
                    # Between two of its snapshots, a watch is in no call.
                    is_in_use = self._calls or session.watchers
                    if not is_in_use and monotonic() > self._last_used + IDLE_FOR:
                        self.retire()


# Those of all queues, oldest first. `_gate` guards the list, and holds calls back during a fork.
_loop_threads: list[_LoopThread] = []
_gate = threading.RLock()


class Background:
    """Opens a queue at the first call that needs it, and keeps it open for the next ones."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._loop_thread: _LoopThread | None = None

    @contextmanager
    def session(self) -> Iterator[Session]:
        """An open session on a running loop, which stays so for the block."""
        loop_thread = self._loop_thread
        if loop_thread is not None and _has_lost_its_database(loop_thread):
            self.close(wait=True)
        began = monotonic()
        loop_thread = self._begin_call(began)
        try:
            yield loop_thread.opened.result()
        finally:
            loop_thread.end_call(began)

    def close(self, *, wait: bool = False) -> None:
        """Close it once the calls in flight have ended. The next call opens it again."""
        if (
            loop_thread := self._loop_thread
        ) is not None and loop_thread.generation == forks.generation:
            loop_thread.retire()
            if wait:
                loop_thread.wait_until_closed()

    def _begin_call(self, began: float) -> _LoopThread:
        with _gate:
            loop_thread = self._loop_thread
            if loop_thread is not None and loop_thread.generation != forks.generation:
                if loop_thread in _loop_threads:
                    raise UsageError(FORKED)
                loop_thread = None
            if loop_thread is None or not loop_thread.begin_call(began):
                loop_thread = self._loop_thread = _new_loop_thread(self._opener, began)
            return loop_thread


def _has_lost_its_database(loop_thread: _LoopThread) -> bool:
    return not loop_thread.is_retired and loop_thread.opened.result().store.is_gone()


def _new_loop_thread(opener: Opener, first_call: float) -> _LoopThread:
    _forget_closed()
    for oldest in [each for each in _own_loop_threads() if not each.is_retired][: 1 - _MOST_OPEN]:
        oldest.retire()
    _loop_threads.append(loop_thread := _LoopThread(opener, first_call))
    return loop_thread


def _own_loop_threads() -> list[_LoopThread]:
    # Those inherited by a fork stay in the list, since finalising one would harm the parent's.
    return [each for each in _loop_threads if each.generation == forks.generation]


def _forget_closed() -> None:
    for loop_thread in _own_loop_threads():
        if not loop_thread.thread.is_alive():
            _loop_threads.remove(loop_thread)


def close_all() -> None:
    """Close the background of every queue, except one that a long call is using."""
    with _gate:
        for loop_thread in _own_loop_threads():
            loop_thread.retire()
        for loop_thread in _own_loop_threads():
            loop_thread.wait_until_closed()
        _forget_closed()


def _before_fork() -> None:
    # A child must inherit no connection. SQLite would believe that it holds its parent's locks.
    _gate.acquire()
    close_all()


atexit.register(close_all)
os.register_at_fork(
    before=_before_fork, after_in_parent=_gate.release, after_in_child=_gate.release
)
