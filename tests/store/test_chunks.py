"""Long work is cut into short transactions, and survives a crash between two of them."""

import asyncio
import os
from collections import Counter

import pytest

import asyncjobs
from asyncjobs.store.sql import CHUNK
from tests.support.queues import advance, counted, is_postgres, running, store_of, total
from tests.support.recovery import claim, ended

MEGABYTE = "x" * 1_000_000
FAMILY = 2 * CHUNK + 10

CANCEL_AND_DIE = """
import asyncio, os, sys, asyncjobs
from tests.support.queues import store_of

async def main():
    async with asyncjobs.JobQueue(sys.argv[1]) as jobs:
        store_of(jobs).on_commit.add(lambda: os._exit(9))
        await jobs.cancel(int(sys.argv[2]))

asyncio.run(main())
"""


def most_in_one_transaction(found):
    """Jobs whose last events have the same time were changed together."""
    return max(Counter(job.history[-1].at for job in found).values())


@pytest.fixture
def fired():
    return []


@pytest.fixture
def batch(jobs, fired):
    """Enqueues a parent with more children than two chunks hold."""

    @jobs.task
    async def child():
        fired.append("a child")

    @jobs.task
    async def parent():
        fired.append(Counter(job.state for job in await asyncjobs.current_job().children()))

    return parent.using(after=[child.call()] * FAMILY, deadline=600).enqueue


@pytest.mark.parametrize(("how", "large"), [("purge", "arguments"), ("prune", "result")])
async def test_large_jobs_are_deleted_a_few_at_a_time(jobs, how, large):
    @jobs.task
    async def work(text=""):
        return MEGABYTE * (large == "result")

    for _ in range(12):
        await work.enqueue_many([{"text": MEGABYTE * (large == "arguments")}] * 2)
        await jobs.run()
    advance(jobs, 2 * 86400)
    deleting = asyncio.create_task(jobs.purge() if how == "purge" else jobs.run(wait=True))
    seen, logs = [24], [0]
    while seen[-1]:
        seen.append(await total(jobs, "done"))
        if not is_postgres(jobs.database):
            logs.append(os.path.getsize(f"{jobs.database}-wal"))
    deleting.cancel()
    await asyncio.wait([deleting])
    assert len(set(seen)) > 3
    assert max(logs) < 22 * len(MEGABYTE)


@pytest.mark.parametrize("large", ["checkpoint", "history"])
async def test_large_jobs_are_cancelled_and_retried_a_few_at_a_time(jobs, large):
    @jobs.task(max_attempts=1)
    async def work():
        if large == "checkpoint":
            await asyncjobs.current_job().save_checkpoint(MEGABYTE[:150_000])
        raise ValueError("\N{SNOWMAN}" * 8000 * (large == "history"))

    await work.enqueue_many([{}] * 50)
    await jobs.run()
    assert await jobs.retry() == 50
    assert most_in_one_transaction(await jobs.list()) < 40
    assert await jobs.cancel(task=work) == 50
    assert most_in_one_transaction(await jobs.list()) < 40


async def test_chunks_shrink_when_they_take_long(jobs, work, monkeypatch):
    monkeypatch.setattr("asyncjobs.store.operations.chunking.CHUNK_SECONDS", 0)
    await work.enqueue_many([{}] * (CHUNK + 500))
    assert await jobs.cancel(task=work) == CHUNK + 500
    assert most_in_one_transaction(await jobs.list(after=CHUNK, limit=500)) < 200


async def test_large_enqueues_that_wait_together_do_not_share_one_transaction(jobs):
    work = jobs.task(name="work")(lambda text: None)
    await jobs.counts()
    stored = await asyncio.gather(*(work.enqueue(f"{n} {MEGABYTE}") for n in range(8)))
    assert [job.arguments["text"][0] for job in await jobs.list()] == list("01234567")
    assert max(Counter(job.enqueued_at for job in stored).values()) == 2


async def test_a_slow_commit_leaves_the_other_writes_to_the_next(jobs, monkeypatch):
    def time_of_commit(tx):
        yield from tx.lock_queue()
        return tx.now

    async def commits_for_three_writes():
        writes = [store_of(jobs).write(time_of_commit) for _ in range(3)]
        return len(set(await asyncio.gather(*writes)))

    for seconds, commits in ((60, 1), (0, 3)):
        monkeypatch.setattr("asyncjobs.store.operations.chunking.CHUNK_SECONDS", seconds)
        assert await commits_for_three_writes() == commits


async def test_a_cancelled_parent_takes_its_children_along_in_chunks(jobs, batch):
    parent = await batch()
    assert await parent.cancel()
    assert await total(jobs, "cancelled") == FAMILY + 1
    assert most_in_one_transaction(await parent.children()) <= CHUNK


async def test_an_overdue_parent_runs_once_all_its_children_are_cancelled(jobs, batch, fired):
    parent = await batch()
    advance(jobs, 601)
    await jobs.run()
    assert fired == [{"cancelled": FAMILY}]
    assert most_in_one_transaction(await parent.children()) < FAMILY / 1.5


@pytest.mark.parametrize("then", ["a runner", "purge"])
async def test_others_finish_a_cancel_whose_process_died(jobs, batch, fired, spawn, then):
    parent = await batch()
    checkout = {"PYTHONPATH": os.path.dirname(asyncjobs.__path__[0])}
    assert (
        await ended(
            spawn("-c", CANCEL_AND_DIE, jobs.database, parent.id, env=checkout, forked=True)
        )
        == 9
    )
    assert 1 < await total(jobs, "cancelled") < FAMILY
    if then == "purge":
        assert await jobs.purge(task="parent") == 1
        assert await jobs.list() == []
    else:
        async with running(jobs):
            await counted(jobs, cancelled=FAMILY + 1)
    assert fired == []


async def test_others_finish_a_deadline_whose_runner_went_away(jobs, batch, fired, work):
    parent = await batch()
    other = await work.using(delay=601, priority=1).enqueue()
    advance(jobs, 602)
    assert [job.id for job in await claim(jobs) + await claim(jobs)] == [other.id]
    assert 0 < await total(jobs, "cancelled") < FAMILY
    async with running(jobs), running(jobs):
        await parent.result()
    assert fired == [{"cancelled": FAMILY}]
    assert {job.error for job in await parent.children()} == {
        f"the deadline of its parent, job {parent.id}, passed"
    }


async def test_a_higher_priority_does_not_wait_behind_other_due_jobs(jobs, work):
    await work.using(delay=60).enqueue_many([{}] * (2 * CHUNK))
    await work.using(delay=9000, priority=200).enqueue()
    urgent = [await work.using(delay=61, priority=each).enqueue() for each in (100, 100, 50)]
    advance(jobs, 62)
    assert [job.id for job in await claim(jobs, count=4)] == [*(job.id for job in urgent), 1]


@pytest.mark.parametrize("checkpoint", ["", MEGABYTE], ids=["many", "large"])
async def test_another_task_does_not_wait_behind_due_jobs(jobs, work, checkpoint):
    @jobs.task(priority=5)
    async def crowd():
        await asyncjobs.current_job().save_checkpoint(checkpoint)
        raise asyncjobs.Snooze(60)

    if checkpoint:
        await crowd.enqueue_many([{}] * 6)
        await jobs.run()
    else:
        await crowd.using(delay=60).enqueue_many([{}] * (2 * CHUNK))
    await jobs.disable(crowd)
    other = await work.using(delay=61).enqueue()
    advance(jobs, 62)
    assert [job.id for job in await claim(jobs)] == [other.id]
