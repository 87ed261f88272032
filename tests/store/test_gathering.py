"""Calls that share their statements each get the answer that they would get alone."""

import asyncio
from datetime import timedelta

import pytest

import asyncjobs
from asyncjobs.store.operations import outcomes
from asyncjobs.store.operations.reports import inspection
from asyncjobs.store.sql import Query
from tests.support.queues import store_of
from tests.support.recovery import claim


async def echo(text):
    return text


async def test_each_caller_gets_its_own_job_or_none(jobs):
    texts = [str(number) * number * 5 for number in range(250)]
    stored = await jobs.task(echo).enqueue_many({"text": text} for text in texts)
    ids = [job.id for job in stored]
    cancelled, *others = (asyncio.create_task(jobs.get(each)) for each in [ids[0], *ids, 0, ids[7]])
    await asyncio.sleep(0)
    cancelled.cancel()
    found = await asyncio.gather(*others)
    assert [job and job.arguments["text"] for job in found] == [*texts, None, texts[7]]


async def test_a_caller_does_not_get_the_answer_of_a_read_that_began_before_it(jobs, monkeypatch):
    job, store = await jobs.task(echo).enqueue(""), store_of(jobs)
    has_read, may_answer, read = asyncio.Event(), asyncio.Event(), store.read

    async def late(operation, *args):
        found = await read(operation, *args)
        if operation is inspection.by_id:
            has_read.set()
            await may_answer.wait()
        return found

    monkeypatch.setattr(store, "read", late)
    before = asyncio.create_task(jobs.get(job.id))
    await has_read.wait()
    await jobs.cancel(job)
    after = asyncio.create_task(jobs.get(job.id))
    await asyncio.sleep(0)
    may_answer.set()
    assert [(await before).state, (await after).state] == ["queued", "cancelled"]


async def test_a_read_that_fails_is_tried_once_for_all_its_callers(jobs):
    def away_at_first(tx, ids):
        yield Query("SELECT 1")
        if 0 in ids:
            raise asyncjobs.StoreError("away")
        return dict.fromkeys(ids, "back")

    store = store_of(jobs)
    for call in [store.gather_read(away_at_first, number) for number in range(250)]:
        with pytest.raises(asyncjobs.StoreError, match="away"):
            await call
    assert await store.gather_read(away_at_first, 1) == "back"


async def test_an_id_is_read_once_however_many_ask_for_it(sqlite_file):
    reads = []

    def note(tx, ids):
        yield Query("SELECT 1")
        reads.append(ids)
        return dict.fromkeys(ids)

    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        await asyncio.gather(*(store_of(jobs).gather_read(note, 7) for _ in range(1000)))
    assert reads == [[7]]


async def test_a_bad_part_fails_only_its_own_caller(jobs):
    def inverses(tx, numbers):
        yield Query("SELECT 1")
        return [1 / number for number in numbers]

    calls = [store_of(jobs).gather(inverses, number, 0) for number in (1, 0, 2)]
    first, error, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.5)


async def test_a_checkpoint_is_saved_if_its_claim_holds_and_the_last_one_stays(jobs):
    await jobs.task(echo).enqueue_many([{"text": ""}] * 2)
    kept, lost = await claim(jobs)
    saves = [
        kept._replace(checkpoint='"first"'),
        lost._replace(checkpoint='"lost"', claim=lost.claim - 1),
        kept._replace(checkpoint='"last"'),
        kept._replace(checkpoint='"of another runner"', runner=2),
    ]
    saved = await asyncio.gather(*(store_of(jobs).gather(outcomes.save, job, 0) for job in saves))
    assert saved == [True, False, True, False]
    assert [job.row.checkpoint for job in await jobs.list()] == ['"last"', None]


async def test_schedules_that_are_made_at_once_replace_each_other_in_order(jobs):
    task = jobs.task(echo)
    old = await task.schedule("old", {"text": "before"}, every=60)
    calls = [("new", "a", 60), ("old", "b", 60), ("new", "c", 90), ("other", "d", 30)]
    made = await asyncio.gather(
        *(task.schedule(key, {"text": text}, every=every) for key, text, every in calls)
    )
    assert [(each.key, each.arguments["text"], each.every.seconds) for each in made] == calls
    assert made[1].next_run == old.next_run
    assert made[2].next_run - made[0].next_run == timedelta(seconds=30)
    assert await jobs.schedules() == [made[2], made[1], made[3]]


async def test_a_schedule_does_not_overtake_its_removal(jobs):
    task = jobs.task(echo)

    def schedule(key):
        return task.schedule(key, {"text": ""}, every=60)

    await asyncio.gather(schedule("other"), task.unschedule("key"), schedule("key"))
    assert [each.key for each in await jobs.schedules()] == ["key", "other"]


async def test_closing_answers_the_reads_that_have_begun(database):
    async with asyncjobs.JobQueue(database) as jobs:
        job = await jobs.task(echo).enqueue("")
        reads = [store_of(jobs).gather_read(inspection.by_id, at) for at in range(2000)]
    assert {row.id for row in await asyncio.gather(*reads) if row} == {job.id}


async def test_workflows_share_the_reads_of_their_children_and_ancestors(jobs, monkeypatch):
    store, reads, child = store_of(jobs), [], jobs.task(echo)

    @jobs.task
    async def inner(text):
        calls = [child.call(text), child.call(text * 2)]
        return [await job.result() for job in await asyncjobs.current_job().run_all("both", calls)]

    @jobs.task
    async def outer(text):
        return await asyncjobs.current_job().run("inner", inner.call(text))

    texts = [str(number) for number in range(100)]
    stored = await outer.enqueue_many({"text": text} for text in texts)
    read = store._read
    monkeypatch.setattr(store, "_read", lambda work: reads.append(work) or read(work))
    await jobs.run()
    assert len(reads) < 2 * len(texts)
    assert [await job.result(0) for job in stored] == [[text, text * 2] for text in texts]
