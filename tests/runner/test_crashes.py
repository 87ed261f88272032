import asyncio
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

import asyncjobs
from tests.support import victim
from tests.support.queues import advance, eventually, on_sqlite, reaches, running
from tests.support.recovery import caught_running, ended, killed, noted, outcomes, start_victim


@pytest.fixture
def tasks(jobs, tmp_path):
    return victim.Tasks(jobs, tmp_path)


async def left_alone(jobs, job):
    """Whether a whole run, with its sweep, leaves the job with its runner."""
    await jobs.run()
    found = await jobs.get(job.id)
    return (found.state, found.history) == ("running", [])


async def test_a_killed_job_runs_again_beside_a_live_runner(jobs, tasks, spawn, monkeypatch):
    monkeypatch.setattr("asyncjobs.store.postgres.liveness.DEAD_AFTER", 4)
    job, process = await caught_running(spawn, jobs, tasks, tasks.wait)
    async with running(jobs):
        tasks.release("other")
        await (await tasks.wait.enqueue("other")).result()
        process.kill()
        await noted(tasks, "started", "started")
        tasks.release("job")
        assert await job.result() == os.getpid()
    job = await jobs.get(job.id)
    assert outcomes(job) == ["lost", "done"]
    assert f"process {process.pid} on " in job.history[0].error
    assert job.history[0].error.endswith("died")
    assert (job.attempt, job.rescues) == (1, 1)


async def test_a_cold_start_runs_a_killed_job_before_it_finds_nothing_ready(jobs, tasks, spawn):
    job, process = await caught_running(spawn, jobs, tasks, tasks.wait)
    await killed(process, jobs)
    tasks.release("job")
    assert (await jobs.run()).done == 1
    assert outcomes(await jobs.get(job.id)) == ["lost", "done"]
    # The sweep is no job, and no task.
    assert await jobs.list() == [job]
    assert len(await jobs.tasks()) == len(jobs.engine.definitions)


async def test_a_killed_job_with_one_attempt_fails_and_is_not_started_again(
    jobs, tasks, spawn, caplog
):
    job, process = await caught_running(spawn, jobs, tasks, tasks.once)
    await killed(process, jobs)
    assert (await jobs.run()).failed == 1
    with pytest.raises(asyncjobs.JobFailed, match=r"died.*max_attempts=1"):
        await job.result()
    assert tasks.events("job") == ["started"]
    assert [record.levelname for record in caplog.records] == ["ERROR"]


async def test_jobs_with_one_attempt_are_not_claimed_to_wait_in_line(jobs, tasks, spawn):
    await tasks.block_once.enqueue_many([{"name": "job"}] * 20)
    process = start_victim(spawn, jobs.database)
    await noted(tasks, "started")
    await killed(process, jobs)
    tasks.release("job")
    report = await jobs.run()
    assert (report.failed, report.done) == (1, 19)


# On PostgreSQL a stopped process has no heartbeat, and so counts as dead.
@pytest.mark.parametrize(
    ("database", "frozen_by"),
    [("sqlite", "a blocked loop"), ("postgres", "a blocked loop"), ("sqlite", "SIGSTOP")],
    indirect=["database"],
)
async def test_a_frozen_runner_keeps_its_job_until_well_past_the_timeout(
    jobs, tasks, spawn, frozen_by
):
    task = tasks.wait if frozen_by == "SIGSTOP" else tasks.block_the_loop
    # Not forked, since only a parent can wait for a process to stop.
    job, process = await caught_running(spawn, jobs, tasks, task, forked=False)
    if frozen_by == "SIGSTOP":
        # While this holds the write lock, the runner cannot be stopped with it.
        with closing(sqlite3.connect(jobs.database)) as other:
            other.execute("BEGIN IMMEDIATE")
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
    advance(jobs, 3600 + 30)
    assert await left_alone(jobs, job)

    advance(jobs, 31)
    [changed] = (await jobs.reenable()).changed
    assert "was frozen" in changed.jobs[0].cause
    await jobs.disable(task)
    tasks.release("job")
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGINT)
    await ended(process)
    # It has had its say, too late.
    assert len(tasks.events("job")) == 2
    assert (await jobs.get(job.id)).state == "queued"
    await jobs.enable(task)
    await jobs.run()
    assert await job.result() == os.getpid()


async def test_a_late_success_does_not_end_the_attempt_that_overtook_it(jobs, tasks, spawn):
    job, process = await caught_running(spawn, jobs, tasks, tasks.block_the_loop)
    await jobs.reenable("+all")
    other = asyncjobs.JobQueue(jobs.database)
    overtaking, go_on = asyncio.Event(), asyncio.Event()

    @other.task
    async def block_the_loop(name: str) -> int:
        overtaking.set()
        await go_on.wait()
        return 0

    async with running(other):
        await overtaking.wait()
        tasks.release("job")
        await noted(tasks, "started", "finished")
        process.send_signal(signal.SIGINT)
        await ended(process)
        assert (await jobs.get(job.id)).state == "running"
        go_on.set()
        assert await job.result() == 0
    assert (await jobs.counts())["block_the_loop"]["done"] == 1


async def test_an_excluded_task_is_rerun_by_no_process_until_an_operator_says_so(
    jobs, tasks, spawn
):
    setting = {"JOBS_JOB_REENABLE": "all,-payment"}
    job, process = await caught_running(spawn, jobs, tasks, tasks.payment, env=setting)
    await killed(process, jobs)
    tasks.release("job")
    tasks.release("sign of life")
    for restarted_with in (None, setting):
        process = start_victim(spawn, jobs.database, env=restarted_with)
        assert await (await tasks.wait.enqueue("sign of life")).result() == process.pid
        await killed(process, jobs)
    assert await left_alone(jobs, job)
    assert tasks.events("job") == ["started"]

    await jobs.reenable("payment")
    await jobs.run()
    assert outcomes(await jobs.get(job.id)) == ["lost", "done"]


@on_sqlite
async def test_a_forked_child_does_not_keep_its_killed_parent_looking_alive(jobs, tasks, spawn):
    job, process = await caught_running(spawn, jobs, tasks, tasks.fork)
    await noted(tasks, "started", name="child")
    assert await left_alone(jobs, job)
    await killed(process, jobs)
    tasks.release("job")
    assert (await jobs.run()).done == 1


@on_sqlite
async def test_a_deleted_lock_file_does_not_make_a_live_runner_dead(jobs, tasks, spawn):
    job, process = await caught_running(spawn, jobs, tasks, tasks.block_the_loop)
    shutil.rmtree(f"{jobs.database}-runners")
    assert await left_alone(jobs, job)
    advance(jobs, 60)
    assert await left_alone(jobs, job)
    await killed(process, jobs)
    tasks.release("job")
    assert (await jobs.run()).done == 1


@on_sqlite
async def test_a_runner_makes_its_deleted_lock_file_again(jobs, tasks, tmp_path, monkeypatch):
    monkeypatch.setattr("asyncjobs.runner.upkeep.presence._IDLE_REPORT_EVERY", 0)
    monkeypatch.setattr("asyncjobs.runner.upkeep.upkeep.CHORES_EVERY", 0.01)
    async with running(jobs):
        [lock] = await eventually(lambda: list(tmp_path.glob("jobs.db-runners/*[0-9]")))
        shutil.rmtree(lock.parent)
        await eventually(lock.exists)


@on_sqlite
async def test_dead_runners_leave_no_rows_and_no_files(jobs, tasks, spawn, tmp_path, monkeypatch):
    monkeypatch.setattr("asyncjobs.store.sqlite.liveness._STALE_AFTER", 0)
    _, process = await caught_running(spawn, jobs, tasks, tasks.wait)
    await jobs.reenable()
    [lock] = (tmp_path / "jobs.db-runners").iterdir()
    await killed(process, jobs)
    for _ in ("the job", "the row", "the file"):
        await jobs.reenable()
    assert not lock.exists()
    with closing(sqlite3.connect(jobs.database)) as other:
        assert other.execute("SELECT * FROM asyncjobs_runners").fetchall() == []


@on_sqlite
@pytest.mark.parametrize("with_lock_files", [False, True])
async def test_a_backup_restored_elsewhere_gets_its_jobs_back_and_the_original_keeps_them(
    jobs, tasks, spawn, tmp_path, with_lock_files
):
    job, _ = await caught_running(spawn, jobs, tasks, tasks.wait)
    folder = tmp_path / "restored"
    folder.mkdir()
    with closing(sqlite3.connect(jobs.database)) as original:
        original.execute("VACUUM INTO ?", [str(folder / "jobs.db")])
    if with_lock_files:
        shutil.copytree(f"{jobs.database}-runners", folder / "jobs.db-runners")
    async with asyncjobs.JobQueue(folder / "jobs.db") as restored:
        victim.Tasks(restored, folder).release("job")
        assert (await restored.run()).done == 1
    assert await left_alone(jobs, job)


@on_sqlite
async def test_a_runner_is_alive_by_whichever_path_the_database_is_opened(
    jobs, tasks, spawn, tmp_path
):
    job, _ = await caught_running(spawn, jobs, tasks, tasks.wait)
    link = tmp_path / "elsewhere" / "link.db"
    link.parent.mkdir()
    link.symlink_to(jobs.database)
    async with asyncjobs.JobQueue(link) as linked:
        assert await left_alone(linked, job)


async def test_a_killed_child_does_not_fire_its_parent_early_or_twice(jobs, tasks, spawn):
    parent = await tasks.wait.using(after=[tasks.wait.call("job")]).enqueue("parent")
    process = start_victim(spawn, jobs.database)
    await noted(tasks, "started")
    await killed(process, jobs)
    tasks.release("parent")
    async with running(jobs):
        await noted(tasks, "started", "started")
        assert (await jobs.get(parent.id)).state == "delayed"
        tasks.release("job")
        await reaches(jobs, parent, "done")
    assert tasks.events("parent") == ["started", "finished"]
