"""`asyncjobs copy`."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path
from subprocess import PIPE

import pytest

import asyncjobs
from asyncjobs import JobQueue, StoreError, current_job
from asyncjobs.admin import copying
from asyncjobs.store.operations import nonces
from asyncjobs.store.schema.tables import TABLES
from asyncjobs.store.sql import Query
from tests.support.cli import Site, finished

LARGE = "ü" * 150_000
DIES_HALF_WAY = """
import asyncio, os, signal, sys
from asyncjobs.admin import copying

def progress(doing, done, total):
    if doing == sys.argv[1] and done > total / 3:
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(copying.copy(*sys.argv[2:], progress))
"""
CRASHES = """
import asyncio, os, sys, asyncjobs
jobs = asyncjobs.JobQueue(sys.argv[1])
crash = jobs.task(lambda: os._exit(3), name="crash")

async def main():
    async with jobs:
        await crash.enqueue()
        await jobs.run()

asyncio.run(main())
"""


@pytest.fixture
def command(tmp_path, spawn, capsys):
    return Site(None, tmp_path, spawn, capsys).call


def shop(database):
    jobs = JobQueue(database, metadata=lambda: {"user": "ada"})
    jobs.task(lambda: None, name="crash")

    @jobs.task(name="echo", rate_limit=(10_000, 60))
    async def echo(text=""):
        return text

    @jobs.task(name="deliver", group_by="customer", in_order_by="customer")
    async def deliver(customer):
        pass

    @jobs.task(name="decline", max_attempts=1)
    async def decline():
        current_job().set_progress(1 / 3)
        raise ValueError("declined")

    @jobs.task(name="fulfil")
    async def fulfil():
        job = current_job()
        paid = await job.step("charge", lambda: f"paid at attempt {job.attempt}")
        label = await job.run("label", echo.call("label"))
        await job.wait_for("approved", timeout=None)
        return [paid, label, (await job.wait_for("early", timeout=None)).value]

    return jobs, echo


async def fill(database, plain=0):
    """Store every kind of job, and return the id of a workflow that is asleep."""
    jobs, echo = shop(database)
    async with jobs:
        workflow = await jobs.enqueue("fulfil", idempotency_key="order-7")
        await workflow.signal("early", "🎉")
        await jobs.enqueue("decline")
        await echo.enqueue(LARGE)
        await jobs.run()
        await jobs.disable("deliver", group="Ünal")
        for customer in ("Ünal", "Ünal", "bob"):
            await jobs.enqueue("deliver", {"customer": customer})
        # The stores sort these differently, and they fill more than a page.
        for number in range(150):
            await echo.schedule(f"{'aB_ é'[number % 5]}{number}", cron="0 0 1 1 *")
        await echo.enqueue_many([{"text": LARGE}] * 6 + [{}] * plain)
        await echo.using(unique_key="k", delay=3600, expires=60).enqueue()
        await jobs.cancel(await echo.using(group="gone").enqueue())
        await jobs.purge(group="gone")
    return workflow.id


async def contents(database):
    """Every row of every table, read without the code under test."""

    def read(tx):
        found = {}
        for name, table in TABLES.items():
            rows = yield Query(f"SELECT {', '.join(table.columns)} FROM {name}", bulky=True)
            found[name] = sorted(map(tuple, rows), key=repr)
        return found

    async with JobQueue.existing(database) as jobs:
        return await jobs.engine.current().store.read(read)


async def test_every_kind_of_job_goes_to_postgresql_and_back_and_finishes(
    sqlite_file, postgres_url, tmp_path, command, spawn
):
    workflow = await fill(sqlite_file)
    assert await asyncio.to_thread(spawn("-c", CRASHES, sqlite_file, forked=True).wait) == 3
    async with JobQueue.existing(sqlite_file) as jobs:
        await jobs.engine.current().store.write(nonces.spend, "once", 2**62)
        last = await jobs.enqueue("echo", group="last")
        await jobs.purge(group="last")
    original, back = await contents(sqlite_file), str(tmp_path / "back.db")
    # Only PostgreSQL writes receipts.
    assert [name for name, rows in original.items() if not rows] == ["asyncjobs_receipts"]
    file = Path(sqlite_file).read_bytes()

    # An app that was started on the target too early has left its tasks there.
    async with JobQueue(postgres_url) as early:
        early.task(lambda: None, name="fulfil")
        await early.tasks()
    there = await command("copy", "--from", sqlite_file, "--to", postgres_url)
    assert f"verified {len(original['asyncjobs_jobs'])} jobs" in there.out, there
    assert "rows" in there.err
    assert (await command("copy", "--from", postgres_url, "--to", back)).status == 0
    assert await contents(postgres_url) == original
    assert await contents(back) == original
    assert Path(sqlite_file).read_bytes() == file

    for database in (postgres_url, back):
        jobs, echo = shop(database)
        async with jobs:
            assert (await echo.enqueue()).id == last.id + 1
            job = await jobs.enqueue("fulfil", idempotency_key="order-7")
            assert job.id == workflow
            await job.signal("approved")
            assert await jobs.enable("deliver", group="Ünal")
            assert await jobs.retry(state="delayed", key="k") == 1
            await jobs.run()
            assert await job.result(0) == ["paid at attempt 1", "label", "🎉"]
            unfinished = [job for job in await jobs.list() if job.state != "done"]
            assert [job.error for job in unfinished] == ["ValueError: declined"]
            large = await jobs.list(search="üü")
            assert [await job.result(0) for job in large] == [LARGE] * 7


async def test_a_copy_that_was_killed_cannot_be_used_and_can_be_run_again(
    database, tmp_path, command, spawn
):
    source = str(tmp_path / "source.db")
    await fill(source, plain=1500)
    for doing in ("Copying", "Verifying the source"):
        process = spawn("-c", DIES_HALF_WAY, doing, source, database, forked=True, stderr=PIPE)
        assert (await finished(process)).status == -9
        with pytest.raises(StoreError, match="unfinished copy"):
            await shop(database)[0].run()
    onward = await command("copy", "--from", database, "--to", tmp_path / "onward.db")
    assert onward.refused("unfinished copy")
    assert (await command("copy", "--from", source, "--to", database)).status == 0
    assert await contents(database) == await contents(source)
    assert (await command("copy", "--from", source, "--to", database)).refused("finished copy")


async def test_a_live_source_or_a_used_target_is_refused_and_nothing_changes(
    database, tmp_path, command
):
    other, missing = str(tmp_path / "other.db"), tmp_path / "missing.db"
    async with JobQueue(other):
        pass
    jobs, echo = shop(database)
    async with jobs:
        running = asyncio.create_task(jobs.run(wait=True))
        await (await echo.enqueue()).result()
        live = await command("copy", "--from", database, "--to", missing)
        assert live.refused("in use by 1 runner", "stop the app")
        await jobs.purge()
        assert (await command("copy", "--from", other, "--to", database)).refused("in use")
        running.cancel()
        await asyncio.wait([running])
        await echo.schedule("ada", every=60)
        assert (await command("copy", "--from", other, "--to", database)).refused("1 schedule")
        await echo.enqueue()
    before = await contents(database)
    assert (await command("copy", "--from", other, "--to", database)).refused("1 job already")
    assert (await command("copy", "--from", database, "--to", database)).refused("same queue")
    assert (await command("copy", "--from", missing, "--to", database)).refused("does not exist")
    assert (await command("copy", "--from", database)).refused("--to")
    assert await contents(database) == before
    assert not missing.exists()


async def test_a_target_of_the_previous_release_is_not_even_migrated(
    sqlite_file, tmp_path, command
):
    old = tmp_path / "old.db"
    with closing(sqlite3.connect(old)) as connection:
        connection.executescript((Path(__file__).parents[1] / "formats/1-sqlite.sql").read_text())
    before = old.read_bytes()
    async with asyncjobs.JobQueue(sqlite_file):
        assert (await command("copy", "--from", sqlite_file, "--to", old)).refused("format 1")
    assert old.read_bytes() == before


@pytest.mark.parametrize(
    ("changed", "sql", "error"),
    [
        ("jobs.db", "UPDATE asyncjobs_jobs SET priority = 9", "changed while"),
        ("copy.db", "UPDATE asyncjobs_jobs SET priority = 9", "differs from what was copied"),
        ("copy.db", "UPDATE asyncjobs_format SET secret = secret || '2'", "another copy"),
    ],
)
async def test_a_change_during_the_copy_is_noticed(sqlite_file, tmp_path, changed, sql, error):
    jobs, echo = shop(sqlite_file)
    async with jobs:
        await echo.enqueue()

    def progress(doing, done, total):
        if doing == "Copying" and done == total:
            with closing(sqlite3.connect(tmp_path / changed)) as connection, connection:
                connection.execute(sql)

    with pytest.raises(StoreError, match=error):
        await copying.copy(sqlite_file, tmp_path / "copy.db", progress)
    with pytest.raises(StoreError, match="unfinished copy"):
        await contents(tmp_path / "copy.db")
