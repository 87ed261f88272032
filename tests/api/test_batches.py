import asyncio
import itertools

import pytest

import asyncjobs
from tests.support.queues import advance, counted, reaches, running


@pytest.fixture
def fired():
    return []


@pytest.fixture
def child(jobs):
    @jobs.task(max_attempts=1)
    async def child(does="succeed"):
        if does == "hang":
            await asyncio.Future()
        assert does != "fail"
        return does

    return child


@pytest.fixture
def parent(jobs, fired):
    @jobs.task
    async def parent():
        fired.append([job.state for job in await asyncjobs.current_job().children()])

    return parent


async def test_a_parent_waits_for_its_last_child_whatever_the_outcomes(jobs, parent, child, fired):
    later = child.using(delay=600)
    calls = [child.call(), child.call("fail"), later.call(), later.call(), later.call()]
    job = await parent.using(after=calls).enqueue()
    await jobs.run()
    waiting = await jobs.get(job.id)
    assert (waiting.state, waiting.progress, fired) == ("delayed", pytest.approx(0.4), [])
    children = await job.children()
    assert children == await jobs.list(parent=job.id)
    await children[2].cancel()
    await jobs.retry(children[3])
    await jobs.run()
    assert fired == []
    await jobs.purge(task=child, state="delayed")
    await jobs.run()
    await jobs.retry(children[1])
    await jobs.run()
    assert fired == [["done", "failed", "cancelled", "done"]]


async def test_a_parent_reads_the_results_of_its_children(jobs, child):
    @jobs.task
    async def collect():
        return [await job.result() for job in await asyncjobs.current_job().children()]

    job = await collect.using(after=(child.call(str(n)) for n in range(3))).enqueue()
    childless = await collect.using(after=[]).enqueue()
    await jobs.run()
    assert (await job.result(), await childless.result()) == (["0", "1", "2"], [])


async def test_a_large_batch_fires_once_with_several_runners(jobs, parent, child, fired):
    many = jobs.task(name="many")(child.__wrapped__)
    async with running(jobs), running(jobs):
        await (await parent.using(after=[many.call()] * 5000).enqueue()).result()
    assert fired == [["done"] * 5000]


async def test_the_deadline_cancels_the_rest(jobs, parent, child, fired):
    calls = [child.call(), child.call("hang"), child.using(delay=9000).call()]
    async with running(jobs):
        job = await parent.using(after=calls, deadline=600).enqueue()
        await counted(jobs, done=1, running=1)
        advance(jobs, 601)
        await job.result()
        await counted(jobs, cancelled=2)
    assert len(fired) == 1
    assert "deadline" in (await job.children())[2].error


async def test_cancelling_a_parent_cancels_its_children(jobs, parent, child, fired):
    async with running(jobs):
        job = await parent.using(after=[child.call("hang"), child.using(delay=60).call()]).enqueue()
        await counted(jobs, running=1)
        assert await job.cancel()
        await counted(jobs, cancelled=3)
    assert fired == []


async def test_a_delayed_batch_is_put_off_as_a_whole(jobs, parent, child, fired):
    await parent.using(after=[child.call()], delay=600, deadline=60).enqueue()
    advance(jobs, 500)
    assert (await jobs.run()).attempts == 0
    advance(jobs, 101)
    await jobs.run()
    assert fired == [["done"]]


async def test_children_are_not_pruned_before_their_parent_has_run(jobs, parent, child, fired):
    calls = [child.call(), child.using(delay=200_000).call()]
    job = await parent.using(after=calls, deadline=300_000).enqueue()
    await child.enqueue()
    await jobs.run()
    advance(jobs, 100_000)
    async with running(jobs):
        await counted(jobs, done=1)
        advance(jobs, 100_001)
        await job.result()
    assert fired == [["done", "done"]]


async def test_what_cannot_be_a_child_is_refused(jobs, parent, child):
    foreign = asyncjobs.JobQueue().task(name="child")(lambda: None)
    nested = child.call()
    for _ in range(19):
        nested = parent.using(after=[nested]).call()
    parent.using(after=[nested])
    for after, cause in (
        ([child], "list of calls"),
        (child.call(), "list of calls"),
        ([foreign.call()], "another queue"),
        ([parent.using(after=[nested]).call()], "at most 20 levels"),
        ([child.using(idempotency_key=7).call()], "give that to the parent"),
    ):
        with pytest.raises(asyncjobs.Error, match=cause):
            parent.using(after=after)
    with pytest.raises(TypeError, match="what"):
        child.call(what=1)


async def test_a_set_runs_its_steps_in_order_and_names_those_that_failed(jobs):
    ran, broken = [], {"index"}

    def step(name):
        async def function():
            ran.append(name)
            await asyncio.sleep(0)
            ran.append(name)
            assert name not in broken

        return jobs.task(name=name, max_attempts=1)(function)

    nightly = jobs.sequence("nightly", map(step, ["index", "skipped", "sitemap"]), every=1000)
    await jobs.disable("skipped")
    advance(jobs, 1001)
    await jobs.run()
    [job] = await jobs.list(task=nightly)
    assert ran == ["index", "index", "sitemap", "sitemap"]
    assert (job.state, job.error) == ("failed", "these steps did not succeed: index")
    broken.clear()
    await jobs.retry(job)
    await jobs.run()
    await reaches(jobs, job, "done")
    assert ran[4:] == ran[:4]


async def test_a_set_takes_only_plain_tasks_without_arguments(jobs, child):
    needs = jobs.task(name="needs")(lambda page: None)
    for steps, cause in (([], "no steps"), ([needs], "page"), (["x"], "a task")):
        with pytest.raises(asyncjobs.Error, match=cause):
            jobs.sequence("outer", steps)


async def test_a_step_may_take_as_long_as_its_own_timeout_allows(jobs):
    go_on = asyncio.Event()

    @jobs.task(timeout=None)
    async def long():
        await go_on.wait()

    job = await jobs.sequence("nightly", [long]).enqueue()
    async with running(jobs):
        await counted(jobs, running=1, delayed=1)
        advance(jobs, 10 * 86400)
        assert (await jobs.get(job.id)).state == "delayed"
        go_on.set()
        await job.result()


async def test_more_than_fit_in_one_transaction_are_refused(jobs, parent, child):
    with pytest.raises(ValueError, match="at most 250,000"):
        parent.using(after=itertools.repeat(child.call()))
    with pytest.raises(ValueError, match="at most 250,000"):
        await child.enqueue_many(itertools.repeat({}))
    assert await jobs.list() == []
