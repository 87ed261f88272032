"""Pacing is shown by counting jobs between events, never by timing them."""

import asyncio
import gc
import statistics
import time
from functools import partial

import aiohttp.helpers
import anyio
import pytest

import asyncjobs
from asyncjobs.core.model import Ending
from asyncjobs.runner.pacing import pacer
from asyncjobs.runtime.current import current_attempt
from tests.support.hosts import site
from tests.support.queues import counted, eventually, running
from tests.support.recovery import outcomes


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
        compute(pacer.SLICE)
        steps += 1

    await work.enqueue_many([{}] * 100)
    async with running(jobs):
        while (before := steps) < 100:
            await asyncio.sleep(0)
            most_in_a_pass = max(most_in_a_pass, steps - before)
    assert most_in_a_pass < 50


@pytest.fixture
async def saturated():
    """A loop that never falls quiet."""

    async def saturate():
        while True:
            compute(5 * pacer.SLICE)
            await asyncio.sleep(0)

    traffic = asyncio.create_task(saturate())
    yield
    traffic.cancel()


async def test_a_loop_that_never_falls_quiet_still_runs_the_backlog(jobs, saturated):
    @jobs.task
    async def work():
        compute(pacer.SLICE)

    await work.enqueue_many([{}] * 50)
    assert (await jobs.run()).done == 50


@pytest.mark.parametrize("max_attempts", [1, 10])
async def test_under_saturating_traffic_jobs_keep_up_with_their_pages(
    jobs, monkeypatch, max_attempts
):
    # Paced jobs would now wait for ever, so any that runs was started for its page.
    monkeypatch.setattr(pacer.Pacer, "_next_slice", lambda self, others: 0)
    monkeypatch.setattr(
        pacer.Pacer, "is_saturated", property(lambda _: True, lambda *_: None), False
    )

    @jobs.task(max_attempts=max_attempts)
    async def work():
        await asyncio.sleep(0)
        compute(3 * pacer.SLICE)

    async with site("aiohttp", jobs, work.enqueue) as wiki:
        await asyncio.gather(*(wiki.pages(4) for _ in range(10)))
        await counted(jobs, done=40)


@pytest.mark.parametrize("max_attempts", [1, 10])
async def test_a_saturated_loop_starts_no_more_jobs_than_it_can_serve(
    jobs, saturated, max_attempts
):
    unfinished, most_unfinished = 0, 0

    @jobs.task(max_attempts=max_attempts)
    async def work():
        nonlocal unfinished, most_unfinished
        unfinished += 1
        most_unfinished = max(most_unfinished, unfinished)
        for _ in range(5):
            await asyncio.sleep(0)
            compute(2 * pacer.SLICE)
        unfinished -= 1

    await work.enqueue_many([{}] * 24)
    assert (await jobs.run()).done == 24
    assert most_unfinished < 16


async def test_on_a_saturated_loop_small_steps_wait_no_longer_than_a_plain_task_would(
    jobs, saturated
):
    """So a deadline of the job's own, around many short calls, does not run out."""
    passes, waits = 0, []

    async def count_passes():
        nonlocal passes
        while True:
            await asyncio.sleep(0)
            passes += 1

    @jobs.task
    async def calls():
        before = passes
        for _ in range(20):
            await asyncio.sleep(0)
            compute(pacer.SLICE / 10)
        waits.append(passes - before)

    await calls.enqueue_many([{}] * 100)
    counting = asyncio.create_task(count_passes())
    await jobs.run()
    counting.cancel()
    assert statistics.median(waits) < 2 * 20


async def test_jobs_that_cannot_start_soon_are_left_to_other_runners(jobs, executors):
    claimed = []

    @jobs.task
    async def work():
        await asyncio.sleep(0)
        compute(20 * pacer.SLICE)
        claimed.append(len(executors[0].slots.attempts))

    await work.enqueue()
    async with running(jobs):
        await counted(jobs, done=1)
        await work.enqueue_many([{}] * 40)
        await counted(jobs, done=41)
    assert max(claimed) < 20


async def test_a_started_job_goes_before_a_backlog_that_has_not_started(jobs):
    """So a lock that it holds over a few awaits is soon free again."""
    started, started_meanwhile = 0, []

    @jobs.task
    async def busy():
        nonlocal started
        started += 1
        for _ in range(5):
            await asyncio.sleep(0)
            compute(2 * pacer.SLICE)

    @jobs.task(priority=1)
    async def holding():
        before = started
        for _ in range(3):
            await asyncio.sleep(0)
        started_meanwhile.append(started - before)

    await busy.enqueue_many([{}] * 100)
    await holding.enqueue()
    async with running(jobs):
        await eventually(lambda: started_meanwhile)
    assert started_meanwhile[0] < 25


async def test_jobs_that_compute_for_ever_do_not_keep_others_from_starting(jobs):
    @jobs.task
    async def endless():
        while True:
            await asyncio.sleep(0)
            compute(2 * pacer.SLICE)

    @jobs.task
    async def other():
        await asyncio.sleep(0)
        compute(pacer.SLICE)

    await endless.enqueue_many([{}] * 5)
    async with running(jobs):
        await counted(jobs, running=5)
        await other.enqueue_many([{}] * 10)
        await counted(jobs, done=10)


async def test_waiting_for_its_turn_does_not_use_up_a_timeout(jobs, monkeypatch):
    async def others_have_the_loop(self, longest):
        await asyncio.sleep(2.5)

    @jobs.task(timeout=2, max_attempts=1)
    async def work():
        compute(2 * pacer.SLICE)
        monkeypatch.setattr(pacer.Pacer, "_give_way", others_have_the_loop)
        await asyncio.sleep(0)
        monkeypatch.undo()
        await asyncio.sleep(0.01)

    await work.enqueue()
    assert (await jobs.run()).done == 1


async def test_a_waiting_page_does_not_hold_jobs_back(adapter, jobs):
    @jobs.task
    async def work():
        compute(pacer.SLICE)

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
                    compute(pacer.SLICE)
                    await asyncio.sleep(0)
        except TimeoutError:
            caught.append(True)

    await work.enqueue_many([{}] * 20)
    async with running(jobs):
        await eventually(lambda: len(caught) == 20)
        await counted(jobs, done=20)


async def finish_and_then(interrupt):
    """Gives an item, and has `interrupt` called while the job waits in line to go on with it."""
    loop = asyncio.get_running_loop()
    arrived = loop.create_future()
    arrived.add_done_callback(lambda _: loop.call_soon(interrupt))
    loop.call_soon(arrived.set_result, "the item")
    compute(2 * pacer.SLICE)
    return await arrived


@pytest.mark.parametrize("by", ["anyio", "the runner"])
async def test_a_cancellation_in_line_discards_nothing_that_came_in_time(jobs, by):
    @jobs.task
    async def receive():
        stop = partial(current_attempt.get().stop, Ending.INTERRUPTED)
        with anyio.CancelScope() as scope:
            return await finish_and_then(scope.cancel if by == "anyio" else stop)

    job = await receive.enqueue()
    await jobs.run()
    assert outcomes(await jobs.get(job.id)) == ["done"]
    assert await job.result(timeout=0) == "the item"


async def test_a_timeout_of_aiohttp_that_passes_in_line_cancels_nothing_later(jobs):
    @jobs.task(max_attempts=1)
    async def download():
        timer = aiohttp.helpers.TimerContext(asyncio.get_running_loop())
        with pytest.raises(TimeoutError), timer:
            await finish_and_then(timer.timeout)
        await asyncio.sleep(0)

    await download.enqueue()
    assert (await jobs.run()).done == 1


async def test_two_timeouts_that_pass_in_line_both_take_effect(jobs):
    @jobs.task(max_attempts=1)
    async def poll():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as outer:
                async with asyncio.timeout(None) as inner:
                    await finish_and_then(lambda: (inner.reschedule(0), outer.reschedule(0)))
                await asyncio.sleep(0)

    await poll.enqueue()
    assert (await jobs.run()).done == 1


async def test_a_cancellation_reaches_a_job_that_waits_in_line_inside_wait_for(jobs, executors):
    tasks = []

    @jobs.task
    async def poll():
        tasks.append(asyncio.current_task())
        try:
            for _ in range(20):
                compute(50 * pacer.SLICE)
                await asyncio.wait_for(asyncio.sleep(0), 60)
        except asyncio.CancelledError:
            return "cancelled"
        return "swallowed"

    job = await poll.enqueue()
    async with running(jobs), asyncio.timeout(30):
        # At any other moment, Python 3.11's `wait_for` may itself swallow the cancellation.
        while not (executors and executors[0].pacer._resuming):
            await asyncio.sleep(0)
        tasks[0].cancel()
        assert await job.result() == "cancelled"


async def test_a_started_job_does_not_wait_for_a_whole_batch_at_each_step(jobs):
    others = 0

    @jobs.task
    async def busy():
        nonlocal others
        compute(pacer.SLICE)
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


async def test_a_garbage_collection_is_not_blamed_on_the_job_that_it_interrupts(jobs, executors):
    class SlowToCollect:
        def __del__(self):
            compute(1.2 * pacer.BLOCKING)

    @jobs.task
    async def interrupted():
        cycle = SlowToCollect()
        cycle.itself = cycle
        del cycle
        gc.collect()

    @jobs.task
    async def blocking():
        compute(1.2 * pacer.BLOCKING)

    async with running(jobs):
        for task in (interrupted, blocking):
            await (await task.enqueue()).result()
        assert list(executors[0].blockers.lately()) == ["blocking"]
