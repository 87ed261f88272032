"""Short jobs are claimed a moment before their slots are free."""

import asyncio

import pytest

import asyncjobs
from asyncjobs.runner import reserve
from tests.support import counted, eventually, running, store_of


@pytest.fixture
async def jobs(database, monkeypatch):
    # However slow the machine is, two jobs that end are enough to claim ahead.
    monkeypatch.setattr(reserve.Reserve, "room", lambda self, ended: 10 * (len(ended) > 0))
    async with asyncjobs.JobQueue(database, concurrency=2, grace=0) as queue:
        yield queue


@pytest.fixture
def started():
    return []


@pytest.fixture
def work(jobs, started):
    @jobs.task
    async def work(hangs=False):
        started.append(asyncjobs.current_job().id)
        if hangs:
            await asyncio.Future()

    return work


def in_reserve(jobs):
    riders = store_of(jobs).writer.riders
    return [row.id for rider in riders for _, row in rider.slots.reserve.jobs]


async def test_jobs_that_find_no_slot_go_back_unharmed(jobs, work, started):
    await work.enqueue_many([{}] * 2 + [{"hangs": True}] * 20)
    async with running(jobs):
        await eventually(lambda: len(started) == 4)
        await counted(jobs, done=2, running=2, queued=18)
        waiting = await jobs.list(state="queued")
    assert {(job.attempt, job.rescues, len(job.history)) for job in waiting} == {(0, 0, 0)}
    assert len(started) == 4


async def test_a_shutdown_gives_the_reserve_back(jobs, work, monkeypatch):
    monkeypatch.setattr(reserve, "LONGEST_WAIT", 1000)
    await work.enqueue_many([{}] * 2 + [{"hangs": True}] * 20)
    async with running(jobs):
        await eventually(lambda: in_reserve(jobs))
    await counted(jobs, done=2, running=0, queued=20)


async def test_the_job_limit_is_exact_with_a_reserve(jobs, work, started):
    stored = await work.enqueue_many([{}] * 50)
    assert (await jobs.run(max_jobs=25)).done == 25
    assert started == [job.id for job in stored[:25]]


@pytest.mark.parametrize(
    ("options", "text"),
    [({"max_attempts": 1}, ""), ({"concurrency": 9}, ""), ({}, "x" * 2000)],
    ids=["once only", "limited", "large"],
)
async def test_some_jobs_are_claimed_only_for_a_free_slot(jobs, work, monkeypatch, options, text):
    monkeypatch.setattr(reserve, "LONGEST_WAIT", 1000)

    @jobs.task(**options)
    async def special(text):
        await asyncio.Future()

    await work.enqueue_many([{}] * 4)
    await special.enqueue_many([{"text": text}] * 10)
    async with running(jobs):
        await counted(jobs, done=4, running=2)
        assert in_reserve(jobs) == []


def test_the_reserve_follows_the_pace_of_the_jobs():
    class Ended:
        def __init__(self, seconds_ago):
            self.created = reserve.monotonic() - seconds_ago

    async def rooms():
        jobs = reserve.Reserve(100, print)
        jobs.commit_time = 0.005
        return [jobs.room([Ended(seconds)] * 100) for seconds in (10, 0.001)]

    slow, quick = asyncio.run(rooms())
    assert slow == 0 < quick <= 100 * reserve._MOST_PER_SLOT


async def test_a_task_that_is_never_rescued_is_not_claimed_ahead(database):
    jobs, claimed = asyncjobs.JobQueue(database, concurrency=2, reenable="all,-charge"), []

    @jobs.task
    async def charge():
        claimed.append(len(in_reserve(jobs)))

    async with jobs:
        await charge.enqueue_many([{}] * 200)
        await jobs.run()
    assert claimed == [0] * 200
