"""Using a queue from a thread that has no event loop."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Generic, TypeVar

from ..core.errors import InvalidType, UsageError
from ..core.options import expected
from ..runtime.blocked import BlockedThread, blocked_thread
from ..runtime.current import current_attempt
from .background import FORKED
from .engine import Engine
from .session import Session

T = TypeVar("T")
Use = Callable[[Session], Awaitable[T]]

_CHECK_EVERY = 0.5


def refuse_on_a_loop(what: str, instead: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise UsageError(f"{what} would block the event loop: use `{instead}`")


def result_of(engine: Engine, awaitable: Awaitable[T]) -> T:
    if not inspect.isawaitable(awaitable):
        what = "an async call, as in jobs.blocking(jobs.counts())"
        raise InvalidType(expected("the argument of blocking()", what, awaitable))
    try:
        refuse_on_a_loop("jobs.blocking(call)", "await call")
        return call(engine, lambda _: awaitable)
    except BaseException:
        # The error says all. Python would add a warning that the call was never awaited.
        if (
            inspect.iscoroutine(awaitable)
            and inspect.getcoroutinestate(awaitable) == "CORO_CREATED"
        ):
            awaitable.close()
        raise


def call(engine: Engine, use: Use[T]) -> T:
    """Await `use` on the loop of the open queue, or of one that is kept open in the background."""
    while True:
        with _session(engine) as session:
            if results := _Call(engine, session, use).wait():
                return results[0]


@contextmanager
def ready_session(engine: Engine) -> Iterator[Session]:
    """A session with every task registered. It usually takes no wait for the loop."""
    with _session(engine) as session:
        if session.is_ready:
            yield session
            return
    yield call(engine, lambda _: engine.opened())


def _session(engine: Engine) -> AbstractContextManager[Session]:
    session = engine.session
    if (attempt := current_attempt.get()) is not None and attempt.is_running:
        # A background queue that runs jobs may be retired meanwhile, as by a fork.
        session = engine.in_background_on(attempt.loop) or session
    if session is None:
        return engine.background.session()
    if session.pid != os.getpid():
        raise UsageError(FORKED)
    if not session.loop.is_running():
        raise UsageError("the queue is open, but its event loop is not running")
    return nullcontext(session)


class _Call(Generic[T]):
    """One call, between the thread that waits for it and the loop that runs it."""

    def __init__(self, engine: Engine, session: Session, use: Use[T]) -> None:
        self._engine = engine
        self._session = session
        self._use = use
        self._thread = BlockedThread()
        self._task: asyncio.Task[None] | None = None
        self._results: list[T] = []
        self._error: BaseException | None = None

    def wait(self) -> list[T]:
        """Its result, or none if the session was closed before it could begin."""
        loop = self._session.loop
        try:
            loop.call_soon_threadsafe(self._start)
        except RuntimeError:
            return []
        try:
            self._wait_for_end()
        except (KeyboardInterrupt, SystemExit):
            # As in `asyncio.run`: it is cancelled and may clean up, unless Ctrl-C comes again.
            if not self._has_ended():
                loop.call_soon_threadsafe(self._cancel)
                self._wait_for_end()
            raise
        finally:
            self._thread.leave()
        if self._error is not None:
            raise self._error
        return self._results

    def _has_ended(self) -> bool:
        return self._session.loop.is_closed() or (self._task is not None and self._task.done())

    def _wait_for_end(self) -> None:
        # The loop may stop first, and would then never answer. Between two runs it stops briefly.
        loop, was_running = self._session.loop, True
        while not self._thread.wait(_CHECK_EVERY):
            if loop.is_closed() or not (was_running or loop.is_running()):
                raise _loop_ended()
            was_running = loop.is_running()

    def _start(self) -> None:
        blocked_thread.set(self._thread)
        self._task = self._session.loop.create_task(self._run())

    def _cancel(self) -> None:
        # One pass later, so that the task has begun and will answer.
        if self._task is not None:
            self._session.loop.call_soon(self._task.cancel)

    async def _run(self) -> None:
        try:
            if self._engine.is_open(self._session):
                self._results.append(await self._use(self._session))
        except BaseException as error:
            # A SystemExit is the caller's too. Here it would end the loop.
            was_cancelled = self._task is not None and self._task.cancelling()
            self._error = _loop_ended() if was_cancelled else error
        self._thread.wake()


def _loop_ended() -> UsageError:
    return UsageError("the queue's event loop ended during the call, which may have had its effect")
