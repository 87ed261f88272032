"""The jobs that are measured, and the count of them that each process keeps."""

import asyncio
import itertools
import resource
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import asyncjobs

CALLERS = 64
COMPUTE_SECONDS = 0.001


@dataclass
class Tally:
    """Jobs are counted by their own code, so only one that really ran can count."""

    ran: int = 0
    first_ran_at: float = 0
    last_ran_at: float = 0
    enqueued: int = 0
    first_enqueued_at: float = 0

    def mark_enqueue(self) -> None:
        self.enqueued += 1
        if self.enqueued == 1:
            self.first_enqueued_at = time.monotonic()

    def mark(self) -> None:
        self.ran += 1
        self.last_ran_at = time.monotonic()
        if self.ran == 1:
            self.first_ran_at = self.last_ran_at


tally = Tally()


async def read_tally() -> Tally:
    return tally


async def noop(number: int) -> None:
    tally.mark()


async def wait(number: int) -> None:
    await asyncio.sleep(0.005)
    tally.mark()


def busy_for(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


async def compute(number: int) -> None:
    busy_for(COMPUTE_SECONDS)
    tally.mark()


def plain_noop(number: int) -> None:
    tally.mark()


def plain_wait(number: int) -> None:
    time.sleep(0.005)
    tally.mark()


def plain_compute(number: int) -> None:
    busy_for(20 * COMPUTE_SECONDS)
    tally.mark()


async def count_in_parent(job: object, call: Callable[[], Awaitable[object]]) -> None:
    """A middleware for jobs with `process=True`, whose own count stays in the child."""
    await call()
    tally.mark()


async def hang(number: int) -> None:
    tally.mark()
    await asyncio.Event().wait()


def queue_of(
    database: str, job: Callable[..., Any] = noop, *, process: bool = False, **options: Any
) -> tuple[Any, Any]:
    """A queue, and its one task, which always has the name that backlogs are filled under."""
    jobs = asyncjobs.JobQueue(database, middlewares=[count_in_parent] * process, **options)
    return jobs, jobs.task(name="work", process=process)(job)


async def enqueue_numbers(task: Any, count: int) -> None:
    """Enqueue in bulk, in batches that keep memory small."""
    for first in range(0, count, 20_000):
        numbers = range(first, min(count, first + 20_000))
        await task.enqueue_many({"number": number} for number in numbers)


async def call_rate(
    call: Callable[[int], Awaitable[object]], callers: int, seconds: float, most: int = sys.maxsize
) -> float:
    """Calls a second by concurrent callers, who stop at that time or that many calls."""
    numbers = itertools.count()
    began = time.monotonic()

    async def caller() -> None:
        while (number := next(numbers)) < most and time.monotonic() < began + seconds:
            await call(number)
            tally.mark_enqueue()

    before = tally.enqueued
    await asyncio.gather(*(caller() for _ in range(callers)))
    return (tally.enqueued - before) / (time.monotonic() - began)


@asynccontextmanager
async def in_background(coroutine: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run a worker beside the block. If the worker raises, so does the block."""
    async with asyncio.TaskGroup() as group:
        task = group.create_task(coroutine)
        yield
        task.cancel()


@asynccontextmanager
async def running(database: str, job: Callable[..., Any] = noop) -> AsyncIterator[None]:
    """A runner that takes jobs for as long as the block lasts."""
    jobs, _ = queue_of(database, job, grace=0)
    async with jobs, in_background(jobs.run(wait=True)):
        yield


async def peak_megabytes() -> float:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
