"""Scenarios for workflows: signals, a million that wait, and very long or wide ones."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import asyncjobs

from ..harness import Sample
from ..load import latency_sample
from ..work import enqueue_numbers, in_background, noop, peak_megabytes, queue_of, tally
from .scenario import MILLION, Bench, Scenario

_signal_delays: list[float] = []
# The queue that runs the listeners, in the process that has it.
_open: list[asyncjobs.JobQueue] = []


async def _note_delay(sent_at: float) -> None:
    _signal_delays.append(time.monotonic() - sent_at)


async def _listen(number: int) -> None:
    job = asyncjobs.current_job()
    await job.step("before", noop, number)
    await job.step("after", _note_delay, (await job.wait_for("go", timeout=None)).value)


@asynccontextmanager
async def _listeners(database: str, count: int) -> AsyncIterator[None]:
    jobs, task = queue_of(database, _listen)
    async with jobs:
        await enqueue_numbers(task, count)
        await jobs.run()
        _open.append(jobs)
        async with in_background(jobs.run(wait=True)):
            yield


async def _send(database: str, count: int) -> None:
    async with _open[0] if _open else asyncjobs.JobQueue.existing(database) as jobs:
        for job in await jobs.list(limit=count):
            # An uneven pause keeps the signals out of step with any polling.
            await asyncio.sleep(0.03 + job.id % 7 * 0.003)
            await job.signal("go", time.monotonic())


async def _signal_latency(count: int) -> Sample:
    async with asyncio.timeout(10):
        while len(_signal_delays) < count:
            await asyncio.sleep(0.01)
    return latency_sample(_signal_delays)


def _signal_to_step(is_same_process: bool, bench: Bench) -> Sample:
    count = bench.size(40)
    with bench.stores.fresh() as database, bench.child() as runner, bench.child() as other:
        runner.enter(_listeners, database, count)
        (runner if is_same_process else other).call(_send, database, count)
        return runner.call(_signal_latency, count)


async def _put_to_sleep(database: str, count: int) -> Sample:
    jobs = asyncjobs.JobQueue(database)
    async with jobs:
        await enqueue_numbers(jobs.task(name="listen")(_listen), count)
        began = time.monotonic()
        await jobs.run()
        return {"put to sleep/s": count / (time.monotonic() - began)}


async def _beside_sleepers(database: str, count: int, seconds: float) -> Sample:
    jobs, task = queue_of(database)
    jobs.task(name="listen")(_listen)
    async with jobs:
        async with in_background(jobs.run(wait=True)):
            await asyncio.sleep(0.3)
            before = time.process_time()
            await asyncio.sleep(seconds)
            idle = 100 * (time.process_time() - before) / seconds
        sample = {"% of a core": idle, "peak MB": await peak_megabytes()}
        await enqueue_numbers(task, count)
        began = time.monotonic()
        await jobs.run()
        return sample | {"jobs/s": tally.ran / (time.monotonic() - began)}


def _waiting(workflows: int, bench: Bench) -> Sample:
    sample: Sample = {}
    with bench.stores.fresh() as database:
        if workflows:
            with bench.child() as child:
                child.begin(_put_to_sleep, database, bench.size(workflows))
                sample = child.finish(timeout=None)
        with bench.child() as child:
            sizes = bench.size(40_000), 2 * bench.scale
            return sample | child.call(_beside_sleepers, database, *sizes)


Shape = Callable[[asyncjobs.RunningJob, Any, int], Awaitable[object]]


async def _steps(job: asyncjobs.RunningJob, child: Any, count: int) -> None:
    for number in range(count):
        await job.step(f"step-{number}", noop, number)


async def _steps_and_sleeps(job: asyncjobs.RunningJob, child: Any, count: int) -> None:
    for number in range(count // 2):
        await job.step(f"step-{number}", noop, number)
        await job.sleep(f"sleep-{number}", 0.001)


async def _runs(job: asyncjobs.RunningJob, child: Any, count: int) -> None:
    for number in range(count):
        await job.run(f"run-{number}", child.call(number))


async def _runs_at_once(job: asyncjobs.RunningJob, child: Any, count: int) -> None:
    await asyncio.gather(*(job.run(f"run-{n}", child.call(n)) for n in range(count)))


async def _children(job: asyncjobs.RunningJob, child: Any, count: int) -> None:
    await job.run_all("all", map(child.call, range(count)))


async def _seconds_of(database: str, shape: Shape, count: int) -> float:
    jobs, child = queue_of(database)

    @jobs.task
    async def flow() -> None:
        await shape(asyncjobs.current_job(), child, count)

    async with jobs, in_background(jobs.run(wait=True)):
        began = time.monotonic()
        await (await flow.enqueue()).result()
        return time.monotonic() - began


def _growth(shape: Shape, full: int, bench: Bench) -> Sample:
    """One workflow at a tenth of its size and at its full size."""
    each = []
    for count in bench.size(full // 10), bench.size(full):
        with bench.stores.fresh() as database, bench.child() as child:
            child.begin(_seconds_of, database, shape, count)
            each.append(child.finish(timeout=600) / count)
    return {"s": each[1] * count, "cost of each ÷ at a tenth": each[1] / each[0]}


SCENARIOS = {
    "signal-same-process": Scenario(partial(_signal_to_step, True)),
    "signal-other-process": Scenario(partial(_signal_to_step, False)),
    "waiting-none": Scenario(partial(_waiting, 0)),
    "waiting-million": Scenario(partial(_waiting, MILLION), "waiting-none"),
    "workflow-steps": Scenario(partial(_growth, _steps, 10_000)),
    "workflow-sleeps": Scenario(partial(_growth, _steps_and_sleeps, 10_000)),
    "workflow-runs": Scenario(partial(_growth, _runs, 10_000)),
    "workflow-runs-at-once": Scenario(partial(_growth, _runs_at_once, 10_000)),
    "workflow-children": Scenario(partial(_growth, _children, 100_000)),
}
