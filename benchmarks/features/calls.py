"""Scenarios for the other ways to enqueue, to wait for jobs and to run them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import asyncjobs

from ..harness import Sample
from ..load import latency_sample
from ..pages import wait_for_jobs
from ..stores import Backlog
from ..work import (
    call_rate,
    enqueue_numbers,
    hang,
    in_background,
    noop,
    peak_megabytes,
    queue_of,
    read_tally,
    running,
    tally,
)
from .scenario import Bench, Scenario, variants

_start_delays: list[float] = []


async def _serial(database: str, seconds: float) -> Sample:
    jobs, task = queue_of(database)
    async with jobs:
        return {"enqueued/s": await call_rate(task.enqueue, 1, seconds)}


async def _bulk(database: str, count: int) -> Sample:
    jobs, task = queue_of(database)
    async with jobs:
        began = time.monotonic()
        await enqueue_numbers(task, count)
        return {"enqueued/s": count / (time.monotonic() - began)}


async def _fan_in(database: str, children: int) -> Sample:
    jobs, child = queue_of(database)

    @jobs.task
    async def parent() -> None:
        tally.mark()

    async with jobs:
        began = time.monotonic()
        job = await parent.using(after=[child.call(n) for n in range(children)]).enqueue()
        stored = time.monotonic()
        async with in_background(jobs.run(wait=True)):
            await job.result()
            ended = time.monotonic()
    return {"enqueued/s": children / (stored - began), "jobs/s": tally.ran / (ended - stored)}


async def _waiters(database: str, waiters: int, seconds: float) -> Sample:
    jobs, task = queue_of(database)

    async def round_trip(number: int) -> None:
        await (await task.enqueue(number)).result()

    async with jobs, in_background(jobs.run(wait=True)):
        return {"jobs/s": await call_rate(round_trip, waiters, seconds)}


async def _other_calls(database: str, seconds: float) -> Sample:
    """What status pages, settings pages and long jobs ask of the store, 64 at a time."""
    started: asyncio.Queue[Any] = asyncio.Queue()
    measured = asyncio.Event()

    async def stay(number: int) -> None:
        started.put_nowait(asyncjobs.current_job())
        await measured.wait()

    jobs, task = queue_of(database, stay)
    async with jobs, in_background(jobs.run(wait=True)):
        await enqueue_numbers(task, 64)
        held = [await started.get() for _ in range(64)]
        calls: dict[str, Callable[[int], Awaitable[object]]] = {
            "gets/s": lambda at: jobs.get(held[at % 64].id),
            "checkpoints/s": lambda at: held[at % 64].save_checkpoint(at),
            "schedules/s": lambda at: task.schedule(at, {"number": at}, every=3600),
        }
        rates = {name: await call_rate(call, 64, seconds) for name, call in calls.items()}
        measured.set()
    return rates


async def _note_start(enqueued_at: float) -> None:
    _start_delays.append(time.monotonic() - enqueued_at)
    tally.mark()


async def _trickle(database: str, count: int, run_here: bool) -> None:
    jobs, task = queue_of(database, _note_start)
    async with jobs, in_background(jobs.run(wait=True) if run_here else asyncio.sleep(0)):
        for number in range(count):
            # Uneven gaps, so that no polling period is met at the same point every time.
            await asyncio.sleep(0.02 + number * 0.618 % 1 * 0.02)
            await task.enqueue(time.monotonic())
        await asyncio.sleep(0.05)


async def _start_latency() -> Sample:
    return latency_sample(_start_delays)


def _enqueue_to_start(run_here: bool, bench: Bench) -> Sample:
    count = bench.size(30)
    with bench.stores.fresh() as database, bench.child() as sender, bench.child() as other:
        runner = sender if run_here else other
        if not run_here:
            other.enter(running, database, _note_start)
        sender.call(_trickle, database, count, run_here)
        if wait_for_jobs(lambda: runner.call(read_tally), count, 10).ran < count:
            raise RuntimeError("some jobs never started")
        return runner.call(_start_latency)


async def _drain(database: str, start: float, seconds: float) -> None:
    jobs, _ = queue_of(database, noop)
    async with jobs:
        await asyncio.sleep(start - time.monotonic())
        await jobs.run(max_time=seconds)


def _runners(count: int, bench: Bench) -> Sample:
    with bench.stores.fresh(Backlog(bench.size(150_000))) as database, ExitStack() as stack:
        runners = [stack.enter_context(bench.child()) for _ in range(count)]
        start = time.monotonic() + 0.2
        for runner in runners:
            runner.begin(_drain, database, start, max(0.1, bench.scale))
        for runner in runners:
            runner.finish()
        tallies = [runner.call(read_tally) for runner in runners]
    elapsed = max(each.last_ran_at for each in tallies) - start
    return {"jobs/s": sum(each.ran for each in tallies) / elapsed}


async def _memory(database: str) -> Sample:
    async with running(database, hang):  # Its jobs are handed back, so the backlog stays whole.
        await asyncio.sleep(0.5)
    return {"peak MB": await peak_megabytes()}


def _memory_with_million(bench: Bench) -> Sample:
    with bench.child() as child:
        return child.call(_memory, bench.million())


def _serial_caller(bench: Bench) -> Sample:
    return bench.alone(_serial, 0.4 * bench.scale)


def _family(children: int, bench: Bench) -> Sample:
    return bench.alone(_fan_in, bench.size(children))


SCENARIOS = {
    "serial": Scenario(_serial_caller),
    **variants("serial", _serial_caller),
    "bulk": Scenario(lambda bench: bench.alone(_bulk, bench.size(40_000)), "plain"),
    "fan-in-10000": Scenario(partial(_family, 10_000), "plain"),
    "fan-in-100000": Scenario(partial(_family, 100_000), "plain"),
    "waiters-1000": Scenario(lambda bench: bench.alone(_waiters, 1000, bench.scale / 2), "plain"),
    "other-calls": Scenario(lambda bench: bench.alone(_other_calls, bench.scale / 2)),
    "runners-1": Scenario(partial(_runners, 1)),
    "runners-2": Scenario(partial(_runners, 2), "runners-1"),
    "runners-4": Scenario(partial(_runners, 4), "runners-1"),
    "start-same-process": Scenario(partial(_enqueue_to_start, True)),
    "start-other-process": Scenario(partial(_enqueue_to_start, False)),
    "memory-empty": Scenario(lambda bench: bench.alone(_memory)),
    "memory-million": Scenario(_memory_with_million, "memory-empty"),
}
