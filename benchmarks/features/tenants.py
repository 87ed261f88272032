"""Scenarios with groups and orders: draining them, and what their backlogs cost other jobs."""

import asyncio
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import asyncjobs
from asyncjobs.engine.using import MOST_AT_ONCE

from ..harness import Sample
from ..work import CALLERS, call_rate, enqueue_numbers, hang, in_background, noop, read_tally
from .scenario import MILLION, Bench, Scenario

_BACKLOG = 200_000
_RUNNERS = 4
_PROBES = 50


def _one_of(count: int) -> Callable[[int], int]:
    return lambda number: number % count


# The options of the task whose backlog is drained.
_DRAINED: dict[str, dict[str, Any]] = {
    "backlog": {},
    "groups-1": {"group_by": _one_of(1)},
    "groups-100": {"group_by": _one_of(100)},
    "groups-100000": {"group_by": _one_of(100_000)},
    "in-order-1000": {"in_order_by": _one_of(1000)},
    "group-concurrency": {"group_by": _one_of(1000), "group_concurrency": 2},
    "group-rate-limit": {"group_by": _one_of(1000), "group_rate_limit": (10_000, 1)},
}


def _queue(database: str, name: str) -> tuple[asyncjobs.JobQueue, Any]:
    jobs = asyncjobs.JobQueue(database)
    return jobs, jobs.task(name="work", **_DRAINED[name])(noop)


async def _fill(database: str, name: str, count: int) -> Sample:
    jobs, task = _queue(database, name)
    async with jobs:
        began = time.monotonic()
        await enqueue_numbers(task, count)
        sample = {"enqueued in bulk/s": count / (time.monotonic() - began)}
        return sample | await _listing(jobs, task) if "group_by" in _DRAINED[name] else sample


async def _listing(jobs: asyncjobs.JobQueue, task: Any) -> Sample:
    began = time.monotonic()
    await jobs.groups(task)
    return {"jobs.groups ms": 1000 * (time.monotonic() - began)}


async def _run(database: str, name: str, seconds: float) -> None:
    jobs, _ = _queue(database, name)
    async with jobs:
        await jobs.run(max_time=seconds)


def _drain(name: str, runners: int, bench: Bench) -> Sample:
    with bench.stores.fresh() as database, ExitStack() as stack:
        children = [stack.enter_context(bench.child()) for _ in range(runners)]
        children[0].begin(_fill, database, name, bench.size(_BACKLOG))
        sample: Sample = children[0].finish(timeout=None)
        for child in children:
            child.begin(_run, database, name, 3 * max(bench.scale, 1))
        for child in children:
            child.finish()
        worked = [each for child in children if (each := child.call(read_tally)).ran]
    seconds = max(each.last_ran_at for each in worked) - min(each.first_ran_at for each in worked)
    return sample | {"jobs/s": sum(each.ran for each in worked) / seconds}


async def _now() -> float:
    return time.monotonic()


async def _quiet_group(database: str, count: int) -> Sample:
    """A quiet customer's jobs, while a runner works on a noisy one's backlog."""
    jobs = asyncjobs.JobQueue(database)

    @jobs.task(group_by=lambda number: "noisy")
    async def deliver(number: int) -> float:
        began = time.monotonic()
        await asyncio.sleep(0.005)
        return began

    async with jobs:
        # Callers who enqueue one by one leave more for the claims to sort out than a bulk does.
        await call_rate(deliver.enqueue, CALLERS, float("inf"), count // 10)
        await enqueue_numbers(deliver, count - count // 10)
        listing = await _listing(jobs, deliver)
        waits = []
        async with in_background(jobs.run(wait=True)):
            for _ in range(_PROBES):
                began = time.monotonic()
                job = await deliver.using(group="quiet").enqueue(0)
                # A job whose result is awaited would not have to wait for its turn.
                while (job := await jobs.get(job.id)).state != "done":
                    await asyncio.sleep(0.01)
                waits.append(await job.result() - began)
    return {
        "start p50 ms": 1000 * statistics.median(waits),
        "start longest ms": 1000 * max(waits[1:]),
        "first start ms": 1000 * waits[0],
        **listing,
    }


async def _nothing(jobs: asyncjobs.JobQueue, size: int) -> None:
    pass


async def _children_on_one_key(jobs: asyncjobs.JobQueue, size: int) -> None:
    child = jobs.task(hang).using(unique_key="one")
    parent = jobs.task(noop)
    for first in range(0, size, MOST_AT_ONCE):
        numbers = range(size)[first : first + MOST_AT_ONCE]
        await parent.using(after=[child.call(number) for number in numbers]).enqueue(0)


async def _rate_limited_tasks(jobs: asyncjobs.JobQueue, size: int) -> None:
    tasks = [jobs.task(name=f"limited_{n}", rate_limit=(1, 3600))(noop) for n in range(size // 100)]
    for task in tasks:
        await enqueue_numbers(task, 100)


async def _round_trip(database: str, obstacle: Callable[..., Any], size: int) -> Sample:
    """From the enqueue of an unrelated job to its result, once the runner has met the obstacle."""
    jobs = asyncjobs.JobQueue(database, grace=0)
    probe = jobs.task(_now)
    trips = []
    async with jobs:
        await obstacle(jobs, size)
        async with in_background(jobs.run(wait=True)):
            for _ in range(2 * _PROBES):
                began = time.monotonic()
                await (await probe.enqueue()).result()
                trips.append(time.monotonic() - began)
    return {"round trip p50 ms": 1000 * statistics.median(trips[_PROBES:])}


def _alone(function: Any, *arguments: Any, size: int) -> Callable[[Bench], Sample]:
    def measure(bench: Bench) -> Sample:
        with bench.stores.fresh() as database, bench.child() as child:
            child.begin(function, database, *arguments, bench.size(size))
            sample: Sample = child.finish(timeout=None)
            return sample

    return measure


SCENARIOS = {
    **{
        name: Scenario(partial(_drain, name, 1), None if name == "backlog" else "backlog")
        for name in _DRAINED
    },
    **{
        f"four-runners-{name}": Scenario(partial(_drain, name, _RUNNERS), name)
        for name in ("backlog", "group-concurrency", "group-rate-limit")
    },
    "quiet-group": Scenario(_alone(_quiet_group, size=MILLION)),
    "round-trip": Scenario(_alone(_round_trip, _nothing, size=0)),
    "round-trip-one-key": Scenario(
        _alone(_round_trip, _children_on_one_key, size=100_000), "round-trip"
    ),
    "round-trip-rate-limits": Scenario(
        _alone(_round_trip, _rate_limited_tasks, size=100_000), "round-trip"
    ),
}
