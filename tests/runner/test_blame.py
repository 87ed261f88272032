"""A job that kills its process fails, and no other job does. These use real processes."""

import pytest

from tests.support import victim
from tests.support.queues import counted, eventually, is_postgres, runners_of, running, total
from tests.support.recovery import killed, outcomes, start_victim


@pytest.fixture
def tasks(jobs, tmp_path):
    return victim.Tasks(jobs, tmp_path)


async def started(tasks, name, times):
    await eventually(lambda: tasks.events(name).count("started") >= times)


@pytest.mark.slow
async def test_jobs_that_kill_their_process_fail_and_long_jobs_beside_them_do_not(
    jobs, tasks, spawn
):
    latencies = [0.1] if is_postgres(jobs.database) else [0, 0.3]
    neighbours = await tasks.wait.enqueue_many([{"name": "long"}] * 10)
    poisons = await tasks.poison.enqueue_many({"seconds": each} for each in latencies)

    async def all_failed():
        return await total(jobs, "failed") == len(poisons)

    while not await all_failed():
        process = start_victim(spawn, jobs.database)

        async def died_or_all_failed(process=process):
            return process.poll() is not None or await all_failed()

        await eventually(died_or_all_failed)
        if process.poll() is not None:
            await killed(process, jobs)
    for poison in poisons:
        poison = await jobs.get(poison.id)
        assert poison.state == "failed"
        assert "it kills its process" in poison.error
        assert 4 <= poison.rescues <= 20
    # They all run at once again, without any of them having to end first.
    await counted(jobs, running=len(neighbours))
    tasks.release("long")
    await counted(jobs, done=len(neighbours), failed=len(poisons))


@pytest.mark.slow
async def test_after_two_crashes_short_jobs_do_not_wait_for_a_long_one(jobs, tasks, spawn):
    await tasks.wait.enqueue("long")
    await tasks.wait.enqueue_many([{"name": "short"}] * 99)
    for crash in (1, 2):
        process = start_victim(spawn, jobs.database)
        await started(tasks, "short", 99 * crash)
        await killed(process, jobs)
    await jobs.reenable()
    [finding] = await jobs.doctor()
    assert (finding.kind, finding.task) == ("crashes", "wait")
    later = await tasks.wait.enqueue("later")
    tasks.release("short")
    async with running(jobs):
        await counted(jobs, done=99, running=2)
        assert await jobs.doctor() == []
        tasks.release("long")
        tasks.release("later")
    # They came back at their old places in the queue.
    assert all(job.run_at < later.run_at for job in await jobs.list(limit=100))


async def test_a_run_that_stops_by_itself_waits_for_the_jobs_that_pause(jobs, tasks, spawn):
    await tasks.wait.enqueue("job")
    for crash in (1, 2):
        process = start_victim(spawn, jobs.database)
        await started(tasks, "job", crash)
        await killed(process, jobs)
    tasks.release("job")
    assert (await jobs.run()).done == 1


async def restarts_at_once(jobs, job):
    await jobs.reenable()
    return (await jobs.get(job.id)).state == "queued"


async def test_deploys_that_kill_a_slow_shutdown_count_against_no_job(jobs, tasks, spawn):
    async def is_shutting_down():
        return any(runner.report.stopping for runner in await runners_of(jobs))

    job = await tasks.thread.enqueue("job")
    for deploy in range(1, 6):
        process = start_victim(spawn, jobs.database, "web")
        await started(tasks, "job", deploy)
        process.terminate()
        await eventually(is_shutting_down)
        await killed(process, jobs)
        assert await restarts_at_once(jobs, job)
    assert "was killed while it shut down" in (await jobs.get(job.id)).error
    tasks.release("job")
    await jobs.run()
    assert outcomes(await jobs.get(job.id)) == ["lost"] * 5 + ["done"]


async def test_crashes_do_not_count_against_a_job_that_makes_progress(jobs, tasks, spawn):
    job = await tasks.save.enqueue("job")
    for crash in range(1, 6):
        process = start_victim(spawn, jobs.database)
        await started(tasks, "job", crash)
        await killed(process, jobs)
        assert await restarts_at_once(jobs, job)
    tasks.release("job")
    assert (await jobs.run()).done == 1


async def test_a_twin_that_supersedes_a_job_takes_over_its_crashes(jobs, tasks, spawn):
    """Or a key that kills its process would do so for as long as it is enqueued again."""
    keyed = tasks.wait.using(unique_key="page")
    await keyed.enqueue("job")
    for crash in (1, 2):
        process = start_victim(spawn, jobs.database)
        await started(tasks, "job", crash)
        twin = await keyed.enqueue("job")
        await killed(process, jobs)
        [task] = (await jobs.reenable()).changed
        assert [job.state for job in task.jobs] == ["cancelled"]
    assert (await keyed.enqueue("job")) == twin
    assert [finding.kind for finding in await jobs.doctor()] == ["crashes"]
