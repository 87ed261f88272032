"""Scenarios for code that has no event loop: `enqueue_sync` and `jobs.blocking`."""

import asyncio
import itertools
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any

from ..harness import Sample
from ..work import call_rate, queue_of
from .scenario import Bench, Scenario

# Given the queue and its task, it makes the function that one thread calls over and over.
Caller = Callable[[Any, Any], AbstractContextManager[Callable[[int], object]]]


@contextmanager
def _enqueue(jobs: Any, task: Any) -> Iterator[Callable[[int], object]]:
    yield task.enqueue_sync


@contextmanager
def _get(jobs: Any, task: Any) -> Iterator[Callable[[int], object]]:
    job = task.enqueue_sync(0)
    yield lambda _: jobs.blocking(jobs.get(job.id))


def _connect(database: str) -> Any:
    if not database.startswith("postgresql:"):
        return sqlite3.connect(database)
    import psycopg

    return psycopg.connect(database)


@contextmanager
def _transaction(enqueues: bool, jobs: Any, task: Any) -> Iterator[Callable[[int], object]]:
    """The app stores a row of its own, perhaps with a job, and commits."""
    with closing(_connect(jobs.database)) as connection:
        connection.execute("CREATE TABLE orders (number BIGINT)")
        connection.commit()

        def order(number: int) -> None:
            connection.execute(f"INSERT INTO orders VALUES ({number})")
            if enqueues:
                task.using(connection=connection).enqueue_sync(number)
            connection.commit()

        yield order


async def _from_threads(
    database: str, seconds: float, caller: Caller, metric: str, threads: int, is_open: bool
) -> Sample:
    jobs, task = queue_of(database)

    def call_until(deadline: float) -> int:
        with caller(jobs, task) as call:
            for count in itertools.count():
                if time.monotonic() > deadline:
                    break
                call(count)
        return count

    async def measure() -> Sample:
        began = time.monotonic()
        with ThreadPoolExecutor(threads) as pool:
            calls = [pool.submit(call_until, began + seconds) for _ in range(threads)]
            counts = await asyncio.gather(*map(asyncio.wrap_future, calls))
        return {metric: sum(counts) / (time.monotonic() - began)}

    async with jobs:
        if is_open:
            return await measure()
    return await measure()


async def _get_on_the_loop(database: str, seconds: float) -> Sample:
    jobs, task = queue_of(database)
    async with jobs:
        job = await task.enqueue(0)
        return {"calls/s": await call_rate(lambda _: jobs.get(job.id), 1, seconds)}


def _measure(
    caller: Caller, metric: str, bench: Bench, *, threads: int = 1, is_open: bool = True
) -> Sample:
    return bench.alone(_from_threads, 0.4 * bench.scale, caller, metric, threads, is_open)


_enqueue_sync = partial(_measure, _enqueue, "enqueued/s")
_blocking_get = partial(_measure, _get, "calls/s")

SCENARIOS = {
    "enqueue-sync": Scenario(_enqueue_sync, "serial"),
    "enqueue-sync-16-threads": Scenario(partial(_enqueue_sync, threads=16), "serial"),
    "enqueue-sync-closed": Scenario(partial(_enqueue_sync, is_open=False), "serial"),
    "get": Scenario(lambda bench: bench.alone(_get_on_the_loop, 0.4 * bench.scale)),
    "blocking-get": Scenario(_blocking_get, "get"),
    "blocking-get-16-threads": Scenario(partial(_blocking_get, threads=16), "get"),
    "app-transaction": Scenario(
        partial(_measure, partial(_transaction, False), "commits/s"), None, ("psycopg",)
    ),
    "enqueue-sync-in-transaction": Scenario(
        partial(_measure, partial(_transaction, True), "commits/s"), "app-transaction", ("psycopg",)
    ),
}
