"""An app of twenty tasks behind live pages, with a check that every job ended as it should."""

import asyncio
import itertools
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import asyncjobs

from ..harness import Sample
from ..load import Load
from ..pages import aiohttp_app, serve, under_load
from .flows import Line, Order
from .scenario import Bench, Scenario
from .serving import STEADY_PAGES

_CUSTOMERS = 47
# About 2 KB as JSON.
_ORDER = Order("Zoë", [Line(f"p{n:06}", n % 9, 9.5) for n in range(40)])
_ENDED = ("done", "failed", "cancelled")


@dataclass
class _Ledger:
    """What the pages asked for, and what the jobs' own code saw."""

    # By id: the job, and the numbers of the pages that got it. Only a key makes those several.
    asked: dict[int, tuple[Any, list[int]]] = field(default_factory=dict)
    runs: Counter[int] = field(default_factory=Counter)
    in_order: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    last_ran_at: float = 0
    open_pages: int = 0

    def mark(self, order: Order) -> None:
        if order != _ORDER:
            raise asyncjobs.Fail("the argument came back changed")
        self.runs[asyncjobs.current_job().id] += 1
        self.last_ran_at = time.monotonic()


_ledger = _Ledger()
_audits: list[Callable[[], Awaitable[Sample]]] = []


def _plain(number: int, customer: int, order: Order) -> int:
    _ledger.mark(order)
    return number


async def _quick(number: int, customer: int, order: Order) -> int:
    return _plain(number, customer, order)


async def _waiting(number: int, customer: int, order: Order) -> int:
    await asyncio.sleep(0.005)
    return _plain(number, customer, order)


def _plain_waiting(number: int, customer: int, order: Order) -> int:
    time.sleep(0.002)
    return _plain(number, customer, order)


async def _in_order(number: int, customer: int, order: Order) -> int:
    _ledger.in_order[customer].append(asyncjobs.current_job().id)
    return _plain(number, customer, order)


async def _flaky(number: int, customer: int, order: Order) -> int:
    _ledger.mark(order)
    if asyncjobs.current_job().attempt == 1:
        raise ConnectionError("the first attempt always fails")
    return number


async def _refused(number: int, customer: int, order: Order) -> int:
    _ledger.mark(order)
    raise asyncjobs.Fail("this job always fails")


async def _steps(number: int, customer: int, order: Order) -> int:
    job = asyncjobs.current_job()
    await job.step("reserve", _quick, number, customer, order)
    await job.step("charge", _plain, number, customer, order)
    await job.sleep("settle", 0.05)
    return await job.step("ship", _waiting, number, customer, order)


def _tasks(jobs: asyncjobs.JobQueue) -> list[Any]:
    def task(name: str, function: Callable[..., Any], **options: Any) -> Any:
        return jobs.task(name=name, **options)(function)

    child = task("index", _quick)

    async def fan_out(number: int, customer: int, order: Order) -> int:
        calls = [child.call(number, customer, order)] * 3
        children = await asyncjobs.current_job().run_all("parts", calls)
        if [each.state for each in children] != ["done"] * 3:
            raise asyncjobs.Fail("a child did not end done")
        return _plain(number, customer, order)

    return [
        child,
        task("audit", _quick),
        task("notify", _quick, priority=1),
        task("email", _waiting),
        task("fetch", _waiting, timeout=30),
        task("render", _plain),
        task("export", _plain, priority=-1),
        task("upload", _plain_waiting),
        task("refresh", _quick),
        task("recount", _plain, debounce=0.05),
        task("receipt", _quick),
        task("sync", _waiting, group_by="customer"),
        task("crawl", _waiting, group_by="customer", group_concurrency=2),
        task("ledger", _in_order, in_order_by="customer"),
        task("text", _waiting, rate_limit=(1000, 1)),
        task("convert", _waiting, concurrency=10),
        task("webhook", _flaky, backoff=0.05),
        task("decline", _refused),
        task("checkout", _steps),
        task("report", fan_out),
    ]


_KEYS = {"refresh": "unique_key", "recount": "unique_key", "receipt": "idempotency_key"}
_RUNS = {"webhook": 2, "checkout": 3}


async def _check(job: Any, numbers: list[int]) -> None:
    try:
        is_right = await job.result() in numbers and job.task != "decline"
    except asyncjobs.JobFailed as failure:
        is_right = job.task == "decline" and failure.state == "failed"
    if not is_right or (len(numbers) > 1 and job.task not in _KEYS):
        raise RuntimeError(f"{job.task} job {job.id} of the pages {numbers} ended wrongly")
    if (runs := _ledger.runs[job.id]) != _RUNS.get(job.task, 1):
        raise RuntimeError(f"the code of {job.task} job {job.id} ran {runs} times")


async def _all_ended(jobs: asyncjobs.JobQueue) -> int:
    """Wait until no job is left to run, and return how many there are."""
    while True:
        is_quiet = not _ledger.open_pages
        states = sum(map(Counter, (await jobs.counts()).values()), Counter[str]())
        if is_quiet and set(states) <= set(_ENDED):
            return states.total()
        await asyncio.sleep(0.05)


async def _audit(jobs: asyncjobs.JobQueue, began: float, cpu_before: float) -> Sample:
    stored = await _all_ended(jobs)
    cpu = time.process_time() - cpu_before
    asked = _ledger.asked.values()
    await asyncio.gather(*itertools.starmap(_check, asked))
    expected = len(asked) + 3 * sum(job.task == "report" for job, _ in asked)
    if not stored == expected == len(_ledger.runs):
        raise RuntimeError(f"of {expected} jobs, {stored} are stored and {len(_ledger.runs)} ran")
    if any(ids != sorted(ids) for ids in _ledger.in_order.values()):
        raise RuntimeError("a customer's jobs ran out of order")
    pages = sum(len(numbers) for _, numbers in asked)
    return {"pages/s": pages / (_ledger.last_ran_at - began), "CPU ms a page": 1000 * cpu / pages}


@asynccontextmanager
async def _site(database: str) -> AsyncIterator[int]:
    logging.basicConfig(filename=os.devnull)
    jobs = asyncjobs.JobQueue(database)
    tasks, numbers = _tasks(jobs), itertools.count()

    async def page(_: int) -> None:
        if not (number := next(numbers)):
            _audits.append(partial(_audit, jobs, time.monotonic(), time.process_time()))
        task, customer = tasks[number % len(tasks)], number % _CUSTOMERS
        if option := _KEYS.get(task.handle):
            task = task.using(**{option: customer})
        _ledger.open_pages += 1
        job = await task.enqueue(number, customer, _ORDER)
        _ledger.open_pages -= 1
        _ledger.asked.setdefault(job.id, (job, []))[1].append(number)

    app = aiohttp_app(page)
    asyncjobs.setup(app, jobs)
    async with serve(app) as port:
        yield port


async def _outcome() -> Sample:
    return await _audits[0]()


def _measure(rate: float | None, bench: Bench) -> Sample:
    """A page counts once its jobs have ended, and its CPU time includes theirs."""
    with bench.stores.fresh() as database, bench.child() as server:
        sample = under_load(server, server.enter(_site, database), Load(3 * bench.scale, rate))
        del sample["jobs/s"]
        return sample | server.call(_outcome)


SCENARIOS = {
    "mixed-steady": Scenario(partial(_measure, STEADY_PAGES)),
    "mixed-saturated": Scenario(partial(_measure, None)),
}
