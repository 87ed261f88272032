import asyncio
from dataclasses import dataclass

import pytest

import asyncjobs
from tests.support.queues import advance, counted, on_sqlite, reaches, running


@dataclass
class Label:
    number: int


@pytest.fixture
def broken():
    return set()


@pytest.fixture
def label(jobs, broken, calls):
    @jobs.task(max_attempts=1)
    async def label(number) -> Label:
        calls.append(number)
        assert number not in broken
        return Label(number)

    return label


async def states(job):
    return [child.state for child in await job.children()]


async def test_children_give_typed_results_and_their_parent_wakes_once(jobs, start, label, broken):
    broken.add(2)
    runs = []

    async def flow(job):
        runs.append(await job.run("first", label.call(0)))
        ended = await job.run_all("labels", (label.call(n) for n in (1, 2, 3)))
        assert await job.run_all("none", []) == []
        return [child.state for child in ended], (await ended[2].result()).number

    job = await start(flow)
    await jobs.run()
    assert await job.result(0) == (["done", "failed", "done"], 3)
    assert runs[0] == runs[-1] == Label(0)
    assert (await jobs.get(job.id)).row.claim <= 3


async def test_recursion_needs_only_one_slot(database):
    jobs = asyncjobs.JobQueue(database, concurrency=1)

    @jobs.task(concurrency=1)
    async def fibonacci(n: int) -> int:
        job = asyncjobs.current_job()
        if n < 2:
            return n
        return sum(
            await asyncio.gather(*(job.run(f"{m}", fibonacci.call(m)) for m in (n - 1, n - 2)))
        )

    @jobs.task
    async def descend(level: int) -> int:
        return await asyncjobs.current_job().run("deeper", descend.call(level + 1))

    async with jobs:
        job, endless = await fibonacci.enqueue(6), await descend.enqueue(0)
        await jobs.run()
        assert await job.result(0) == 8
        with pytest.raises(asyncjobs.JobFailed, match="at most 20 levels"):
            await endless.result(0)
        assert (await jobs.counts())["descend"]["failed"] == 21


async def test_a_caught_failure_stays_caught_although_the_child_is_retried(
    jobs, start, label, broken
):
    broken.add(1)

    async def flow(job):
        try:
            return await job.run("label", label.call(1))
        except asyncjobs.JobFailed as error:
            await job.wait_for("go", timeout=None)
            return error.task, error.state

    job = await start(flow)
    await jobs.run()
    broken.clear()
    assert await jobs.retry() == 1
    await job.signal("go")
    await jobs.run()
    assert await job.result(0) == ("label", "failed")


@pytest.mark.parametrize("how", ["run", "run_all", "after"])
async def test_a_retry_queues_the_child_whose_failure_ended_the_job(
    jobs, label, broken, calls, how
):
    broken.add(2)

    @jobs.task(max_attempts=1 if how == "after" else 10)
    async def add_up():
        job = asyncjobs.current_job()
        if how == "run":
            return sum([(await job.run(f"{n}", label.call(n))).number for n in (1, 2)])
        ended = await (job.children() if how == "after" else job.run_all("all", both))
        return sum([(await child.result()).number for child in ended])

    both = [label.call(1), label.call(2)]
    job = await (add_up.using(after=both) if how == "after" else add_up).enqueue()
    await jobs.run()
    assert (await jobs.get(job.id)).state == "failed"
    advance(jobs, 3 * 86400)
    await label.enqueue(0)
    async with running(jobs):
        await counted(jobs, done=2)
        advance(jobs, 3 * 86400)
        await counted(jobs, done=1)
    assert await jobs.purge(state="done") == 0
    broken.clear()
    assert await jobs.retry(job) == 1
    await jobs.run()
    assert (await job.result(0), calls) == (3, [1, 2, 0, 2])


async def test_retrying_all_failed_jobs_runs_a_parent_after_its_children(jobs, label, broken):
    broken.update([1, 2])

    @jobs.task(max_attempts=1, priority=9)
    async def check():
        assert await states(asyncjobs.current_job()) == ["done", "done"]

    job = await check.using(after=[label.call(1), label.call(2)]).enqueue()
    await jobs.run()
    broken.clear()
    assert await jobs.retry(state="failed") == 3
    await jobs.run()
    await job.result(0)


async def test_cancelling_reaches_every_descendant_and_a_retry_resumes_them(
    jobs, start, label, calls
):
    @jobs.task
    async def middle(first):
        later = [label.call(first), label.using(delay=600).call(first + 1)]
        return len(await asyncjobs.current_job().run_all("labels", later))

    @jobs.task
    async def batch():
        return await states(asyncjobs.current_job())

    async def flow(job):
        return await job.run("batch", batch.using(after=[middle.call(0), middle.call(2)]).call())

    job = await start(flow)
    await jobs.run()
    assert await job.cancel()
    await counted(jobs, cancelled=6, done=2, delayed=0)
    assert await jobs.retry(job) == 1
    await jobs.run()
    assert (await job.result(0), sorted(calls)) == (["done", "done"], [0, 1, 2, 3])
    assert await jobs.purge(task="flow") == 1
    assert await jobs.list() == []


async def test_a_retry_just_after_a_cancel_keeps_a_running_child(jobs):
    go_on = asyncio.Event()

    @jobs.task
    async def slow():
        await go_on.wait()

    @jobs.task
    async def batch():
        return await states(asyncjobs.current_job())

    async with running(jobs):
        job = await batch.using(after=[slow.call()]).enqueue()
        await counted(jobs, running=1)
        await jobs.cancel(job)
        await jobs.retry(job)
        go_on.set()
        assert await job.result() == ["done"]


async def test_a_parent_at_its_deadline_sees_no_running_child(jobs):
    let_go = asyncio.Event()

    @jobs.task
    async def child(obeys):
        try:
            await asyncio.Future()
        finally:
            if not obeys:
                await let_go.wait()

    @jobs.task
    async def batch():
        return await states(asyncjobs.current_job())

    async with running(jobs):
        quick, slow = [
            await batch.using(after=[child.call(obeys)], deadline=10).enqueue() for obeys in (1, 0)
        ]
        await counted(jobs, running=2)
        advance(jobs, 11)
        assert await quick.result() == ["cancelled"]
        assert (await jobs.get(slow.id)).state == "delayed"
        advance(jobs, 31)
        assert await slow.result() == ["cancelled"]
        let_go.set()


@on_sqlite
async def test_a_child_on_its_parents_key_is_refused(jobs):
    @jobs.task(in_order_by="account")
    async def settle(account, depth):
        await asyncjobs.current_job().run("again", settle.call(account, depth + 1))

    job = await settle.enqueue(7, 0)
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed, match="each would wait for the other"):
        await job.result(0)


async def test_so_is_one_on_the_key_of_a_job_further_up(jobs):
    @jobs.task(unique=True)
    async def crawl(page):
        await asyncjobs.current_job().run("link", crawl.call({"a": "b", "b": "a"}[page]))

    @jobs.task(in_order_by="account")
    async def post(account): ...

    job = await crawl.enqueue("a")
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed, match="each would wait for the other"):
        await job.result(0)
    with pytest.raises(asyncjobs.InvalidValue, match="each would wait for the other"):
        await post.using(after=[post.using(after=[post.call(1)]).call(2)]).enqueue(1)


def sequence_of(database, names, calls, **options):
    """A release in which `nightly` has these steps, and the first of all waits for a signal."""
    jobs = asyncjobs.JobQueue(database)

    def step(name):
        async def function():
            if name == "a":
                await asyncjobs.current_job().wait_for("go", timeout=None)
            calls.append(name)

        return jobs.task(name=name)(function)

    steps = {name: step(name) for name in "abcd"}
    return jobs, jobs.sequence("nightly", [steps[name] for name in names], **options)


async def let_go(jobs):
    for job in await jobs.list(task="a"):
        await job.signal("go")
    await jobs.run()


async def test_a_sequence_knows_its_steps_by_name_across_a_deploy(database, calls):
    jobs, nightly = sequence_of(database, "abc", calls)
    async with jobs:
        job = await nightly.enqueue()
        await jobs.run()
    jobs, _ = sequence_of(database, "bdc", calls)
    async with jobs:
        await let_go(jobs)
        await reaches(jobs, job, "done")
    assert calls == list("abdc")


async def test_a_cancelled_sequence_resumes_and_a_unique_one_never_overlaps(database, calls):
    jobs, nightly = sequence_of(database, "abb", calls, unique=True)
    outer = jobs.sequence("outer", [nightly])
    async with jobs:
        job = await nightly.enqueue()
        await jobs.run()
        await job.cancel()
        await jobs.retry(job)
        await jobs.run()
        twins = [await nightly.enqueue(), await outer.enqueue()]
        await jobs.run()
        assert len(await jobs.list(task="a")) == 1
        for _ in range(3):
            await let_go(jobs)
        for each in job, *twins:
            await each.result(0)
    assert calls == list("abb" * 3)


@on_sqlite
async def test_a_parent_with_many_steps_stays_awake_for_a_short_child(
    jobs, start, work, monkeypatch
):
    monkeypatch.setattr("asyncjobs.workflow.waiting._LINGER_PER_STEP", 60)

    async def flow(job):
        return [await job.run(f"child-{number}", work.call()) for number in range(20)]

    job = await start(flow, concurrency=1)
    async with running(jobs):
        assert await job.result(5) == ["done"] * 20
    assert (await jobs.get(job.id)).row.claim == 1


async def test_many_gathered_children_do_not_each_wake_their_parent(jobs, monkeypatch):
    monkeypatch.setattr("asyncjobs.core.waits._REST_PER_WAIT", 100)
    went_on, runs = set(), []
    child = jobs.task(name="child")(lambda: None)

    async def branch(number):
        call = child.using(delay=[10, 20, 5000][min(number, 2)]).call()
        await asyncjobs.current_job().run(f"child {number}", call)
        went_on.add(number)

    @jobs.task
    async def parent():
        runs.append(1)
        await asyncio.gather(*map(branch, range(60)))

    job, seen = await parent.enqueue(), []
    # Two children end, its rest of 1,000 s ends, and then all the others do.
    for seconds in 0, 10, 10, 1000, 3980:
        advance(jobs, seconds)
        await jobs.run()
        seen.append((len(runs), len(went_on)))
    assert seen == [(1, 0), (1, 0), (1, 0), (2, 2), (3, 60)]
    await job.result(0)
