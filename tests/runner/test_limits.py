import asyncio
import time
from itertools import accumulate

import pytest

import asyncjobs
from asyncjobs.store.sql import Query
from tests.support.queues import advance, counted, joined, running, store_of, total

RACER = """
import asyncio, os, sys, time, asyncjobs

jobs = asyncjobs.JobQueue(sys.argv[1])
ledger = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

@jobs.task(concurrency=3)
async def narrow():
    os.write(ledger, b"1\\n")
    await asyncio.sleep(0.005)
    os.write(ledger, b"-1\\n")

@jobs.task(rate_limit=(10, 0.2))
async def throttled(): ...

asyncio.run(jobs.run(wait=True))
"""


async def test_limits_hold_with_four_processes_racing(jobs, database, spawn, tmp_path):
    narrow = jobs.task(name="narrow", concurrency=3)(lambda: None)
    throttled = jobs.task(name="throttled", rate_limit=(10, 0.2))(lambda: None)
    await jobs.counts()
    for _ in range(4):
        spawn("-c", RACER, database, forked=True)
    await joined(jobs, 4)
    await narrow.enqueue_many([{}] * 150)
    await throttled.enqueue_many([{}] * 60)
    await counted(jobs, done=210)
    assert max(accumulate(map(int, (tmp_path / "ledger").read_text().split()))) == 3
    starts = sorted(job.history[0].started_at for job in await jobs.list(task=throttled))
    windows = [late - early for early, late in zip(starts, starts[10:], strict=False)]
    assert min(windows).total_seconds() >= 0.2
    assert {job.attempt for job in await jobs.list(limit=300)} == {1}


async def test_waiting_for_a_limit_takes_no_slot_from_other_tasks(database):
    jobs = asyncjobs.JobQueue(database, concurrency=2, grace=0)

    @jobs.task(concurrency=1, priority=1)
    async def narrow():
        await asyncio.Future()

    @jobs.task
    async def other(): ...

    async with jobs, running(jobs):
        await narrow.enqueue_many([{}] * 50)
        await other.enqueue_many([{}] * 20)
        await counted(jobs, done=20, running=1, queued=49)


async def test_the_rate_is_a_sliding_window_that_a_run_may_ignore(jobs):
    @jobs.task(rate_limit=(3, 100))
    async def call(): ...

    await call.enqueue_many([{}] * 20)
    assert (await jobs.run(max_jobs=2)).done == 2
    for seconds, allowed in ((60, 1), (30, 0), (11, 2), (60, 1)):
        advance(jobs, seconds)
        assert (await jobs.run()).done == allowed
    assert (await jobs.run(throttle=False)).done == 14


def release(database, rate_limit):
    jobs = asyncjobs.JobQueue(database)
    jobs.task(name="call", rate_limit=rate_limit)(lambda: None)
    return jobs


async def test_each_release_counts_all_starts_in_its_own_window(database):
    async with release(database, (20, 600)) as slow, release(database, (5, 10)) as fast:

        async def started_after(seconds, jobs):
            advance(slow, seconds)
            advance(fast, seconds)
            return (await jobs.run()).done

        for _ in range(60):
            await fast.enqueue("call")
        assert [await started_after(11, fast) for _ in range(3)] == [5, 5, 5]
        assert await started_after(11, slow) == 5
        assert await started_after(0, fast) == 0
        assert await started_after(11, fast) == 5
        assert await started_after(11, slow) == 0
        assert await started_after(600, slow) == 20


@pytest.mark.parametrize("earlier_limit", [(2, 10**8), (10**8, 20)])
async def test_starts_that_no_limit_counts_are_forgotten(database, earlier_limit):
    def stored_starts(tx):
        return len((yield Query("SELECT at FROM asyncjobs_starts")))

    async with release(database, earlier_limit), release(database, (1, 10)) as jobs:
        for _ in range(8):
            await jobs.enqueue("call")
            advance(jobs, 11)
            assert (await jobs.run()).done == 1
        assert 2 <= await store_of(jobs).read(stored_starts) <= 3


async def test_a_clock_set_back_closes_the_window_no_longer_than_its_length(jobs):
    @jobs.task(rate_limit=(1, 10))
    async def call(): ...

    await call.enqueue_many([{}] * 2)
    await jobs.run()
    advance(jobs, -3600)
    assert (await jobs.run()).done == 0
    advance(jobs, 11)
    assert (await jobs.run()).done == 1


async def test_jobs_that_must_not_run_twice_are_claimed_only_as_they_can_start(jobs, executors):
    claimed_ahead = []

    @jobs.task(max_attempts=1)
    async def once():
        time.sleep(0.005)
        claimed_ahead.append(len(executors[0].slots.attempts))

    await once.enqueue_many([{}] * 10)
    await jobs.run()
    assert await total(jobs, "done") == 10
    assert max(claimed_ahead) <= 2
