"""Pacing is shown by counting jobs between events, never by timing them."""

import asyncio
import gc
import time

import anyio
import pytest

import asyncjobs
from asyncjobs.runner import pacing
from tests.hosts import site
from tests.support import counted, eventually, running, store_of


def compute(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


@pytest.fixture
async def jobs(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file, grace=0) as queue:
        yield queue


@pytest.mark.parametrize("computes", ["at its start", "after a wait"])
async def test_a_pass_of_the_loop_never_waits_for_a_whole_batch(jobs, computes):
    together, arrived, steps, most_in_a_pass = asyncio.Event(), 0, 0, 0

    @jobs.task
    async def work():
        nonlocal arrived, steps
        arrived += 1
        if computes == "after a wait":
            if arrived == 100:
                together.set()
            await together.wait()
        compute(pacing.SLICE)
        steps += 1

    await work.enqueue_many([{}] * 100)
    async with running(jobs):
        while (before := steps) < 100:
            await asyncio.sleep(0)
            most_in_a_pass = max(most_in_a_pass, steps - before)
    assert most_in_a_pass < 50


async def test_a_loop_that_never_falls_quiet_still_runs_the_backlog(jobs):
    @jobs.task
    async def work():
        compute(pacing.SLICE)

    async def saturate():
        while True:
            compute(pacing.SLICE)
            await asyncio.sleep(0)

    await work.enqueue_many([{}] * 50)
    traffic = asyncio.create_task(saturate())
    assert (await jobs.run()).done == 50
    traffic.cancel()


@pytest.mark.parametrize("max_attempts", [1, 10])
async def test_under_saturating_traffic_jobs_keep_up_with_their_pages(jobs, max_attempts):
    ran = 0

    @jobs.task(max_attempts=max_attempts)
    async def work():
        nonlocal ran
        compute(3 * pacing.SLICE)
        ran += 1

    async with site("aiohttp", jobs, work.enqueue) as wiki:
        await asyncio.gather(*(wiki.pages(12) for _ in range(25)))
        assert ran > 200


async def test_a_waiting_page_does_not_hold_jobs_back(adapter, jobs):
    @jobs.task
    async def work():
        compute(pacing.SLICE)

    async with site(adapter, jobs, lambda: counted(jobs, done=20)) as wiki:
        long_poll = asyncio.create_task(wiki.pages(1))
        await work.enqueue_many([{}] * 20)
        assert await long_poll == [200]


async def test_a_job_in_line_can_time_out_and_be_cancelled_like_any_task(jobs):
    caught = []

    @jobs.task
    async def work():
        try:
            async with asyncio.timeout(0.01):
                while True:
                    compute(pacing.SLICE)
                    await asyncio.sleep(0)
        except TimeoutError:
            caught.append(True)

    await work.enqueue_many([{}] * 20)
    async with running(jobs):
        await eventually(lambda: len(caught) == 20)
        await counted(jobs, done=20)


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
async def test_a_deadline_that_passes_in_line_discards_nothing_that_came_in_time(jobs, library):
    @jobs.task
    async def receive():
        loop = asyncio.get_running_loop()
        arrived = loop.create_future()
        with anyio.CancelScope() as scope:
            async with asyncio.timeout(None) as timeout:
                expire = scope.cancel if library == "anyio" else lambda: timeout.reschedule(0)
                arrived.add_done_callback(lambda _: loop.call_soon(expire))
                loop.call_soon(arrived.set_result, "the item")
                compute(2 * pacing.SLICE)
                item = await arrived
        await asyncio.sleep(0)
        return item

    job = await receive.enqueue()
    await jobs.run()
    assert await job.result(timeout=0) == "the item"


async def test_a_shutdown_reaches_jobs_that_wait_in_line_inside_wait_for(jobs):
    started = []

    @jobs.task
    async def poll():
        started.append(True)
        while True:
            await asyncio.wait_for(asyncio.sleep(0), 60)
            compute(pacing.SLICE)

    await poll.enqueue_many([{}] * 20)
    async with running(jobs):
        await eventually(lambda: len(started) == 20)
    await counted(jobs, queued=20)


async def test_a_started_job_does_not_wait_for_a_whole_batch_at_each_step(jobs):
    others = 0

    @jobs.task
    async def busy():
        nonlocal others
        compute(pacing.SLICE)
        others += 1

    @jobs.task(priority=1)
    async def stepwise():
        for _ in range(5):
            await asyncio.sleep(0)
        return others

    await busy.enqueue_many([{}] * 200)
    job = await stepwise.enqueue()
    await jobs.run()
    assert await job.result() < 50


async def test_a_garbage_collection_is_not_blamed_on_the_job_that_it_interrupts(jobs):
    class SlowToCollect:
        def __del__(self):
            compute(1.2 * pacing.BLOCKING)

    @jobs.task
    async def interrupted():
        cycle = SlowToCollect()
        cycle.itself = cycle
        del cycle
        gc.collect()

    @jobs.task
    async def blocking():
        compute(1.2 * pacing.BLOCKING)

    async with running(jobs):
        for task in (interrupted, blocking):
            await (await task.enqueue()).result()
        [dispatcher] = store_of(jobs).writer.riders
        assert list(dispatcher.slots.blockers.lately()) == ["blocking"]
