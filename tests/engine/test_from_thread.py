"""Using a queue from code that has no event loop."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from subprocess import PIPE
from unittest import mock

import pytest

import asyncjobs
from asyncjobs.engine import background
from tests.support.queues import eventually


@pytest.mark.parametrize("is_open", [True, False])
async def test_metadata_sees_the_callers_thread_and_context(sqlite_file, is_open):
    local, trace = threading.local(), ContextVar("trace")

    def metadata():
        # Django refuses to use its ORM where this finds a loop.
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return {"tenant": local.tenant, "trace": trace.get()}

    jobs = asyncjobs.JobQueue(sqlite_file, metadata=metadata)
    work = jobs.task(name="work")(lambda: None)

    def view():
        local.tenant = "acme"
        trace.set("7")
        return [work.enqueue_sync(), *jobs.blocking(work.enqueue_many([{}]))]

    async with jobs if is_open else nullcontext():
        stored = await asyncio.to_thread(view)
    assert [job.metadata for job in stored] == [{"tenant": "acme", "trace": "7"}] * 2


def test_a_call_whose_loop_stops_first_says_so(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file)
    work = jobs.task(name="work")(lambda: None)
    with asyncio.Runner() as runner, ThreadPoolExecutor() as pool:
        loop, submitted, calls = runner.get_loop(), threading.Event(), []
        submit = loop.call_soon_threadsafe

        def submit_and_tell(*arguments):
            submit(*arguments)
            submitted.set()

        def stop_during_a_call():
            with mock.patch.object(loop, "call_soon_threadsafe", submit_and_tell):
                calls.append(pool.submit(work.enqueue_sync))
                submitted.wait()
            loop.stop()

        runner.run(jobs.__aenter__())
        loop.call_soon(stop_during_a_call)
        loop.run_forever()
        error = calls[0].exception(30)
        runner.run(jobs.__aexit__(None, None, None))
    assert isinstance(error, asyncjobs.UsageError)
    assert "ended during the call" in str(error)


async def test_any_call_works_from_a_thread_on_the_open_queues_loop(jobs, work):
    def view():
        job = work.enqueue_sync()
        with pytest.raises(asyncjobs.ResultTimeout):
            jobs.blocking(job.result(0))
        assert jobs.blocking(jobs.run()).done == 1
        for kind in (SystemExit, asyncio.CancelledError):
            with pytest.raises(kind):
                jobs.blocking(raising(kind))
        with pytest.raises(asyncjobs.InvalidType, match=r"jobs\.blocking\(jobs\.counts\(\)\)"):
            jobs.blocking(jobs.counts)
        return jobs.blocking(job.result()), jobs.blocking(running_loop())

    assert await asyncio.to_thread(view) == ("done", asyncio.get_running_loop())
    refused = jobs.counts()
    with pytest.raises(asyncjobs.UsageError, match="await"):
        jobs.blocking(refused)
    assert inspect.getcoroutinestate(refused) == "CORO_CLOSED"


async def raising(kind):
    raise kind


async def running_loop():
    return asyncio.get_running_loop()


def test_a_closed_queue_stays_open_in_the_background_until_the_app_opens_it(database):
    jobs = asyncjobs.JobQueue(database)
    work = jobs.task(name="work")(lambda: "done")
    first = work.enqueue_sync()
    loop = jobs.blocking(running_loop())
    later = jobs.task(name="later")(lambda: work.enqueue_sync().id).enqueue_sync()
    assert jobs.blocking(jobs.run()).done == 3
    assert jobs.blocking(later.result()) == 3
    assert jobs.blocking(running_loop()) is loop

    async def app():
        async with jobs:
            await eventually(loop.is_closed)
            return await first.result()

    assert asyncio.run(app()) == "done"


def test_the_background_follows_the_database_and_outlives_no_failure(tmp_path):
    jobs = asyncjobs.JobQueue(tmp_path / "missing" / "jobs.db")
    work = jobs.task(name="work")(lambda: None)
    with pytest.raises(asyncjobs.StoreError, match="does not exist"):
        work.enqueue_sync()
    (tmp_path / "missing").mkdir()
    assert [work.enqueue_sync().id for _ in range(2)] == [1, 2]
    jobs.database = tmp_path / "other.db"
    assert work.enqueue_sync().id == 1
    (tmp_path / "other.db").unlink()
    assert work.enqueue_sync().id == 1


def test_queues_that_nobody_uses_are_closed(sqlite_file, monkeypatch):
    loops = [asyncjobs.JobQueue(sqlite_file).blocking(running_loop()) for _ in range(6)]
    asyncio.run(eventually(lambda: loops[0].is_closed() and loops[1].is_closed()))
    assert not any(loop.is_closed() for loop in loops[2:])
    monkeypatch.setattr(background, "IDLE_FOR", 0.05)
    jobs = asyncjobs.JobQueue(sqlite_file)
    jobs.blocking(asyncio.sleep(0.15))
    asyncio.run(eventually(jobs.blocking(running_loop()).is_closed))
    assert jobs.blocking(jobs.counts()) == {}


def test_a_queue_stays_open_between_the_steps_of_a_watch(sqlite_file, monkeypatch):
    monkeypatch.setattr(background, "IDLE_FOR", 0.05)
    jobs, idle = asyncjobs.JobQueue(sqlite_file), asyncjobs.JobQueue(sqlite_file)
    job = jobs.task(name="work")(lambda: None).enqueue_sync()
    changes = job.watch()
    assert jobs.blocking(anext(changes)).state == "queued"
    for _ in range(2):
        asyncio.run(eventually(idle.blocking(running_loop()).is_closed))
    jobs.blocking(job.cancel())
    assert jobs.blocking(anext(changes)).state == "cancelled"
    jobs.blocking(changes.aclose())
    asyncio.run(eventually(jobs.blocking(running_loop()).is_closed))


SCRIPT = """
import os, signal, sys, threading, time, asyncjobs
jobs = asyncjobs.JobQueue(sys.argv[1])
work = jobs.task(name="work")(lambda: None)
signal.signal(signal.SIGTERM, print)

def in_a_child(function):
    if os.fork() == 0:
        try:
            print(function())
        except asyncjobs.UsageError as error:
            print(error)
        sys.exit()
    assert os.wait()[1] == 0

work.enqueue_sync()
in_a_child(lambda: (work.enqueue_sync().id, signal.getsignal(signal.SIGTERM) is print))
print(work.enqueue_sync().id)

def keep_enqueueing():
    while busy:
        work.enqueue_sync()
busy = threading.Thread(target=keep_enqueueing)
busy.start()
for _ in range(3):
    in_a_child(lambda: work.enqueue_sync().state)
thread, busy = busy, None
thread.join()

@jobs.task
def fork_and_interrupt():
    asyncjobs.engine.background._SHORT_CALL = 0
    in_a_child(work.enqueue_sync)
    os.kill(os.getpid(), signal.SIGINT)

job = fork_and_interrupt.enqueue_sync()
try:
    jobs.blocking(jobs.run(tasks=fork_and_interrupt, wait=True))
except KeyboardInterrupt:
    print(jobs.blocking(jobs.get(job.id)).state)
"""


def test_a_script_may_fork_be_interrupted_and_exit(database, spawn, tmp_path):
    script = spawn("-u", "-X", "dev", "-c", SCRIPT, database, stdout=PIPE, stderr=PIPE)
    out, errors = script.communicate(timeout=60)
    *lines, refusal, state = out.splitlines()
    assert lines == ["(2, True)", "3", "queued", "queued", "queued"], errors
    assert "was open when this process was forked" in refusal
    assert (state, script.returncode) == ("done", 0)
    assert "Traceback" not in errors
    # The last connection to close removes SQLite's log.
    assert not list(tmp_path.glob("*-wal"))


async def test_a_job_that_forks_keeps_the_background_queue_that_runs_it(spawn):
    program = """
import os, asyncjobs
jobs = asyncjobs.JobQueue("jobs.db")
@jobs.task(max_attempts=1)
def export():
    os.waitpid(os.fork() or os._exit(0), 0)
    jobs.blocking(asyncjobs.current_job().save_checkpoint(1))
export.enqueue_sync()
print(jobs.blocking(jobs.run()).done)
"""
    process = spawn("-c", program, stdout=PIPE, forked=True)
    assert (await asyncio.to_thread(process.communicate, timeout=60))[0] == "1\n"
