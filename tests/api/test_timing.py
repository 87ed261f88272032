"""Debouncing, expiry and idempotency keys."""

import asyncio

import pytest

import asyncjobs
from tests.support.queues import advance, counted, running


@pytest.fixture
def saved():
    return []


@pytest.fixture
def save(jobs, saved):
    @jobs.task(backoff=600)
    async def save(text):
        saved.append(text)
        assert text != "fail" or len(saved) > 1

    return save


async def test_a_debounced_job_runs_after_its_last_enqueue_with_the_last_arguments(
    jobs, save, saved
):
    draft = save.using(unique_key="draft", debounce=50)
    for text in "abc":
        await draft.enqueue(text)
        advance(jobs, 40)
        await jobs.run()
    assert saved == []
    advance(jobs, 11)
    await jobs.run()
    assert saved == ["c"]
    await draft.enqueue("d")
    await draft.using(delay=0).enqueue("now")
    await jobs.run()
    assert saved == ["c", "now"]


@pytest.mark.parametrize(("debounce", "edits"), [(50, 13), ((50, 100), 3)])
async def test_steady_edits_cannot_put_a_debounced_job_off_for_ever(
    jobs, save, saved, debounce, edits
):
    for edit in range(1, edits + 1):
        assert saved == []
        await save.using(unique_key="draft", debounce=debounce).enqueue(edit)
        advance(jobs, 40)
        await jobs.run()
    assert saved == [edits]


async def test_a_job_expires_only_if_it_has_not_begun(jobs, save, saved):
    soon = save.using(expires=60)
    retrying = await soon.enqueue("fail")
    await jobs.run()
    late, due_later = await soon.enqueue("late"), await soon.using(delay=600).enqueue("due later")
    advance(jobs, 630)
    await jobs.run()
    for job in retrying, due_later:
        await job.result(0)
    with pytest.raises(asyncjobs.JobFailed, match="cancelled: expired"):
        await late.result(0)
    await jobs.retry(late)
    await jobs.run()
    assert saved[-1] == "late"


async def test_jobs_expire_although_no_claim_meets_them(jobs, save):
    await jobs.disable(save)
    await save.using(expires=60, group="a").enqueue_many([{"text": ""}] * 3)
    advance(jobs, 61)
    async with running(jobs):
        await counted(jobs, cancelled=3, queued=0)


async def test_an_idempotency_key_gives_the_stored_job_in_any_state(jobs, save, saved, work):
    once = save.using(idempotency_key=7, unique_key="same", after=[work.call()])
    first, *others = await asyncio.gather(*(once.enqueue(text * 2000) for text in "abc"))
    other = await save.using(idempotency_key="8", unique_key="same").enqueue("other")
    assert others == [first, first]
    assert first not in (other, await work.using(idempotency_key=7).enqueue())
    await jobs.run()
    again = await save.using(idempotency_key="7").enqueue("again")
    assert (again, again.state, again.arguments) == (first, "done", {"text": "a" * 2000})
    assert (sorted(saved), len(await first.children())) == (["a" * 2000, "other"], 1)
    await jobs.purge()
    assert await once.enqueue("anew") != first


async def test_racing_processes_store_one_job_for_an_idempotency_key(database):
    async def enqueue_all():
        jobs = asyncjobs.JobQueue(database)
        task = jobs.task(name="task")(lambda: None)
        async with jobs:
            return [(await task.using(idempotency_key=key).enqueue()).id for key in range(20)]

    first, *others = await asyncio.gather(*(enqueue_all() for _ in range(3)))
    assert (others, len(set(first))) == ([first, first], 20)


async def test_different_calls_cannot_share_an_idempotency_key(jobs):
    @jobs.task
    async def mail(to): ...

    once = mail.using(idempotency_key="newsletter")
    with pytest.raises(asyncjobs.InvalidValue, match="stands for one job"):
        await once.enqueue_many({"to": to} for to in "ab")
    assert await jobs.list() == []
    assert await once.enqueue_many([{"to": "a"}] * 2) == 2 * await jobs.list()


async def test_a_merged_job_expires_only_if_both_calls_would(jobs, work):
    merged = []
    for key, both in enumerate([(None, 60), (60, None), (7200, 60), (60, 7200), (60, 60)]):
        for expires in both:
            job = await work.using(unique_key=key, expires=expires).enqueue()
        merged.append(job)
    advance(jobs, 3600)
    await jobs.run()
    assert [(await jobs.get(job.id)).state for job in merged] == [*["done"] * 4, "cancelled"]


async def test_a_run_takes_the_job_behind_one_that_has_expired(jobs):
    task = jobs.task(name="post", in_order_by="account", group_by="n")(lambda account, n: None)
    await jobs.disable(task, group=1)
    await task.using(expires=60).enqueue(7, 1)
    job = await task.enqueue(7, 2)
    await jobs.run()
    advance(jobs, 3600)
    await jobs.run()
    await job.result(0)
