"""Each finding is caused for real, and cleared by following the advice that it gives."""

import asyncio
import json
import os
import re
import shlex
import signal
import sqlite3
import threading
import time
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime, timedelta

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

import asyncjobs
from asyncjobs.store.operations.maintenance import writability
from tests.support import cli, cli_site
from tests.support.cli import finished
from tests.support.queues import advance, counted, eventually, on_sqlite, running

site = cli.site


def a_while_ago():
    return datetime.now(UTC) - timedelta(seconds=30)


async def found(jobs, kind, phrase=""):
    """The finding of this kind, once it is the only one."""

    async def alone():
        findings = await jobs.doctor()
        return (
            [each.kind for each in findings] == [kind]
            and phrase in findings[0].problem
            and findings
        )

    return (await eventually(alone))[0]


async def clears(jobs):
    async def healthy():
        return not await jobs.doctor()

    await eventually(healthy)


def advised(finding, index=0):
    """The arguments of a command that the finding recommends."""
    return shlex.split(re.findall(r"`asyncjobs ([^`]+)`", finding.fix)[index])


@asynccontextmanager
async def web_app(jobs, **options):
    async def page(request):
        if "enqueue" in request.query:
            for _ in range(3):
                await jobs.enqueue("greet", run_at=a_while_ago())
        return web.Response()

    app = web.Application()
    app.router.add_get("/", page)
    asyncjobs.setup(app, jobs, **options)
    async with TestClient(TestServer(app)) as client:
        yield client


async def test_an_idle_or_briefly_busy_queue_has_no_findings(site):
    await site.add("greet", delay=3600)
    assert await site.jobs.doctor() == []
    async with running(cli_site.make_queue(concurrency=1)):
        await site.add("hang", 3)
        await counted(site.jobs, running=1, queued=2)
        result = await site.call("doctor")
    assert result[:2] == (0, "Nothing is holding jobs up: 1 runner alive, 2 jobs queued.\n")


async def test_no_runner(site):
    await site.add("greet", 2, run_at=a_while_ago())
    finding = await found(site.jobs, "no-runner")
    assert re.search(r"2 jobs of greet are waiting, the oldest for \d\d s", finding.problem)
    printed, as_json = await site.call("doctor"), await site.call("doctor", "--json")
    assert printed.status == as_json.status == 1
    assert finding.fix in printed.out
    assert [each["kind"] for each in json.loads(as_json.out)] == ["no-runner"]
    site.start(*advised(finding))
    await counted(site.jobs, done=2)
    assert (await site.call("doctor", "--json"))[:2] == (0, "[]\n")


async def test_a_schedule_with_no_runner(jobs):
    @jobs.task(every=3600)
    async def hourly():
        pass

    assert await jobs.doctor() == []
    advance(jobs, 3700)
    await found(jobs, "no-runner", "scheduled run of hourly is overdue")
    await jobs.run()
    assert await jobs.doctor() == []


@on_sqlite
async def test_a_stuck_job_that_the_configured_list_protects(site):
    async with cli_site.make_queue(reenable="all,-hang"):
        await site.strand()
    async with running(site.jobs):
        finding = await found(site.jobs, "stuck", "excludes this task")
        (site.folder / "release").touch()
        await site.call(*advised(finding))
        await counted(site.jobs, done=1)
        assert await site.jobs.doctor() == []


@on_sqlite
async def test_a_frozen_runner(site):
    await site.add("block")
    runner = site.start("run", "--wait")
    await site.pid_running("block")
    assert await site.jobs.doctor() == []
    advance(site.jobs, 20)
    finding = await found(site.jobs, "frozen")
    assert f"`kill -9 {runner.pid}`" in finding.fix
    os.kill(runner.pid, signal.SIGKILL)
    await finished(runner)
    await site.call(*advised(await found(site.jobs, "stuck"), 1))
    assert await site.jobs.doctor() == []


async def test_a_disabled_task(site):
    await site.jobs.disable("greet")
    assert await site.jobs.doctor() == []
    await site.add("greet")
    async with running(site.jobs):
        finding = await found(site.jobs, "disabled")
        assert finding.task == "greet"
        await site.call(*advised(finding))
        await counted(site.jobs, done=1)
        assert await site.jobs.doctor() == []


@on_sqlite
async def test_a_manual_task(site):
    await site.add("encode")
    site.start(*advised(await found(site.jobs, "manual")))
    await counted(site.jobs, done=1)
    assert await site.jobs.doctor() == []


async def test_a_task_that_no_runner_defines(site):
    @site.jobs.task(name="old$task")
    async def old():
        pass

    await old.enqueue()
    async with running(cli_site.make_queue()):
        finding = await found(site.jobs, "unknown-task")
        assert "'old$task'" in finding.fix
        await site.call(*advised(finding, 1))
        assert await site.jobs.doctor() == []


@on_sqlite
async def test_a_rate_limit(site):
    await site.add("rated", 3, run_at=a_while_ago())
    async with running(site.jobs):
        finding = await found(site.jobs, "limited", "rate_limit=(1, 3600)")
        await site.run(*advised(finding))
        await clears(site.jobs)


async def test_a_tasks_concurrency(database):
    def deployed(limit):
        jobs = asyncjobs.JobQueue(database, grace=0)

        @jobs.task(concurrency=limit)
        async def slow():
            await asyncio.Event().wait()

        return jobs

    async with deployed(1) as jobs, running(jobs):
        for _ in range(3):
            await jobs.enqueue("slow", run_at=a_while_ago())
        assert "Raise that limit" in (await found(jobs, "limited", "concurrency=1")).fix
    async with deployed(3) as jobs, running(jobs):
        await counted(jobs, running=3)
        assert await jobs.doctor() == []


@on_sqlite
async def test_every_slot_taken(site):
    await site.add("hang", 2, run_at=a_while_ago())
    async with running(cli_site.make_queue(concurrency=2)):
        await counted(site.jobs, running=2)
        await site.add("greet", delay=0.05)
        advance(site.jobs, 11)
        site.start(*advised(await found(site.jobs, "busy", "hang has 2 running")))
        await clears(site.jobs)


async def test_every_thread_taken(sqlite_file):
    release = threading.Event()

    def deployed(threads):
        jobs = asyncjobs.JobQueue(sqlite_file, threads=threads)
        jobs.task(lambda: release.wait(60), name="slow")
        return jobs

    async with deployed(1) as jobs, running(jobs):
        try:
            for _ in range(3):
                await jobs.enqueue("slow", run_at=a_while_ago())
            assert "threads=" in (await found(jobs, "backlog", "slow has 1 running")).fix
            async with running(deployed(2)):
                await clears(jobs)
                release.set()
        finally:
            release.set()


@on_sqlite
async def test_inflow_above_the_run_rate_and_the_rate_that_would_do(site):
    async with web_app(cli_site.make_queue(), run_rate=1) as client:
        for _ in range(10):
            await client.get("/?enqueue")
        finding = await found(
            site.jobs, "run-rate", "10 pages paid for 10 jobs at run_rate=1, and 30"
        )
    rate = float(re.search(r"Set run_rate=([\d.]+)", finding.fix)[1])
    assert 3 < rate < 4
    async with web_app(cli_site.make_queue(), run_rate=rate) as client:
        for _ in range(30):
            await client.get("/?enqueue")
        await clears(site.jobs)


@on_sqlite
async def test_a_backlog_under_a_numeric_rate_with_no_traffic(site):
    await site.add("greet", 2, run_at=a_while_ago())
    async with web_app(cli_site.make_queue(), run_rate=1):
        assert 'run_rate="auto"' in (await found(site.jobs, "no-traffic")).fix
    async with web_app(cli_site.make_queue(), run_rate="auto"):
        await counted(site.jobs, done=2)
        assert await site.jobs.doctor() == []


@on_sqlite
async def test_the_internal_connection_down(site):
    async with web_app(site.jobs, mode="internal", internal_url="unix:jobs.sock") as client:
        await client.get("/")
        finding = await found(site.jobs, "internal-down", "unix:jobs.sock cannot be reached")
        site.start(*advised(finding), "--unix", "jobs.sock")
        await clears(site.jobs)


async def test_a_task_that_blocks_the_loop(sqlite_file):
    def resize():
        time.sleep(0.3)

    async def resize_on_the_loop():
        resize()

    before, after = asyncjobs.JobQueue(sqlite_file), asyncjobs.JobQueue(sqlite_file)
    before.task(resize_on_the_loop, name="resize")
    after.task(resize)
    async with web_app(before):
        await before.enqueue("resize")
        finding = await found(before, "blocking")
        assert finding.task == "resize" and "plain def" in finding.fix
    async with web_app(after):
        await (await after.enqueue("resize")).result()
        assert await after.doctor() == []


@on_sqlite
async def test_advice_alone_leaves_the_exit_status_at_zero(site, database, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 45, 0))
    with closing(sqlite3.connect(database)) as apps_own:
        apps_own.execute("CREATE TABLE orders (id)")
    await found(site.jobs, "shared-file")
    status, out, _ = await site.call("doctor")
    assert status == 0
    assert out.startswith("shared-file:") and "Nothing is holding jobs up" in out


@on_sqlite
async def test_a_database_that_takes_no_writes_gives_exit_status_one(site, database, monkeypatch):
    with closing(sqlite3.connect(database, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        problem = writability.problem

        async def then_unlock(store):
            # The command waits for its trial write before it exits.
            try:
                return await problem(store)
            finally:
                loop.call_soon_threadsafe(holder.rollback)

        loop = asyncio.get_running_loop()
        with monkeypatch.context() as patch:
            patch.setattr(writability, "LONGEST_WAIT", 0.1)
            patch.setattr(writability, "problem", then_unlock)
            status, out, _ = await site.call("doctor")
    assert status == 1
    assert out.startswith("unwritable:") and "Nothing is holding jobs up" not in out
    assert (await site.call("doctor")).status == 0


@on_sqlite
async def test_a_locked_database_gives_operators_no_advice_for_programmers(
    site, database, monkeypatch
):
    monkeypatch.setattr("asyncjobs.store.sqlite.connection.PATIENCE", 0.05)
    with closing(sqlite3.connect(database, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        doctor, disable = await site.call("doctor"), await site.call("disable", "greet")
    assert doctor.out.startswith("unwritable:")
    assert disable.refused("stayed locked", "end the transaction")
    assert "using(" not in doctor.out + disable.err
