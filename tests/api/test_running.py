import asyncio

import pytest

import asyncjobs
from asyncjobs.store.operations.maintenance import bulk
from tests.support.queues import advance, counted, eventually, reaches, running, total


@pytest.mark.parametrize("concurrency", [1, 7])
async def test_higher_priority_first_then_oldest_across_tasks(database, concurrency, monkeypatch):
    # Of the jobs that have a slot, those of a task that seems cheap would start first.
    monkeypatch.setattr("asyncjobs.runner.pacing.pacer.NEGLIGIBLE", float("inf"))
    jobs, order = asyncjobs.JobQueue(database, concurrency=concurrency), []

    async def note(n):
        order.append(n)

    tasks = [jobs.task(name=f"task{n}")(note) for n in range(3)]
    priorities = [n * 7 % 4 - 1 for n in range(40)]
    async with jobs:
        for n, priority in enumerate(priorities):
            await tasks[n % 3].using(priority=priority).enqueue(n)
        await jobs.run()
    assert order == sorted(range(40), key=lambda n: -priorities[n])


async def test_no_more_than_concurrency_jobs_are_claimed(database):
    jobs, started, go_on = asyncjobs.JobQueue(database, concurrency=3), [], asyncio.Event()

    @jobs.task
    async def work():
        started.append(True)
        await go_on.wait()

    async with jobs, running(jobs):
        await work.enqueue_many([{}] * 10)
        await eventually(lambda: len(started) == 3)
        await work.enqueue()
        assert (await total(jobs, "running"), len(started)) == (3, 3)
        go_on.set()
        await counted(jobs, done=11)


async def test_run_goes_on_with_what_its_jobs_enqueue(jobs):
    @jobs.task
    async def countdown(n):
        if n:
            await countdown.enqueue(n - 1)

    await countdown.enqueue(20)
    report = await jobs.run()
    assert (report.done, report.reached) == (21, "none-ready")


async def test_run_stops_at_its_job_limit(jobs):
    @jobs.task
    async def work(): ...

    await work.enqueue_many([{}] * 300)
    report = await jobs.run(max_jobs=130, wait=True)
    assert (report.done, report.reached) == (130, "job-limit")
    await counted(jobs, queued=170, running=0)


async def test_at_its_time_limit_run_lets_running_jobs_finish(database):
    jobs = asyncjobs.JobQueue(database, concurrency=1, grace=0)

    @jobs.task
    async def work():
        await asyncio.sleep(limit + 0.1)

    async with jobs:
        await work.enqueue_many([{}] * 2)
        # On a busy machine, a short limit may pass before the first claim.
        for limit in (0.2, 2, 20):
            if (report := await jobs.run(max_time=limit)).attempts:
                break
        assert (report.done, report.reached) == (1, "time-limit")
        await counted(jobs, queued=1)


async def test_a_manual_task_runs_only_when_named(jobs):
    @jobs.task(manual=True)
    async def heavy(): ...

    @jobs.task
    async def light(): ...

    job = await heavy.enqueue()
    assert (await jobs.run()).attempts == 0
    await light.enqueue()
    await jobs.run(tasks=["heavy"])
    assert await jobs.list(state="done") == [job]


async def test_a_disabled_task_keeps_its_jobs_until_enabled(jobs):
    @jobs.task
    async def paused(): ...

    @jobs.task
    async def other(): ...

    assert (await jobs.disable(paused), await jobs.disable("paused")) == (True, False)
    job = await paused.using(priority=9).enqueue()
    async with running(jobs):
        await (await other.enqueue()).result()
        assert [task.status for task in await jobs.tasks()] == ["DISABLED", "ENABLED"]
        assert (await jobs.get(job.id)).state == "queued"
        assert await jobs.enable(1)
        await job.result()


async def test_a_waiting_runner_hears_of_jobs_from_elsewhere_and_of_due_ones(database):
    web, worker = asyncjobs.JobQueue(database), asyncjobs.JobQueue(database)
    work = web.task(name="work")(lambda: "here")
    worker.task(name="work")(lambda: "there")
    async with web, running(worker):
        assert await (await work.enqueue()).result() == "there"
        assert await (await work.using(delay=0.2).enqueue()).result() == "there"


async def test_done_jobs_are_pruned_and_failed_ones_stay(jobs):
    @jobs.task(max_attempts=1)
    async def work(fails=False, text=""):
        assert not fails

    pruned = await work.enqueue_many([{"text": "x" * 2000}] + [{}] * (2 * bulk.CHUNK))
    await work.enqueue(fails=True)
    await jobs.run()
    await (await work.enqueue()).cancel()
    advance(jobs, 86000)
    young = await work.enqueue()
    await jobs.run()
    await counted(jobs, done=len(pruned) + 1, failed=1, cancelled=1)
    advance(jobs, 401)
    async with running(jobs):
        await counted(jobs, done=1, failed=1, cancelled=0)
    assert await jobs.list(state="done") == [young]
    with pytest.raises(asyncjobs.JobNotFound):
        await pruned[0].result()


async def test_many_can_wait_for_results_and_a_timeout_leaves_the_job_alone(jobs):
    @jobs.task
    async def square(n):
        return n * n

    stored = await square.enqueue_many({"n": n} for n in range(200))
    for timeout in (0, 0.01):
        with pytest.raises(TimeoutError, match="has not ended"):
            await stored[0].result(timeout=timeout)
    waiting = asyncio.gather(*(job.result() for job in stored * 2))
    await jobs.run()
    assert await waiting == [n * n for n in range(200)] * 2
    assert await stored[3].result(timeout=0) == 9


async def test_a_job_may_not_wait_for_another(jobs):
    @jobs.task(manual=True)
    async def inner(): ...

    @jobs.task(max_attempts=1)
    async def outer():
        await (await inner.enqueue()).result()

    job = await outer.enqueue()
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed, match=r"job\.run"):
        await job.result()


async def test_cancel_stops_waiting_and_running_jobs_from_anywhere(database):
    jobs, stopped = asyncjobs.JobQueue(database), []

    @jobs.task
    async def endless():
        try:
            await asyncio.Future()
        finally:
            stopped.append(True)

    async with jobs, asyncjobs.JobQueue.existing(database) as operator:
        waiting = await endless.enqueue()
        assert (await waiting.cancel(), await waiting.cancel()) == (True, False)
        async with running(jobs):
            job = await reaches(operator, await endless.enqueue(), "running")
            assert await job.cancel()
            with pytest.raises(asyncjobs.JobFailed, match="cancelled"):
                await job.result()
            assert stopped == [True]


async def test_retry_keeps_the_id_and_gives_fresh_attempts(jobs):
    mended = False

    @jobs.task(max_attempts=2, backoff=0)
    async def work():
        assert mended

    failed = await work.enqueue_many([{}] * 3)
    later = await work.using(delay=3600).enqueue()
    await jobs.run()
    mended = True
    assert await jobs.retry([failed[0], later.id]) == 2
    assert await jobs.retry(task=work) == 2
    await counted(jobs, queued=4, failed=0)
    await jobs.run()
    assert [(job.id, job.attempt) for job in await jobs.list(state="done")] == [
        (job.id, 1) for job in (*failed, later)
    ]


async def test_purge_spares_delayed_and_running_jobs_unless_named(jobs):
    @jobs.task(concurrency=1)
    async def endless():
        await asyncio.Future()

    async with running(jobs):
        await reaches(jobs, await endless.enqueue(), "running")
        queued = await endless.enqueue_many([{}] * (bulk.CHUNK + 1))
        last = await endless.using(delay=60).enqueue()
        waiter = asyncio.create_task(queued[0].result())
        assert await jobs.purge(dry_run=True) == await jobs.purge(task=endless) == len(queued)
        await counted(jobs, queued=0, delayed=1, running=1)
        with pytest.raises(asyncjobs.JobNotFound):
            await waiter
        assert await jobs.purge(state="delayed, running") == 2
        assert (await endless.using(delay=60).enqueue()).id > last.id
    with pytest.raises(ValueError, match="everything"):
        await jobs.cancel()


async def test_a_task_that_outlives_its_job_may_await_a_result(jobs):
    later, over = [], asyncio.Event()
    other = jobs.task(name="other")(lambda: 7)

    async def background():
        await over.wait()
        return await (await other.enqueue()).result()

    @jobs.task
    async def starter():
        later.append(asyncio.create_task(background()))

    async with running(jobs):
        await (await starter.enqueue()).result()
        over.set()
        assert await later[0] == 7
