import asyncio
import signal
import subprocess
import threading
from importlib.metadata import version

import pytest

import asyncjobs
from tests.support import victim
from tests.support.queues import eventually, on_sqlite, reaches, running
from tests.support.recovery import caught_running, ended, noted, outcomes

CLEAN = [("web", signal.SIGTERM), ("web", signal.SIGINT), ("run", signal.SIGINT)]
ANYIO = tuple(map(int, version("anyio").split(".")[:2]))


@pytest.fixture
def tasks(jobs, tmp_path):
    return victim.Tasks(jobs, tmp_path)


async def is_winding_down(jobs, tasks):
    """Wait until the only runner lets a ready job wait, as one that heard a signal does."""
    tasks.release("probe")

    async def lets_one_wait():
        probe = await tasks.wait.enqueue("probe")
        try:
            await probe.result(timeout=0.3)
        except asyncjobs.ResultTimeout:
            return await probe.cancel()
        return False

    await eventually(lets_one_wait)


@pytest.mark.parametrize(("how", "number"), CLEAN)
async def test_a_signal_hands_a_job_back_with_its_attempt_refunded(jobs, tasks, spawn, how, number):
    job, process = await caught_running(
        spawn, jobs, tasks, tasks.wait, how, grace=0.05, stderr=subprocess.PIPE
    )
    process.send_signal(number)
    assert await ended(process) == (0 if how == "web" else -signal.SIGINT)
    assert tasks.events("job") == ["started", "cancelled"]
    job = await jobs.get(job.id)
    assert (job.state, job.attempt, job.rescues) == ("queued", 0, 0)
    assert (outcomes(job), job.error) == (["interrupted"], "its runner shut down")
    assert how == "run" or process.stderr.read() == ""


@on_sqlite
@pytest.mark.parametrize(("how", "number"), [CLEAN[0], CLEAN[2]])
async def test_a_job_may_finish_within_the_grace(jobs, tasks, spawn, how, number):
    job, process = await caught_running(spawn, jobs, tasks, tasks.wait, how, grace=100)
    process.send_signal(number)
    await is_winding_down(jobs, tasks)
    tasks.release("job")
    await ended(process)
    assert await job.result(timeout=0) == process.pid


@on_sqlite
@pytest.mark.parametrize(("how", "number"), CLEAN)
async def test_a_second_signal_ends_the_process_and_loses_nothing(jobs, tasks, spawn, how, number):
    job, process = await caught_running(spawn, jobs, tasks, tasks.wait, how, grace=100)
    process.send_signal(number)
    await is_winding_down(jobs, tasks)
    process.send_signal(number)
    await ended(process)
    tasks.release("job")
    assert (await jobs.run()).done == 1
    job = await jobs.get(job.id)
    assert outcomes(job) in (["lost", "done"], ["interrupted", "done"])
    assert job.attempt == 1


@on_sqlite
async def test_a_sigterm_that_the_program_does_not_handle_is_a_crash(jobs, tasks, spawn):
    job, process = await caught_running(spawn, jobs, tasks, tasks.wait)
    process.terminate()
    assert await ended(process) == -signal.SIGTERM
    tasks.release("job")
    await jobs.run()
    assert outcomes(await jobs.get(job.id)) == ["lost", "done"]


async def test_a_running_thread_is_waited_for_and_never_handed_back(jobs, tasks, spawn):
    job, process = await caught_running(
        spawn, jobs, tasks, tasks.thread, "web", grace=0, stderr=subprocess.PIPE
    )
    process.terminate()
    assert "cannot be handed back" in await asyncio.to_thread(process.stderr.readline)
    assert (await jobs.run()).attempts == 0
    tasks.release("job")
    assert await ended(process) == 0
    assert outcomes(await jobs.get(job.id)) == ["done"]


@on_sqlite
async def test_a_second_signal_gives_up_on_a_thread_and_loses_nothing(jobs, tasks, spawn):
    job, process = await caught_running(spawn, jobs, tasks, tasks.thread, "web", grace=100)
    process.terminate()
    await is_winding_down(jobs, tasks)
    process.terminate()
    if ANYIO < (4, 17):
        # Its threads hold up the interpreter's exit, so the process stays until this one returns.
        with pytest.raises(subprocess.TimeoutExpired):
            await asyncio.to_thread(process.wait, 1)
        tasks.release("job")
    await ended(process)
    tasks.release("job")
    await jobs.run()
    assert outcomes(await jobs.get(job.id)) == ["lost", "done"]


def test_a_runner_left_behind_when_its_loop_ends_hands_its_jobs_back(database, tmp_path):
    jobs = asyncjobs.JobQueue(database)
    tasks = victim.Tasks(jobs, tmp_path)

    async def leave_a_runner_behind():
        async with jobs:
            await tasks.wait.enqueue("job")
        runner = asyncio.create_task(jobs.run(wait=True))
        await noted(tasks, "started")
        return runner

    async def look():
        async with jobs:
            return await jobs.list()

    assert asyncio.run(leave_a_runner_behind()).cancelled()
    [job] = asyncio.run(look())
    assert (job.state, job.attempt, outcomes(job)) == ("queued", 0, ["interrupted"])


async def test_a_shutdown_fails_a_job_with_one_attempt(database, tmp_path):
    async with asyncjobs.JobQueue(database, grace=0) as jobs:
        tasks = victim.Tasks(jobs, tmp_path)
        job = await tasks.once.enqueue("job")
        async with running(jobs):
            await noted(tasks, "started")
        with pytest.raises(asyncjobs.JobFailed, match=r"shut down.*max_attempts=1"):
            await job.result(timeout=0)


async def test_a_shutdown_says_when_it_waits_for_a_job_that_ignores_cancellation(database, caplog):
    jobs = asyncjobs.JobQueue(database, grace=0)
    started = asyncio.Event()

    @jobs.task
    async def stubborn():
        started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await eventually(lambda: "cannot be handed back" in caplog.text, timeout=10)

    async with jobs:
        job = await stubborn.enqueue()
        async with running(jobs):
            await started.wait()
        assert outcomes(await jobs.get(job.id)) == ["done"]


async def test_a_runner_cancelled_twice_lets_go_only_when_its_thread_has_returned(
    database, tmp_path, caplog
):
    async with asyncjobs.JobQueue(database, grace=0) as jobs:
        tasks = victim.Tasks(jobs, tmp_path)
        job = await tasks.thread.enqueue("job")
        try:
            async with running(jobs) as runner:
                await noted(tasks, "started")
                runner.cancel()
                await eventually(lambda: "cannot be handed back" in caplog.text)
            assert (await jobs.reenable()).changed == ()
        finally:
            tasks.release("job")
        async with running(jobs):
            assert outcomes(await reaches(jobs, job, "done")) == ["lost", "done"]
    assert tasks.events("job") == ["started", "finished"] * 2


async def test_a_shutdown_interrupts_a_coroutine_behind_a_plain_decorator(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file, grace=0)
    started = asyncio.Event()

    async def wait():
        started.set()
        await asyncio.Event().wait()

    decorated = jobs.task(name="decorated")(lambda: wait())
    async with jobs:
        job = await decorated.enqueue()
        async with running(jobs):
            await started.wait()
        assert outcomes(await jobs.get(job.id)) == ["interrupted"]


def test_a_thread_that_returns_while_its_loop_ends_keeps_its_result(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file)
    started, loop_is_ending = threading.Event(), threading.Event()

    @jobs.task
    def send():
        started.set()
        return loop_is_ending.wait()

    async def notice_the_end():
        try:
            await asyncio.Event().wait()
        finally:
            loop_is_ending.set()

    async def leave_a_runner_behind():
        async with jobs:
            await send.enqueue()
        tasks = asyncio.create_task(jobs.run(wait=True)), asyncio.create_task(notice_the_end())
        await eventually(started.is_set)
        return tasks

    async def look():
        async with jobs:
            return await jobs.list()

    asyncio.run(leave_a_runner_behind())
    [job] = asyncio.run(look())
    assert outcomes(job) == ["done"]
