import asyncio
import functools
import gc
import subprocess
import threading
import time

import anyio.from_thread
import anyio.to_thread
import pytest

import asyncjobs
from asyncjobs.runner import attempt, executor
from asyncjobs.runtime.current import current_attempt
from tests.support.queues import counted, eventually, on_sqlite, reaches, running
from tests.support.recovery import outcomes


async def test_a_plain_function_runs_in_a_thread_and_knows_its_job(jobs):
    @jobs.task
    async def follow_up(n): ...

    @jobs.task
    def work():
        job = asyncjobs.current_job()
        job.set_progress(0.5)
        anyio.from_thread.run(job.save_checkpoint, "half")
        follow_up.enqueue_sync(job.id)
        return threading.current_thread() is threading.main_thread(), job.checkpoint

    job = await work.enqueue()
    assert (await jobs.run()).done == 2
    assert await job.result() == (False, "half")


async def test_a_job_is_claimed_only_when_a_thread_is_free(database):
    jobs, go_on = asyncjobs.JobQueue(database, threads=2), threading.Event()
    tasks = [jobs.task(name=name)(lambda: go_on.wait()) for name in ("one", "two")]

    @jobs.task
    async def light(): ...

    async with jobs, running(jobs):
        try:
            for task in tasks:
                await task.enqueue_many([{}] * 3)
            await (await light.enqueue()).result()
            await counted(jobs, running=2, queued=4)
        finally:
            go_on.set()
        await counted(jobs, done=7)


async def test_a_retry_never_overlaps_a_thread_that_timed_out(jobs, caplog):
    events, go_on = [], threading.Event()

    @jobs.task(timeout=0.5, backoff=0)
    def slow():
        number = asyncjobs.current_job().attempt
        events.append(f"start {number}")
        go_on.wait()
        events.append(f"end {number}")
        assert number > 1, "what the thread raised"

    @jobs.task
    async def later(): ...

    async with running(jobs):
        job = await slow.enqueue()
        try:
            await eventually(lambda: events)
            await (await later.using(delay=0.8).enqueue()).result()
        finally:
            go_on.set()
        await job.result()
    assert events[:3] == ["start 1", "end 1", "start 2"]
    assert "what the thread raised" in caplog.text and "timed out after 0.5 s" in caplog.text


async def test_a_hung_thread_is_failed_and_gives_up_its_place(database, monkeypatch):
    monkeypatch.setattr(attempt, "ABANDON_AFTER", 0.05)
    jobs, go_on = asyncjobs.JobQueue(database, threads=1), threading.Event()
    hang = jobs.task(name="hang", timeout=0.5)(lambda: go_on.wait())
    quick = jobs.task(name="quick")(lambda: "ran")
    async with jobs, running(jobs):
        try:
            hung = await hang.enqueue()
            assert await (await quick.enqueue()).result() == "ran"
        finally:
            go_on.set()
        await eventually(lambda: sum("run_sync" in repr(t) for t in asyncio.all_tasks()) == 1)
        hung = await jobs.get(hung.id)
    assert (hung.state, hung.attempt) == ("failed", 1)


async def test_a_plain_decorator_around_an_async_function_still_runs_it(jobs):
    def plain(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @jobs.task
    @plain
    async def double(n):
        return 2 * n

    job = await double.enqueue(4)
    await jobs.run()
    assert await job.result() == 8


async def test_a_thread_that_succeeds_after_its_timeout_is_done_and_not_repeated(jobs):
    timed_out = threading.Event()
    attempts = []

    @jobs.task(timeout=0.01, backoff=0)
    def send():
        attempts.append(asyncjobs.current_job())
        return timed_out.wait()

    def has_timed_out():
        return any(each.stopping for each in attempts)

    job = await send.enqueue()
    async with running(jobs):
        await eventually(has_timed_out)
        timed_out.set()
        assert await job.result() is True
    assert (await jobs.get(job.id)).attempt == 1


def until_stopped(began):
    job = asyncjobs.current_job()
    job.raise_if_stopping()
    began.set()
    while not job.stopping:
        time.sleep(0.001)
    try:
        job.raise_if_stopping()
    except Exception:
        return "swallowed"


@pytest.mark.parametrize(
    ("cause", "state", "attempts", "outcome"),
    [
        ("cancel", "cancelled", 1, "cancelled"),
        ("timeout", "delayed", 1, "error"),
        ("shutdown", "queued", 0, "interrupted"),
    ],
)
async def test_a_thread_that_raises_when_stopping_ends_as_a_coroutine_would(
    sqlite_file, cause, state, attempts, outcome
):
    jobs, began = asyncjobs.JobQueue(sqlite_file, grace=0), threading.Event()
    timeout = 0.2 if cause == "timeout" else None
    task = jobs.task(name="loop", timeout=timeout, backoff=100)(lambda: until_stopped(began))
    async with jobs:
        job = await task.enqueue()
        async with running(jobs):
            await eventually(began.is_set)
            if cause == "cancel":
                await job.cancel()
            if cause != "shutdown":
                await reaches(jobs, job, state)
        job = await jobs.get(job.id)
    assert (job.state, job.attempt, outcomes(job)[-1]) == (state, attempts, outcome)


@on_sqlite
async def test_an_attempt_outlasts_a_thread_that_its_code_borrowed(jobs):
    events, began = [], threading.Event()

    def slow():
        began.set()
        time.sleep(0.05)
        events.append(("returned", asyncjobs.current_job().id))

    @jobs.task(max_attempts=1)
    async def branches():
        async def fail():
            await eventually(began.is_set)
            raise OSError

        await asyncio.gather(current_attempt.get().in_thread(slow), fail())

    job = await branches.enqueue()
    await jobs.run(on_attempt=lambda report: events.append((report.outcome, report.job_id)))
    assert events == [("returned", job.id), ("error", job.id)]


@on_sqlite
async def test_a_borrowed_thread_is_stopping_when_its_caller_is_cancelled(jobs):
    @jobs.task
    async def impatient():
        began = threading.Event()
        call = asyncio.create_task(current_attempt.get().in_thread(lambda: until_stopped(began)))
        await eventually(began.is_set)
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled(), asyncjobs.current_job().stopping

    job = await impatient.enqueue()
    await jobs.run()
    assert await job.result() == (True, False)


@pytest.mark.parametrize("size", [0, 2000])
async def test_short_jobs_are_claimed_ahead_and_handed_back_when_the_threads_stay_busy(
    database, size
):
    jobs, go_on, ran = asyncjobs.JobQueue(database, threads=1), threading.Event(), []

    @jobs.task
    def work(n, text):
        if n == 20:
            go_on.wait()
        ran.append(n)

    async with jobs:
        await work.enqueue_many([{"n": n, "text": "x" * size} for n in range(40)])
        async with running(jobs, max_jobs=40) as runner:
            try:
                await counted(jobs, done=20, running=1, queued=19)
                waiting = await jobs.list(state="queued")
            finally:
                go_on.set()
            assert (await runner).done == 40
    assert any(job.row.claim for job in waiting)
    assert {(job.attempt, len(job.history)) for job in waiting} == {(0, 0)}
    assert sorted(ran) == list(range(40))


@on_sqlite
async def test_a_job_that_needs_a_free_thread_keeps_its_place_among_short_ones(database):
    jobs, ran = asyncjobs.JobQueue(database, threads=1), []
    short = jobs.task(name="short")(lambda: ran.append("short"))
    once = jobs.task(name="once", max_attempts=1)(lambda: ran.append("once"))
    async with jobs:
        await short.enqueue_many([{}] * 50)
        await once.enqueue()
        await short.enqueue_many([{}] * 500)
        await jobs.run()
    assert ran.index("once") == 50


async def test_waiting_for_a_thread_does_not_count_against_the_timeout(sqlite_file, monkeypatch):
    monkeypatch.setattr(executor, "LONGEST_WAIT", 1000)
    jobs = asyncjobs.JobQueue(sqlite_file, threads=1)
    pause = jobs.task(name="pause")(lambda seconds: time.sleep(seconds))
    hasty = jobs.task(name="hasty", timeout=0.2)(lambda: asyncjobs.current_job().stopping)
    async with jobs:
        await pause.enqueue_many([{"seconds": 0}, {"seconds": 0.3}])
        job = await hasty.enqueue()
        await jobs.run()
        assert await job.result(0) is False
        assert (await jobs.get(job.id)).row.claim == 1


async def test_a_job_fails_its_attempt_when_no_thread_can_be_started(sqlite_file, monkeypatch):
    async def no_thread(*args, **options):
        raise RuntimeError("can't start new thread")

    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        job = await jobs.task(name="work", backoff=100)(lambda: None).enqueue()
        monkeypatch.setattr(anyio.to_thread, "run_sync", no_thread)
        await jobs.run()
        assert "can't start new thread" in (await jobs.get(job.id)).error


def test_idle_threads_end_with_a_program_that_never_stops_its_runner(spawn):
    program = """
import asyncio, sys, threading, time, traceback, asyncjobs
jobs = asyncjobs.JobQueue("jobs.db")
work = jobs.task(name="work")(lambda: threading.get_ident())

async def main():
    await jobs.__aenter__()
    main.runner = asyncio.create_task(jobs.run(wait=True))
    return await (await work.enqueue()).result()

def wait_as_the_exit_would(thread):
    while "in _serve" in "".join(traceback.format_stack(sys._current_frames().get(thread))):
        time.sleep(0.05)

thread = asyncio.new_event_loop().run_until_complete(main())
threading.Thread(target=wait_as_the_exit_would, args=[thread]).start()
"""
    assert spawn("-c", program, stderr=subprocess.DEVNULL).wait(30) == 0


@on_sqlite
async def test_jobs_in_threads_leave_nothing_for_the_garbage_collector(jobs):
    work = jobs.task(name="work")(lambda: asyncjobs.current_job().id)
    await work.enqueue_many([{}] * 50)
    gc.disable()
    try:
        await jobs.run()
        left = [each for each in gc.get_objects() if type(each) is attempt.Attempt]
    finally:
        gc.enable()
    assert sum(each.definition is work.definition for each in left) < 10


@pytest.mark.parametrize("is_plain", [True, False])
async def test_a_step_that_a_thread_waits_for_needs_no_free_thread(sqlite_file, is_plain):
    jobs = asyncjobs.JobQueue(sqlite_file, threads=1)

    def in_thread():
        job = asyncjobs.current_job()
        return jobs.blocking(job.step("a", int, "1")) + anyio.from_thread.run(
            job.step, "b", int, "2"
        )

    async def workflow():
        return await asyncjobs.current_job().step("outer", in_thread)

    async with jobs:
        job = await jobs.task(in_thread if is_plain else workflow).enqueue()
        await jobs.run()
        assert await job.result(0) == 3
