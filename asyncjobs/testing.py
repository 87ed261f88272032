"""Testing an app's jobs, on a real store that is thrown away afterwards."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any

from anyio.from_thread import start_blocking_portal

from .api.queue import JobQueue
from .core import options
from .core.errors import InvalidType, UsageError
from .core.model import micros
from .core.options import Duration
from .engine import from_thread
from .engine.session import Session
from .engine.stand_in import StandIn
from .runner.run import AttemptReport, RunReport
from .store import Database
from .store.location import as_text
from .store.scratch import scratch_queue
from .web.pausing import PausableRunner, runners_of

__all__ = ["Isolated", "IsolatedSync", "isolated"]


class Isolated:
    """Decides when the jobs of an isolated queue run."""

    def __init__(self, jobs: JobQueue, stand_in: StandIn, beside: Database | None) -> None:
        self._jobs = jobs
        self._stand_in = stand_in
        # Where a connection that is passed to `using` must lead.
        self.database = as_text(stand_in.database if beside is None else beside)

    async def run(self, advance: Duration = 0, raise_errors: bool = True) -> RunReport:
        """Move the queue's clock forward by `advance`, and run what is due, manual tasks too.

        With `raise_errors`, the first exception of any attempt is raised once the run is over.
        Cancelling it is a clean shutdown.
        """
        if self._jobs.engine.stand_in is not self._stand_in:
            raise UsageError(
                "this isolated() block has ended, and the real jobs are not its to run"
            )
        step = micros(options.seconds("advance", advance))
        self._jobs.engine.current().store.advance_clock(step)
        self._stand_in.clock_offset += step
        errors: list[BaseException] = []

        def collect(attempt: AttemptReport) -> None:
            if attempt.exception is not None:
                errors.append(attempt.exception)

        every_task = list(self._jobs.engine.definitions)
        report = await self._jobs.run(tasks=every_task, on_attempt=collect)
        if errors and raise_errors:
            raise errors[0]
        return report


class IsolatedSync:
    """`Isolated` for a synchronous test."""

    def __init__(self, jobs: JobQueue, inner: Isolated) -> None:
        self._jobs = jobs
        self._inner = inner
        self.database = inner.database

    def run(self, advance: Duration = 0, raise_errors: bool = True) -> RunReport:
        """As `Isolated.run`. The jobs run on the app's event loop, if the app has started."""
        return self._jobs.blocking(self._inner.run(advance, raise_errors))


class isolated:
    """Swap in an empty temporary queue, whatever the app configures, before or after it starts.

    Use it with `async with`, or with a plain `with` in a synchronous test. The queue is in a SQLite
    file of its own, or beside the app's tables in `database`. Nothing runs until `run()`: the
    runner of an app that has started is shut down cleanly first, and started again afterwards.
    However the block ends, the queue is deleted. Raises `UsageError` during a `jobs.run()`.
    """

    def __init__(self, jobs: JobQueue, database: Database | None = None) -> None:
        if not isinstance(jobs, JobQueue):
            raise InvalidType(options.expected("jobs", "a JobQueue", jobs))
        self._jobs = jobs
        self._database = database

    async def __aenter__(self) -> Isolated:
        async with AsyncExitStack() as stack:
            entered = await stack.enter_async_context(self._swapped())
            engine = self._jobs.engine
            stack.push_async_callback(engine.release, await engine.acquire())
            self._async_exit = stack.pop_all()
        return entered

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._async_exit.aclose()

    def __enter__(self) -> IsolatedSync:
        from_thread.refuse_on_a_loop("`with isolated(...)`", "async with isolated(...)")
        jobs, usual = self._jobs, self._jobs.engine.session
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            entered = stack.enter_context(portal.wrap_async_context_manager(self._swapped()))
            stack.callback(jobs.engine.background.close, wait=True)
            if usual is not None and usual.loop.is_running():
                stack.enter_context(_open_on(usual.loop, jobs))
            # Later, the test's own transaction might keep SQLite from creating the tables.
            jobs.blocking(jobs.engine.opened())
            self._exit = stack.pop_all()
        return IsolatedSync(jobs, entered)

    def __exit__(self, *exc_info: Any) -> None:
        self._exit.close()

    @asynccontextmanager
    async def _swapped(self) -> AsyncIterator[Isolated]:
        engine = self._jobs.engine
        async with AsyncExitStack() as stack:
            if engine.session is not None:
                await stack.enter_async_context(_without_runners(engine.session))
            location = await stack.enter_async_context(scratch_queue(self._database))
            stand_in = stack.enter_context(engine.swapped(location))
            yield Isolated(self._jobs, stand_in, self._database)


@contextmanager
def _open_on(loop: asyncio.AbstractEventLoop, jobs: JobQueue) -> Iterator[None]:
    """Keep the queue open for the pages of an app that has started, unless its loop ends first."""
    opened: Future[None] = Future()
    leave = asyncio.Event()

    async def keep_open() -> None:
        session = await jobs.engine.acquire()
        try:
            opened.set_result(None)
            await leave.wait()
        finally:
            await jobs.engine.release(session)

    closed = asyncio.run_coroutine_threadsafe(keep_open(), loop)
    wait([opened, closed], return_when="FIRST_COMPLETED")
    if closed.done():
        closed.result()
    try:
        yield
    finally:
        if not closed.done():
            loop.call_soon_threadsafe(leave.set)
            closed.result()


@asynccontextmanager
async def _without_runners(session: Session) -> AsyncIterator[None]:
    # A synchronous test client runs the app's loop on another thread.
    loop = session.loop
    async with AsyncExitStack() as stack:
        if loop.is_running():
            for runner in runners_of(session):
                stack.callback(_resume, runner, loop)
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(runner.pause(), loop))
            if session.jobs_ready:
                raise UsageError(
                    "a call of jobs.run() would go on running the real database's jobs: cancel it "
                    "before entering isolated(), or enter isolated() first"
                )
        yield


def _resume(runner: PausableRunner, loop: asyncio.AbstractEventLoop) -> None:
    if loop is asyncio.get_running_loop():
        runner.resume()
    elif not loop.is_closed():
        loop.call_soon_threadsafe(runner.resume)
