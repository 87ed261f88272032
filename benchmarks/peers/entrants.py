"""Each queue behind the same few calls, in the fastest documented set-up that we found for it.

Polling is made brisk, and jobs are claimed in batches where that is offered. What decides
recovery from a crash is left at its default. Imports are local because every peer is optional.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any

from ..pages import Enqueue
from ..work import hang, queue_of, tally

Job = Callable[[int], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Client:
    """An open queue. `work` runs jobs until it is cancelled."""

    enqueue: Enqueue
    work: Callable[[], Coroutine[Any, Any, object]] | None = None
    enqueue_many: Callable[[range], Awaitable[object]] | None = None


@asynccontextmanager
async def _asyncjobs(database: str, job: Job) -> AsyncIterator[Client]:
    jobs, task = queue_of(database, job)
    async with jobs:
        yield Client(
            task.enqueue,
            lambda: jobs.run(wait=True),
            lambda numbers: task.enqueue_many({"number": number} for number in numbers),
        )


@asynccontextmanager
async def _huey(path: str, job: Job) -> AsyncIterator[Client]:
    from huey import SqliteHuey

    huey = SqliteHuey(filename=path, fsync=True, results=False)

    @huey.task()
    def task(number: int) -> None:  # huey runs plain functions only.
        tally.mark()
        if job is hang:
            time.sleep(3600)

    async def work() -> None:
        # Its threads share one locked connection, so more of them drain more slowly.
        huey.create_consumer(workers=1, periodic=False, initial_delay=0.01, max_delay=0.01).start()
        await asyncio.Event().wait()

    # Its calls block, so an async app has to make them in a thread.
    yield Client(
        lambda number: asyncio.to_thread(task, number),
        work,
        lambda numbers: asyncio.to_thread(task.map, numbers),
    )


@asynccontextmanager
async def _cairnq(path: str, job: Job) -> AsyncIterator[Client]:
    from cairnq import CairnQ, Worker

    client = CairnQ.sqlite(path)
    await client.connect()
    worker = Worker.sqlite(path, concurrency=4, poll_interval_ms=10)

    @worker.task("work", batch=100)  # This drains faster than 100 handlers of one job each.
    async def task(batch: list[Any]) -> None:
        for stored in batch:
            await job(stored.payload["number"])

    yield Client(lambda number: client.submit("work", {"number": number}), worker.run)
    await client.close()


@asynccontextmanager
async def _taskiq(url: str, job: Job) -> AsyncIterator[Client]:
    from taskiq.api import run_receiver_task
    from taskiq_redis import RedisStreamBroker

    broker = RedisStreamBroker(url)
    task = broker.register_task(job, task_name="work")
    await broker.startup()
    yield Client(task.kiq, lambda: run_receiver_task(broker, validate_params=False))
    await broker.shutdown()


@asynccontextmanager
async def _pgqueuer(url: str, job: Job) -> AsyncIterator[Client]:
    import asyncpg
    from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

    async def task(stored: Any) -> None:
        await job(int(stored.payload))

    async def work() -> None:
        manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(url))))
        manager.entrypoint("work")(task)
        await manager.run(batch_size=100)

    async with asyncpg.create_pool(url) as pool:
        queries = Queries(AsyncpgPoolDriver(pool))
        if not await queries.schema_is_installed():
            await queries.install()
        yield Client(
            lambda number: queries.enqueue("work", b"%d" % number),
            work,
            lambda numbers: queries.enqueue(
                ["work"] * len(numbers), [b"%d" % number for number in numbers], [0] * len(numbers)
            ),
        )


@asynccontextmanager
async def _flexiq(path: str, job: Job) -> AsyncIterator[Client]:
    from flexiq import Queue

    os.environ["FLEXIQ_LOG_LEVEL"] = "ERROR"  # Or it logs two lines for each job.
    # A poll takes at most `workers` jobs. With `push_dispatch`, a backlog stalls.
    queue = Queue(path, workers=100, scheduler_poll_interval_ms=1, scheduler_batch_size=100)
    queue.task(name="work")(job)

    async def work() -> None:
        with redirect_stdout(None):  # It prints a banner.
            await queue.arun_worker()

    yield Client(
        lambda number: queue.aenqueue(task_name="work", args=(number,)),
        work,
        lambda numbers: queue.aenqueue_many(task_name="work", args_list=[(n,) for n in numbers]),
    )


@asynccontextmanager
async def _awa(url: str, job: Job) -> AsyncIterator[Client]:
    from awa import AsyncClient

    @dataclass
    class Work:
        number: int

    async def task(stored: Any) -> None:
        await job(stored.args.number)

    async def work() -> None:
        client.task(Work)(task)
        queue = {"name": "default", "max_workers": 1000, "claim_batch_size": 512}
        await client.start([queue], poll_interval_ms=10)
        await asyncio.Event().wait()

    client = AsyncClient(url)
    await client.migrate()
    await client.install_queue_storage()  # Its faster engine, which its bulk call needs.
    yield Client(
        lambda number: client.insert(Work(number)),
        work,
        lambda numbers: client.enqueue_many_copy([Work(number) for number in numbers]),
    )
    await client.close()


@asynccontextmanager
async def _aiojobs(nowhere: str, job: Job) -> AsyncIterator[Client]:
    from aiojobs import Scheduler

    async with Scheduler() as scheduler:
        yield Client(lambda number: scheduler.spawn(job(number)))


@dataclass(frozen=True)
class Entrant:
    """A row of the comparison. One with no store is a limit, not a rival."""

    open: Callable[[str, Job], AbstractAsyncContextManager[Client]] | None
    store: str | None
    durability: str
    modules: tuple[str, ...] = ()

    @property
    def is_ours(self) -> bool:
        return self.open is _asyncjobs

    @property
    def has_threads(self) -> bool:
        return self.open in (_asyncjobs, _huey, _flexiq, _taskiq)

    @property
    def has_async(self) -> bool:
        return self.open is not _huey


SYNCED = "every commit synced"

ENTRANTS = {
    "asyncjobs-sqlite": Entrant(_asyncjobs, "sqlite", SYNCED),
    "huey": Entrant(_huey, "sqlite", f"{SYNCED}; a running job is not stored", ("huey",)),
    "cairnq": Entrant(_cairnq, "sqlite", SYNCED, ("cairnq",)),
    "flexiq": Entrant(_flexiq, "sqlite", "synced only at checkpoints", ("flexiq",)),
    "asyncjobs-postgres": Entrant(_asyncjobs, "postgres", SYNCED),
    "pgqueuer": Entrant(_pgqueuer, "postgres", SYNCED, ("pgqueuer",)),
    "awa": Entrant(_awa, "postgres", SYNCED, ("awa",)),
    "taskiq": Entrant(_taskiq, "redis", "synced once a second", ("taskiq", "taskiq_redis")),
    "aiojobs": Entrant(_aiojobs, None, "stores nothing", ("aiojobs",)),
    "aiohttp": Entrant(None, None, "no jobs at all"),
}
