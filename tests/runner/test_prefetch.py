"""Short jobs are claimed a moment before their slots are free."""

import asyncio
import time
from types import SimpleNamespace

import pytest

import asyncjobs
from asyncjobs.runner import prefetch
from tests.support.queues import counted, eventually, running
from tests.support.recovery import claim


@pytest.fixture
def prefetched(monkeypatch):
    """The ids of all jobs that were claimed ahead. However slow the machine is, some are."""
    ids, add = [], prefetch.Prefetch.add

    def noting(self, rows):
        ids.extend(row.id for row in rows)
        add(self, rows)

    monkeypatch.setattr(prefetch.Prefetch, "add", noting)
    monkeypatch.setattr(prefetch.Prefetch, "room", lambda self, ended, _: 10 * (len(ended) > 0))
    return ids


@pytest.fixture
async def jobs(database, prefetched):
    options = {"concurrency": 2, "grace": 0, "reenable": "all"}
    async with asyncjobs.JobQueue(database, **options) as queue:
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


async def test_jobs_that_find_no_slot_go_back_unharmed(jobs, work, started, prefetched):
    await work.enqueue_many([{}] * 2 + [{"hangs": True}] * 20)
    async with running(jobs):
        await eventually(lambda: len(started) == 4)
        await counted(jobs, done=2, running=2, queued=18)
        waiting = await jobs.list(state="queued")
    assert set(prefetched) & {job.id for job in waiting}
    assert {(job.attempt, job.rescues, len(job.history)) for job in waiting} == {(0, 0, 0)}
    assert len(started) == 4


async def test_a_shutdown_hands_prefetched_jobs_back(jobs, work, prefetched, monkeypatch):
    monkeypatch.setattr(prefetch, "LONGEST_WAIT", 1000)
    await work.enqueue_many([{}] * 2 + [{"hangs": True}] * 20)
    async with running(jobs):
        await eventually(lambda: prefetched)
    await counted(jobs, done=2, running=0, queued=20)


async def test_the_job_limit_is_exact_with_prefetching(jobs, work, started, prefetched):
    stored = await work.enqueue_many([{}] * 50)
    assert (await jobs.run(max_jobs=25)).done == 25
    assert prefetched
    assert started == [job.id for job in stored[:25]]


@pytest.mark.parametrize(
    ("options", "text", "reenable"),
    [
        ({"max_attempts": 1}, "", "all"),
        ({"concurrency": 9}, "", "all"),
        ({}, "x" * 2000, "all"),
        ({}, "", "all,-special"),
    ],
    ids=["once only", "limited", "large", "never rescued"],
)
async def test_some_jobs_are_claimed_only_for_a_free_slot(
    database, prefetched, options, text, reenable
):
    jobs = asyncjobs.JobQueue(database, concurrency=2, reenable=reenable)

    async def work(text): ...

    plain, special = jobs.task(name="plain")(work), jobs.task(name="special", **options)(work)
    async with jobs:
        await plain.enqueue_many([{"text": ""}] * 20)
        specials = await special.enqueue_many([{"text": text}] * 20)
        assert (await jobs.run()).done == 40
    assert prefetched
    assert not set(prefetched) & {job.id for job in specials}


async def test_no_job_is_prefetched_past_a_more_urgent_one_that_needs_a_slot(jobs):
    @jobs.task(concurrency=10, in_order_by="key", priority=9)
    async def urgent(key): ...

    @jobs.task
    async def plain(): ...

    # The second is blocked behind the first, and the third is not read.
    first, *_ = [await urgent.enqueue(key) for key in "aab"]
    await plain.enqueue_many([{}] * 30)
    assert [job.id for job in await claim(jobs, count=1, ahead=20, credit=21)] == [first.id]


async def test_prefetching_follows_the_pace_of_the_jobs():
    def room_after_jobs_of(seconds):
        ended = [SimpleNamespace(created=time.monotonic() - seconds)] * 100
        return prefetch.Prefetch(100, print).room(ended, commit_time=0.005)

    assert room_after_jobs_of(10) == 0 < room_after_jobs_of(0.001) <= 1200


async def test_claims_beside_pages_are_small_until_the_pages_are_many():
    claims = prefetch.Prefetch(100, print)

    def largest_after(pages):
        claims.page_seen_at, claims.pages_seen = time.monotonic(), pages
        claims.size_next_claim(commit_time=0.001, owed=0)
        return claims.largest_claim

    assert largest_after(1) < 100 < 150 < largest_after(150)
