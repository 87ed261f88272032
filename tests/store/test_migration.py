"""Migrating a database of the previous format, while things go on around it or go wrong."""

import asyncio
import sqlite3
from contextlib import closing
from subprocess import PIPE

import pytest

import asyncjobs
from asyncjobs.cli import main
from tests.store.test_stored_data import LATER, restore, schema_of
from tests.support.cli import finished
from tests.support.postgres import ask, connected
from tests.support.queues import eventually, on_sqlite

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)

MIGRATE_WHEN_TOLD = """
import sys, asyncjobs.cli, asyncjobs.cli.commands.migrate, asyncjobs.store.postgres
print("ready", flush=True)
input()
sys.exit(asyncjobs.cli.main(["migrate", "--db", sys.argv[1]]))
"""

DIE_HALF_WAY = """
import os, sys, asyncjobs.cli
from asyncjobs.store.schema.flavours import Flavour

def spelled(self, sql, original=Flavour.spelled):
    if "asyncjobs_delayed_by_priority" in sql:
        os.kill(os.getpid(), 9)
    return original(self, sql)

Flavour.spelled = spelled
asyncjobs.cli.main(["migrate", "--db", sys.argv[1]])
"""

WAITING_FOR_A_TABLE = "SELECT count(*) FROM pg_locks WHERE locktype = 'relation' AND NOT granted"
ACCESS_TO_TABLES = """SELECT relnamespace, relowner,
    ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
    EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
FROM pg_class WHERE relkind = 'r'"""


@pytest.fixture
async def old(database):
    await restore(database, 1)
    return database


@pytest.fixture
def command(capsys):
    """Runs the command line. Gives its exit status and all that it printed."""

    async def run(*words):
        status = await asyncio.to_thread(main, words)
        return status, "".join(capsys.readouterr())

    return run


async def stored_jobs(database, queue=asyncjobs.JobQueue.existing):
    async with queue(database) as jobs:
        return len(await jobs.list())


async def test_only_migrate_changes_an_older_database_that_is_named_by_db(old, command):
    before = await schema_of(old)
    with pytest.raises(asyncjobs.StoreError, match=r"format 1.*`asyncjobs migrate`"):
        await stored_jobs(old)
    status, printed = await command("show", "--db", old)
    assert status == 2 and "asyncjobs migrate" in printed
    assert await schema_of(old) == before
    for saying in ("from format 1 to 2", "Nothing to do"):
        status, printed = await command("migrate", "--db", old)
        assert status == 0 and saying in printed
    assert await stored_jobs(old) == LATER


async def test_migrate_creates_the_queue_of_an_app(database, spawn, tmp_path):
    (tmp_path / "mysite.py").write_text(
        f"import asyncjobs\njobs = asyncjobs.JobQueue({database!r})"
    )
    words = ("-m", "asyncjobs", "migrate", "--app", "mysite:jobs")
    assert "Created a queue" in (await finished(spawn(*words, stdout=PIPE))).out
    assert await stored_jobs(database) == 0


async def test_of_eight_processes_at_once_exactly_one_migrates(old, spawn):
    options = {"stdin": PIPE, "stdout": PIPE, "forked": True}
    processes = [spawn("-c", MIGRATE_WHEN_TOLD, old, **options) for _ in range(8)]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    results = [await finished(process) for process in processes]
    assert [result.status for result in results] == [0] * 8
    assert sorted(result.out.split()[0] for result in results) == ["Migrated", *["Nothing"] * 7]
    assert await stored_jobs(old) == LATER


async def test_a_migration_that_is_killed_half_way_leaves_no_trace(old, spawn):
    before = await schema_of(old)
    assert (await finished(spawn("-c", DIE_HALF_WAY, old, forked=True))).status == -9
    assert await schema_of(old) == before
    assert await stored_jobs(old, asyncjobs.JobQueue) == LATER


@on_sqlite
async def test_opening_waits_longer_for_a_migration_than_for_a_commit(old, monkeypatch):
    monkeypatch.setattr("asyncjobs.store.sqlite.connection.PATIENCE", 0.05)
    with closing(sqlite3.connect(old, isolation_level=None)) as other:
        other.execute("PRAGMA journal_mode = WAL")
        other.execute("BEGIN IMMEDIATE")
        opening = asyncio.create_task(stored_jobs(old, asyncjobs.JobQueue))
        await asyncio.wait([opening], timeout=0.4)
        assert not opening.done()
    assert await opening == LATER


@on_postgres
@pytest.mark.parametrize("holds", ["nothing", "format 1"])
async def test_a_user_without_the_rights_is_told_what_to_run(database, holds, command):
    user = f"app_{database.rpartition('/')[2]}"
    async with connected(database) as owner:
        await owner.execute(f"CREATE ROLE {user} LOGIN; REVOKE ALL ON SCHEMA public FROM PUBLIC")
        await owner.execute(f"GRANT USAGE ON SCHEMA public TO {user}")
        rights = "GRANT SELECT, INSERT, UPDATE, DELETE ON"
        if holds == "nothing":
            await owner.execute(f"ALTER DEFAULT PRIVILEGES {rights} TABLES TO {user}")
        else:
            await restore(database, 1)
            await owner.execute(f"{rights} ALL TABLES IN SCHEMA public TO {user}")
    jobs = asyncjobs.JobQueue(database.replace("postgres@", f"{user}@"))
    task = jobs.task(name="fresh", rate_limit=(5, 1))(lambda: "done")
    with pytest.raises(asyncjobs.StoreError, match="`asyncjobs migrate"):
        await jobs.run()
    assert (await command("migrate", "--db", database))[0] == 0
    async with jobs:
        job = await task.enqueue()
        await jobs.run()
        assert await job.result() == "done"


@on_postgres
@pytest.mark.parametrize("has_grants", [False, True])
async def test_new_tables_get_the_owner_and_privileges_of_the_jobs_table(old, has_grants, command):
    owner, app, other = (f'"{role} {old.rpartition("/")[2]}"' for role in ("Own", "App", "Other"))
    async with connected(old) as admin:
        before = await admin.fetchval("SELECT array_agg(oid) FROM pg_class")
        await admin.execute(
            f"CREATE ROLE {owner}; CREATE ROLE {app}; CREATE ROLE {other};"
            f"ALTER TABLE asyncjobs_jobs OWNER TO {owner}; CREATE SCHEMA postgres;"
            f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {other}"
        )
        if has_grants:
            await admin.execute(
                f"GRANT INSERT, UPDATE ON asyncjobs_jobs TO {app} WITH GRANT OPTION;"
                "GRANT SELECT ON asyncjobs_jobs TO PUBLIC"
            )
        assert (await command("migrate", "--db", old))[0] == 0
        [jobs] = await admin.fetch(f"{ACCESS_TO_TABLES} AND relname = 'asyncjobs_jobs'")
        added = await admin.fetch(f"{ACCESS_TO_TABLES} AND oid <> ALL($1)", before)
    assert added and added == [jobs] * len(added)


@on_postgres
async def test_a_migration_that_waits_for_the_app_lets_others_work(old):
    async with connected(old) as app, connected(old) as other:
        await other.execute("SET lock_timeout = '3s'")
        async with app.transaction():
            await app.execute("UPDATE asyncjobs_jobs SET priority = 1 WHERE id = 1")
            opening = [asyncio.create_task(stored_jobs(old, asyncjobs.JobQueue)) for _ in range(3)]
            for _ in range(2):
                await eventually(lambda: other.fetchval(WAITING_FOR_A_TABLE))
                await other.execute("UPDATE asyncjobs_jobs SET priority = 1 WHERE id = 2")
            assert not any(each.done() for each in opening)
    assert await asyncio.gather(*opening) == [LATER] * 3


@on_postgres
async def test_a_migration_gives_up_on_a_transaction_that_never_ends(old, monkeypatch):
    monkeypatch.setattr("asyncjobs.store.schema.migrations.PATIENCE", 0.2)
    async with connected(old) as app, app.transaction():
        await app.execute("SELECT FROM asyncjobs_jobs")
        with pytest.raises(asyncjobs.StoreError, match="another transaction kept using"):
            await stored_jobs(old, asyncjobs.JobQueue)
    assert await ask(old, "SELECT version FROM asyncjobs_format") == 1
