import asyncio
import logging
import resource
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, nullcontext
from functools import partial

import aiohttp
import pytest

import asyncjobs
from asyncjobs.runner.upkeep.chore import Chore
from asyncjobs.runner.upkeep.scheduler import Scheduler
from asyncjobs.store.operations.maintenance import bulk
from asyncjobs.store.operations.recovery import stuck
from tests.support.hosts import listening_socket, runner_is_idle, site, url_of
from tests.support.queues import advance, counted, eventually, reaches, running, store_of
from tests.support.recovery import claim, ended, outcomes

APP = """
import resource, socket, sys
from aiohttp import web
import asyncjobs
from asyncjobs.runner.upkeep.chore import Chore

jobs = asyncjobs.JobQueue("jobs.db")

@jobs.task
async def keep(text: str) -> None: ...

async def page(request):
    if "room" in request.query:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(request.query["room"]), -1))
    if "enqueue" in request.query:
        try:
            return web.Response(text=str((await keep.enqueue("x" * 10_000)).id))
        except asyncjobs.StoreError as error:
            return web.Response(status=503, text=str(error))
    return web.Response()

app = web.Application()
app.router.add_get("/", page)
asyncjobs.setup(app, jobs)
web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
"""


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


async def test_a_full_disk_refuses_enqueues_serves_pages_and_loses_nothing(spawn, sqlite_file):
    with listening_socket() as listener:
        url, descriptor = url_of(listener), listener.fileno()
        process = spawn("-c", APP, descriptor, pass_fds=[descriptor], stderr=subprocess.PIPE)
    async with aiohttp.ClientSession() as client:

        async def get(**query):
            async with client.get(url, params=query) as response:
                return response.status, await response.text()

        acknowledged = [(await get(enqueue=1))[1]]
        await get(room=1_000_000)
        while (answer := await get(enqueue=1))[0] == 200:
            acknowledged.append(answer[1])
        assert "the disk is full" in answer[1]
        await get(room=0)
        assert [(await get(enqueue=1))[0], (await get())[0]] == [503, 200]
        await get(room=resource.RLIM_INFINITY)
        acknowledged.append((await get(enqueue=1))[1])
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        await counted(jobs, done=len(acknowledged), queued=0, running=0)
        assert [str(job.id) for job in await jobs.list()] == acknowledged
    process.terminate()
    assert await ended(process) == 0
    assert "Traceback" not in process.stderr.read()


async def test_an_outcome_that_does_not_fit_is_kept_until_there_is_room(sqlite_file, caplog):
    jobs = asyncjobs.JobQueue(sqlite_file)
    runs = []

    @jobs.task
    async def report() -> str:
        runs.append(1)
        return "x" * 500_000

    async with jobs:
        connection = store_of(jobs)._writing
        job = await report.enqueue()
        await connection.execute_fetchall("PRAGMA max_page_count = 50")
        async with running(jobs):
            await eventually(lambda: "the disk is full" in caplog.text)
            await connection.execute_fetchall("PRAGMA max_page_count = 1000000")
            assert len(await job.result()) == 500_000
    assert runs == [1]


async def test_a_held_lock_stops_only_the_enqueues(sqlite_file, caplog, monkeypatch):
    # No write gives up until the test says so, which shows that pages do not wait for that.
    patience = partial(monkeypatch.setattr, "asyncjobs.store.sqlite.connection.PATIENCE")
    patience(1000)
    caplog.set_level(logging.INFO, "asyncjobs")
    jobs, sync_jobs = asyncjobs.JobQueue(sqlite_file), asyncjobs.JobQueue(sqlite_file)
    go_on, runs = asyncio.Event(), []

    @jobs.task
    async def work():
        runs.append(asyncjobs.current_job().id)
        await go_on.wait()

    async with site("aiohttp", jobs) as plain, site("aiohttp", sync_jobs, mode="sync") as sync:
        job = await work.enqueue()
        await eventually(lambda: runs)
        with locked(sqlite_file):
            waiting = asyncio.create_task(work.enqueue())
            assert await plain.pages(3) + await sync.pages(3) == [200] * 6
            assert not waiting.done()
            patience(0.05)
        second = await waiting
        await eventually(lambda: len(runs) == 2)
        with locked(sqlite_file):
            go_on.set()
            await eventually(lambda: "claiming and recording jobs failed" in caplog.text)
            for _ in range(5):
                with pytest.raises(asyncjobs.StoreError, match=r"locked.*waiting for itself"):
                    await work.enqueue()
                assert await plain.pages(1) + await sync.pages(1) == [200] * 2
                assert (await jobs.get(job.id)).state == "running"
        assert outcomes(await reaches(jobs, job, "done")) == ["done"]
        later = await work.enqueue()
        await later.result()
    assert runs == [job.id, second.id, later.id]
    assert caplog.text.count("claiming and recording jobs works again") >= 1
    assert caplog.text.count("claiming and recording jobs failed") <= 2


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("asyncjobs.store.sqlite.connection.PATIENCE", 0.05)
    monkeypatch.setattr("asyncjobs.runner.shutdown.PATIENCE", 0.05)


@pytest.mark.parametrize("mode", ["loop", "sync"])
async def test_an_app_starts_and_serves_while_its_store_is_locked(sqlite_file, impatient, mode):
    jobs = asyncjobs.JobQueue(sqlite_file)
    task = jobs.task(name="work")(lambda: None)
    async with jobs:
        job = await task.enqueue()
    with closing(sqlite3.connect(sqlite_file)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with site("aiohttp", jobs, mode=mode) as host:
            assert await host.pages(3) == [200] * 3
            other.rollback()
            await reaches(jobs, job, "done")


async def test_a_shutdown_while_the_store_is_locked_ends_and_loses_nothing(
    sqlite_file, impatient, caplog
):
    jobs = asyncjobs.JobQueue(sqlite_file, grace=0.05)
    started, go_on = asyncio.Event(), asyncio.Event()

    @jobs.task
    async def work():
        started.set()
        await go_on.wait()

    async with jobs:
        job = await work.enqueue()
        async with running(jobs) as runner:
            await started.wait()
            with locked(sqlite_file):
                go_on.set()
                runner.cancel()
                await asyncio.wait([runner])
                await store_of(jobs).flush()
        assert "some outcomes could not be recorded" in caplog.text
        await jobs.run()
        assert outcomes(await jobs.get(job.id)) == ["lost", "done"]


async def test_an_enqueue_cancelled_while_it_waits_for_the_lock_does_not_keep_it(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        task = jobs.task(name="work")(lambda: None)
        acknowledged = await task.enqueue()
        with locked(sqlite_file), pytest.raises(TimeoutError):
            await asyncio.wait_for(task.enqueue(), 0.05)
        await store_of(jobs).flush()
        with locked(sqlite_file):
            assert acknowledged in await jobs.list()


@pytest.mark.parametrize("step", [-3600, 3600])
async def test_a_step_of_the_wall_clock_neither_steals_nor_strands_jobs(
    sqlite_file, monkeypatch, step
):
    jobs = asyncjobs.JobQueue(sqlite_file)
    go_on, started, ticks = asyncio.Event(), asyncio.Event(), []

    @jobs.task(timeout=60)
    async def slow():
        started.set()
        await go_on.wait()

    @jobs.task(rate_limit=(1, 0.1))
    async def rated(): ...

    @jobs.task(every=1)
    async def tick():
        ticks.append(1)

    async with jobs:
        abandoned = await rated.enqueue()
        await claim(jobs)
        await jobs.disable(rated)
        waiting = await rated.enqueue()
        async with site("aiohttp", jobs) as host:
            job = await slow.enqueue()
            await started.wait()
            real_clock = time.time_ns
            monkeypatch.setattr(time, "time_ns", lambda: real_clock() + step * 10**9)
            ticks.clear()
            assert (await jobs.reenable()).changed == ()
            assert await host.pages(1) == [200]
            await jobs.enable(rated)
            go_on.set()
            for each in (abandoned, waiting, job, await rated.enqueue()):
                await reaches(jobs, each, "done")
            assert outcomes(await jobs.get(job.id)) == ["done"]
            await eventually(lambda: ticks)
            assert len(ticks) < 10


@pytest.mark.parametrize(
    ("module", "name", "activity"),
    [
        (stuck, "census", "the sweep for stuck jobs"),
        (bulk.Pruner, "prune", "pruning old jobs"),
        (Scheduler, "_plan", "enqueueing scheduled jobs"),
    ],
)
async def test_an_error_in_a_chore_is_logged_once_and_the_chore_is_tried_again(
    jobs, monkeypatch, caplog, module, name, activity
):
    for pause in ("SWEEP_EVERY", "CHORES_EVERY"):
        monkeypatch.setattr(f"asyncjobs.runner.upkeep.upkeep.{pause}", 0.01)
    work = jobs.task(name="work")(lambda: None)
    jobs.task(name="daily", every=86400)(lambda: None)
    old = await work.enqueue()
    await jobs.run()
    abandoned = await work.enqueue()
    await claim(jobs)
    advance(jobs, 86401)
    failures = []

    def broken(*arguments, **options):
        failures.append(1)
        raise ZeroDivisionError("a fault of ours")

    real = getattr(module, name)
    monkeypatch.setattr(module, name, broken)
    async with running(jobs):
        await eventually(lambda: len(failures) > 3)
        await runner_is_idle(jobs)
        monkeypatch.setattr(module, name, real)
        await counted(jobs, done=2, queued=0, running=0)
        await eventually(lambda: is_gone(jobs, old))
        await reaches(jobs, abandoned, "done")
        await eventually(lambda: jobs.list(task="daily"))
    [record] = [record for record in caplog.records if record.levelname == "ERROR"]
    assert record.message.startswith(f"{activity} failed, and will be tried again")
    assert record.exc_info[0] is ZeroDivisionError


async def is_gone(jobs, job):
    return await jobs.get(job.id) is None


async def test_a_job_waits_for_a_locked_store_instead_of_failing(sqlite_file, impatient, caplog):
    jobs = asyncjobs.JobQueue(sqlite_file)
    started, is_locked = asyncio.Event(), asyncio.Event()
    follow_up = jobs.task(name="follow_up")(lambda: None)

    @jobs.task(max_attempts=1)
    async def once():
        started.set()
        await is_locked.wait()
        await asyncio.gather(asyncjobs.current_job().save_checkpoint(1), follow_up.enqueue())

    async with jobs, running(jobs):
        job = await once.enqueue()
        await started.wait()
        with locked(sqlite_file):
            is_locked.set()
            await eventually(lambda: caplog.text.count("stayed locked") >= 2)
            # Outside a job the same trouble is reported at once.
            with pytest.raises(asyncjobs.StoreError):
                await follow_up.enqueue()
        await job.result()
        await counted(jobs, done=2)


async def test_a_job_that_waits_for_its_own_lock_gives_up(sqlite_file, impatient, monkeypatch):
    monkeypatch.setattr("asyncjobs.store.retrying.JOBS_WAIT", 0.2)
    jobs = asyncjobs.JobQueue(sqlite_file)

    @jobs.task(max_attempts=1)
    async def work():
        with locked(sqlite_file):
            await asyncjobs.current_job().save_checkpoint(1)

    async with jobs, running(jobs):
        with pytest.raises(asyncjobs.JobFailed, match="waiting for itself"):
            await (await work.enqueue()).result()


@pytest.mark.parametrize("trouble", ["locked", "full"])
async def test_health_and_the_doctor_name_a_store_that_cannot_be_written(
    sqlite_file, impatient, trouble
):
    jobs, token = asyncjobs.JobQueue(sqlite_file), "a token of some length"

    async def health():
        url, headers = f"{host.url}/_asyncjobs/health", {"Authorization": f"Bearer {token}"}
        async with host.client.get(url, headers=headers) as reply:
            return reply.status, await reply.text()

    async def becomes(status):
        async def reached():
            answer = await health()
            return answer[0] == status and answer[1]

        return await eventually(reached)

    async with site("aiohttp", jobs, admin_token=token) as host:
        await becomes(200)
        limit = store_of(jobs)._writing.execute_fetchall
        with locked(sqlite_file) if trouble == "locked" else nullcontext():
            if trouble == "full":
                await limit("VACUUM")
                await limit("PRAGMA max_page_count = 1")
            assert trouble in await becomes(503)
            [finding] = await jobs.doctor()
            assert finding.kind == "unwritable"
            assert trouble in finding.problem
        await limit("PRAGMA max_page_count = 1000000")
        await becomes(200)
        assert await jobs.doctor() == []


async def test_no_chore_is_repeated_without_a_pause(jobs, work, monkeypatch):
    pauses, hurry = [], Chore.hurry

    def noting(self, seconds=None):
        pauses.extend([] if seconds is None else [seconds])
        hurry(self, seconds or 0)

    monkeypatch.setattr(Chore, "hurry", noting)
    async with running(jobs):
        await eventually(lambda: len(pauses) > 10)
    assert min(pauses) >= 0.25
