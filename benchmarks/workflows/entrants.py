"""Each workflow engine behind one call, in the fastest documented set-up that we found for it.

Every commit is synced. An engine that would poll for a result is spared that: its workflow tells
the caller in memory that it has taken its last step. Imports are local because peers are optional.
"""

import asyncio
import itertools
import sqlite3
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import uuid4

import asyncjobs

from ..work import in_background, noop, plain_noop

STEPS = 5
MOST_CALLERS = 256
NAMES = [f"step-{number}" for number in range(STEPS)]
_POLL_SECONDS = 0.002

RunWorkflow = Callable[[int], Awaitable[object]]


class _Endings:
    """Lets a caller wait for the end of its workflow's function."""

    def __init__(self) -> None:
        self._events: dict[int, asyncio.Event] = {}

    async def start_and_wait(self, start: Callable[[int], Awaitable[object]], number: int) -> None:
        event = self._events[number] = asyncio.Event()
        await start(number)
        await event.wait()

    def note(self, number: int) -> None:
        self._events.pop(number).set()


@asynccontextmanager
async def _asyncjobs(database: str) -> AsyncIterator[RunWorkflow]:
    jobs, endings = asyncjobs.JobQueue(database, concurrency=MOST_CALLERS), _Endings()

    @jobs.task
    async def flow(number: int) -> None:
        job = asyncjobs.current_job()
        for name in NAMES:
            await job.step(name, noop, number)
        endings.note(number)

    async with jobs, in_background(jobs.run(wait=True)):
        yield lambda number: endings.start_and_wait(flow.enqueue, number)


@asynccontextmanager
async def _dbos(database: str) -> AsyncIterator[RunWorkflow]:
    from dbos import DBOS

    if "://" not in database:
        # It leaves the file in the journal mode that it finds, and this is the fastest.
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        database = f"sqlite:///{database}"
    DBOS(config={"name": "benchmark", "system_database_url": database, "log_level": "ERROR"})
    step = DBOS.step()(plain_noop)

    @DBOS.workflow()
    def flow(number: int) -> None:
        for _ in NAMES:
            step(number)

    DBOS.launch()
    # A direct call needs no queue. Its async workflows cost about as much as these.
    with ThreadPoolExecutor(16) as threads:
        yield lambda number: asyncio.wrap_future(threads.submit(flow, number))
    DBOS.destroy()


def _register_as_absurd_does(app: Any, endings: _Endings) -> None:
    @app.register_task("flow")
    async def flow(number: int, context: Any) -> None:
        for name in NAMES:
            await context.step(name, lambda: noop(number))
        endings.note(number)


@asynccontextmanager
async def _absurd(url: str) -> AsyncIterator[RunWorkflow]:
    from absurd_sdk import AsyncAbsurd

    install = [sys.executable, "-c", "import absurdctl; absurdctl.main()", "init", "-d", url]
    subprocess.run(install, check=True, capture_output=True)
    # A client has only one connection.
    apps, endings = [AsyncAbsurd(url) for _ in range(4)], _Endings()
    await apps[0].create_queue()
    async with AsyncExitStack() as stack:
        for app in apps:
            _register_as_absurd_does(app, endings)
            worker = app.start_worker(concurrency=16, poll_interval=_POLL_SECONDS)
            await app.list_queues()
            stack.push_async_callback(app.close)
            await stack.enter_async_context(in_background(worker))
        turns = itertools.cycle(apps)
        yield lambda number: endings.start_and_wait(lambda n: next(turns).spawn("flow", n), number)


@asynccontextmanager
async def _unhinged(path: str) -> AsyncIterator[RunWorkflow]:
    from unhinged.aio import AsyncUnhinged

    app, endings = AsyncUnhinged(path), _Endings()
    app.create_queue()
    _register_as_absurd_does(app, endings)

    async def spawn(number: int) -> None:
        app.spawn("flow", number)

    worker = app.start_worker(concurrency=MOST_CALLERS, poll_interval=_POLL_SECONDS / 10)
    async with in_background(worker):
        yield lambda number: endings.start_and_wait(spawn, number)


@asynccontextmanager
async def _temporal(address: str) -> AsyncIterator[RunWorkflow]:
    from temporalio import activity, workflow
    from temporalio.client import Client
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    @activity.defn
    async def step(number: int) -> None:
        await noop(number)

    async def run(self: object, number: int) -> None:
        for _ in NAMES:
            # An ordinary activity is stored before the next begins, as the others' steps are.
            await workflow.execute_activity(step, number, start_to_close_timeout=timedelta(hours=1))

    # It refuses a class that is defined inside a function.
    run.__qualname__ = "Flow.run"
    flow = workflow.defn(type("Flow", (), {"run": workflow.run(run)}))
    client, runner = await Client.connect(address), UnsandboxedWorkflowRunner()
    async with Worker(
        client, task_queue="flows", workflows=[flow], activities=[step], workflow_runner=runner
    ):
        yield lambda number: client.execute_workflow(
            "Flow", number, id=str(uuid4()), task_queue="flows", request_eager_start=True
        )


@dataclass(frozen=True)
class Entrant:
    """A row of the comparison."""

    open: Callable[[str], AbstractAsyncContextManager[RunWorkflow]]
    store: str
    modules: tuple[str, ...] = ()
    has_server: bool = False


ENTRANTS = {
    "asyncjobs-sqlite": Entrant(_asyncjobs, "sqlite"),
    "dbos-sqlite": Entrant(_dbos, "sqlite", ("dbos",)),
    "unhinged": Entrant(_unhinged, "sqlite", ("unhinged",)),
    "temporal": Entrant(_temporal, "sqlite", ("temporalio",), has_server=True),
    "asyncjobs-postgres": Entrant(_asyncjobs, "postgres"),
    "dbos-postgres": Entrant(_dbos, "postgres", ("dbos",)),
    "absurd": Entrant(_absurd, "postgres", ("absurd_sdk", "absurdctl")),
}
