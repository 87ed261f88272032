"""Enqueueing inside the app's own transaction, with `using(connection=)`."""

import asyncio
import logging
import sqlite3
import sys
from contextlib import asynccontextmanager, closing, suppress
from itertools import product

import aiosqlite
import asyncpg
import psycopg
import pytest
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_sessionmaker,
    create_async_engine,
)

import asyncjobs
from asyncjobs.store.sqlite import connection as sqlite_connection
from tests.support.postgres import Proxy, ask, connected
from tests.support.queues import eventually, is_postgres, on_sqlite, reaches, running


class ChangedMind(Exception):
    pass


async def echo(text: str) -> str:
    return text


@asynccontextmanager
async def on_the_driver(database):
    if is_postgres(database):
        async with connected(database) as connection, connection.transaction():
            yield connection
    else:
        async with aiosqlite.connect(database) as connection:
            yield connection
            await connection.commit()


@asynccontextmanager
async def engine_for(database, driver="asyncpg"):
    on_postgres = database.replace("postgresql:", f"postgresql+{driver}:")
    engine = create_async_engine(
        on_postgres if is_postgres(database) else f"sqlite+aiosqlite:///{database}"
    )
    try:
        yield engine
    finally:
        await engine.dispose()


@asynccontextmanager
async def in_a_session(database):
    async with engine_for(database) as engine, AsyncSession(engine) as session, session.begin():
        yield session


@asynccontextmanager
async def on_an_engine(database):
    async with engine_for(database) as engine, engine.begin() as connection:
        yield connection


@asynccontextmanager
async def on_psycopg(database):
    async with await psycopg.AsyncConnection.connect(database) as connection:
        yield connection


@asynccontextmanager
async def in_a_psycopg_session(database):
    async with engine_for(database, "psycopg") as engine, AsyncSession(engine) as s, s.begin():
        yield s


# Each `transaction` has run no statement, and commits unless its block raises.
in_each_transaction = pytest.mark.parametrize(
    ("database", "transaction"),
    [
        *product(["sqlite", "postgres"], [on_the_driver, in_a_session, on_an_engine]),
        *product(["postgres"], [on_psycopg, in_a_psycopg_session]),
    ],
    indirect=["database"],
)


@in_each_transaction
async def test_jobs_exist_only_once_the_transaction_commits(jobs, transaction):
    task = jobs.task(echo)
    async with running(jobs):
        async with transaction(jobs.database) as connection:
            job = await task.using(connection=connection).enqueue("one")
            many = await task.using(connection=connection).enqueue_many([{"text": "x" * 5000}] * 2)
            assert await jobs.list() == []
        assert [await each.result(30) for each in (job, *many)] == ["one", *["x" * 5000] * 2]


@in_each_transaction
async def test_a_rollback_leaves_no_job_even_as_the_first_statement(jobs, transaction):
    task = jobs.task(echo)
    waiting = await task.using(unique_key="key").enqueue("before")
    with suppress(ChangedMind):
        async with transaction(jobs.database) as connection:
            inside = task.using(connection=connection)
            await inside.enqueue("plain")
            await inside.using(after=[task.call("child")]).enqueue("parent")
            assert (await inside.using(unique_key="key").enqueue("after")).id == waiting.id
            raise ChangedMind
    assert [job.arguments for job in await jobs.list()] == [{"text": "before"}]


async def test_keys_and_batches_work_inside_a_transaction(jobs):
    task = jobs.task(echo)
    async with on_the_driver(jobs.database) as connection:
        inside = task.using(connection=connection)
        twins = [await inside.using(unique_key="key").enqueue(text) for text in ("old", "new")]
        parent = await inside.using(after=[task.call("a"), task.call("b")]).enqueue("parent")
    await jobs.run()
    assert twins[0].id == twins[1].id
    assert await twins[0].result() == "new"
    assert [await child.result() for child in await parent.children()] == ["a", "b"]
    await reaches(jobs, parent, "done")


@pytest.mark.parametrize("has_a_queue", [False, True])
async def test_a_connection_to_another_database_is_refused_and_stays_usable(
    jobs, request, tmp_path, has_a_queue
):
    task = jobs.task(echo)
    other = str(tmp_path / "other.db")
    if is_postgres(jobs.database):
        other = request.getfixturevalue("postgres").create_database()
    if has_a_queue:
        async with asyncjobs.JobQueue(other):
            pass
    async with on_the_driver(other) as connection:
        with pytest.raises(asyncjobs.InvalidValue, match="one transaction can only cover both"):
            await task.using(connection=connection).enqueue("misplaced")
        await connection.execute("CREATE TABLE still_usable (id INTEGER)")
    assert await jobs.list() == []


async def test_anything_but_a_connection_is_refused(jobs):
    async with engine_for(jobs.database) as engine:
        with pytest.raises(asyncjobs.InvalidType, match="not AsyncEngine"):
            await jobs.task(echo).using(connection=engine).enqueue("text")


async def test_an_app_that_holds_sqlites_lock_is_told_that_it_waits_for_itself(
    sqlite_file, monkeypatch
):
    monkeypatch.setattr(sqlite_connection, "PATIENCE", 0.2)
    jobs = asyncjobs.JobQueue(sqlite_file)
    task = jobs.task(echo)
    async with jobs, on_the_driver(sqlite_file) as connection:
        await connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(asyncjobs.StoreError, match=r"waiting for itself.*using\(connection="):
            await task.enqueue("text")


@pytest.mark.parametrize("second_has_one", [False, True])
async def test_postgres_transactions_that_race_for_a_key_share_one_job(
    postgres_url, second_has_one
):
    jobs = asyncjobs.JobQueue(postgres_url)
    keyed = jobs.task(echo).using(unique_key="key")
    async with jobs, on_the_driver(postgres_url) as other:
        async with on_the_driver(postgres_url) as connection:
            first = await keyed.using(connection=connection).enqueue("first")
            rival = keyed.using(connection=other) if second_has_one else keyed
            second = asyncio.create_task(rival.enqueue("second"))
            waits = "SELECT count(*) FROM pg_locks WHERE NOT granted"
            if second_has_one:
                await eventually(lambda: ask(postgres_url, waits))
            else:
                # This shares the rival's first commit.
                await asyncio.create_task(keyed.using(unique_key="free").enqueue("beside"))
            assert not second.done()
        assert ((await second).id, (await second).arguments) == (first.id, {"text": "second"})


async def test_a_pooled_asyncpg_connection_outside_a_transaction_commits_at_once(postgres_url):
    jobs = asyncjobs.JobQueue(postgres_url)
    task = jobs.task(echo)
    async with (
        jobs,
        asyncpg.create_pool(postgres_url, min_size=1) as pool,
        pool.acquire() as connection,
    ):
        job = await task.using(connection=connection).enqueue("text")
        assert not connection.is_in_transaction()
        assert (await jobs.get(job.id)).state == "queued"


async def test_a_snapshot_that_cannot_see_its_twin_is_told_to_run_again(postgres_url):
    jobs = asyncjobs.JobQueue(postgres_url)
    keyed = jobs.task(echo).using(unique_key="key")
    async with jobs, connected(postgres_url) as connection:
        await connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        await keyed.enqueue("unseen")
        with pytest.raises(asyncjobs.StoreError, match="run the transaction again"):
            await keyed.using(connection=connection).enqueue("text")


async def texts(jobs):
    return sorted(job.arguments["text"] for job in await jobs.list(limit=1000))


@in_each_transaction
async def test_enqueues_may_be_gathered_on_one_connection(jobs, transaction):
    task = jobs.task(unique=True)(echo)
    async with transaction(jobs.database) as connection:
        stored = await asyncio.gather(*map(task.using(connection=connection).enqueue, "aab"))
    assert stored[0] == stored[1] != stored[2]
    assert await texts(jobs) == ["a", "b"]


async def test_a_session_that_is_scoped_by_task_is_the_callers(jobs):
    task = jobs.task(echo)
    async with engine_for(jobs.database) as engine:
        scoped = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        await task.using(connection=scoped).enqueue("text")
        await scoped.commit()
        await scoped.remove()
    assert await texts(jobs) == ["text"]


async def refuse_children(connection):
    """Makes a batch fail after its parent has been written."""
    if isinstance(connection, aiosqlite.Connection):
        await connection.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON asyncjobs_jobs WHEN new.parent "
            "BEGIN SELECT RAISE(ABORT, 'refused'); END"
        )
    else:
        await connection.execute(
            "ALTER TABLE asyncjobs_jobs ADD CONSTRAINT refused CHECK (parent IS NULL)"
        )


async def test_a_failed_enqueue_is_undone_and_the_transaction_goes_on(jobs):
    task = jobs.task(echo)
    # Registering a task reads the table of jobs, which PostgreSQL locks to alter it.
    await jobs.tasks()
    async with on_the_driver(jobs.database) as connection:
        await refuse_children(connection)
        inside = task.using(connection=connection)
        await inside.enqueue("before")
        with pytest.raises(Exception, match="refused"):
            await inside.using(after=[task.call("child")]).enqueue("parent")
        await inside.enqueue("after")
    assert await texts(jobs) == ["after", "before"]


@on_sqlite
@pytest.mark.parametrize("isolation_level", ["DEFERRED", None])
async def test_a_failed_enqueue_undoes_no_statement_that_ran_beside_it(jobs, isolation_level):
    task = jobs.task(echo)
    async with aiosqlite.connect(jobs.database, isolation_level=isolation_level) as connection:
        await connection.execute("CREATE TABLE pages (id INTEGER)")
        await refuse_children(connection)
        batch = task.using(connection=connection, after=[task.call("child")])
        with pytest.raises(sqlite3.IntegrityError):
            await batch.enqueue("alone")
        assert not connection.in_transaction
        failing, written = asyncio.create_task(batch.enqueue("parent")), 0
        while not failing.done():
            await connection.execute("INSERT INTO pages VALUES (1)")
            written += 1
        await connection.commit()
        assert isinstance(failing.exception(), sqlite3.IntegrityError)
        assert await connection.execute_fetchall("SELECT count(*) FROM pages") == [(written,)]
    assert await texts(jobs) == []


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_statement_between_two_of_ours_is_kept_on_postgres(postgres_url, nested, cancelled):
    jobs = asyncjobs.JobQueue(postgres_url)
    task = jobs.task(echo)
    async with jobs, connected(postgres_url) as connection:
        await connection.execute("CREATE TABLE pages (id INTEGER)")
        batch = task.using(connection=connection, after=[task.call("child")])
        await batch.enqueue("parent")
        written, stored = 0, 1
        for skipped in range(10):
            if nested:
                await connection.execute("BEGIN")
            call = asyncio.create_task(batch.enqueue("parent"))
            # Try in every pass of the loop, from a later moment each time.
            for _ in range(skipped**2):
                await asyncio.sleep(0)
            while not call.done():
                with suppress(asyncpg.InterfaceError):
                    await connection.execute("INSERT INTO pages VALUES (1)")
                    written += 1
                    break
                await asyncio.sleep(0)
            if cancelled:
                call.cancel()
            with suppress(asyncio.CancelledError):
                stored += bool(await call)
            assert connection.is_in_transaction() == nested
            await connection.execute("COMMIT")
        assert await connection.fetchval("SELECT count(*) FROM pages") == written > 0
        found = await texts(jobs)
        assert found.count("parent") == found.count("child") >= stored


async def test_an_enqueue_that_outlives_its_postgres_transaction_stores_nothing(postgres_url):
    jobs = asyncjobs.JobQueue(postgres_url)
    task = jobs.task(echo)
    async with jobs, connected(postgres_url) as connection:
        await connection.execute("BEGIN")
        call = asyncio.create_task(task.using(connection=connection).enqueue("text"))
        await asyncio.sleep(0)
        await connection.execute("ROLLBACK")
        with pytest.raises(asyncjobs.StoreError, match="transaction ended"):
            await call
        assert await texts(jobs) == []


async def test_an_enqueue_that_waits_for_a_lock_can_be_cancelled(jobs):
    keyed = jobs.task(echo).using(unique_key="key")
    on_postgres = is_postgres(jobs.database)
    patient = (
        connected(jobs.database) if on_postgres else aiosqlite.connect(jobs.database, timeout=60)
    )
    async with patient as connection, on_the_driver(jobs.database) as holder:
        await keyed.using(connection=holder).enqueue("held")
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.1):
                await keyed.using(connection=connection).enqueue("waiting")
        await connection.execute("SELECT 1")
        assert not (connection.is_in_transaction() if on_postgres else connection.in_transaction)
    assert await texts(jobs) == ["held"]


async def test_a_cancelled_enqueue_closes_a_connection_whose_server_is_silent(
    postgres_url, monkeypatch
):
    monkeypatch.setattr("asyncjobs.store.postgres.on_asyncpg.PATIENCE", 0.1)
    jobs = asyncjobs.JobQueue(postgres_url)
    task = jobs.task(echo)
    async with jobs, Proxy(postgres_url) as proxy, connected(proxy.url) as connection:
        await task.using(connection=connection).enqueue("heard")
        proxy.go_silent()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await task.using(connection=connection).enqueue("unheard")
        assert connection.is_closed()


class Autocommitting(sqlite3.Connection):
    """Python 3.12's `autocommit=True`, as far as it shows from outside."""

    autocommit = True

    def commit(self):
        pass


AUTOCOMMIT = {"autocommit": True} if sys.version_info >= (3, 12) else {"factory": Autocommitting}


@on_sqlite
@pytest.mark.parametrize("options", [AUTOCOMMIT, {"isolation_level": None}])
async def test_a_connection_that_commits_each_statement_commits_the_job(jobs, options):
    task = jobs.task(echo)
    async with aiosqlite.connect(jobs.database, **options) as connection:
        await task.using(connection=connection).enqueue("at once")
        assert not connection.in_transaction
        await connection.execute("BEGIN")
        await task.using(connection=connection).enqueue("rolled back")
        await connection.execute("ROLLBACK")
        assert await texts(jobs) == ["at once"]


@on_sqlite
async def test_a_connection_keeps_its_settings_and_its_log_gets_no_arguments(jobs, caplog):
    task = jobs.task(unique=True)(echo)
    caplog.set_level(logging.DEBUG, "aiosqlite")
    async with aiosqlite.connect(jobs.database, timeout=7) as connection:
        connection.text_factory = bytes
        connection.row_factory = lambda cursor, row: {"value": row[0]}
        for text in ("hunter2", "hunter2", "hunter2" * 1000):
            await task.using(connection=connection).enqueue(text)
        await connection.commit()
        for sql, value in [
            ("PRAGMA busy_timeout", 7000),
            ("PRAGMA wal_autocheckpoint", 1000),
            ("SELECT 'text'", b"text"),
        ]:
            assert await connection.execute_fetchall(sql) == [{"value": value}]
    assert len(await texts(jobs)) == 2
    assert "executing" in caplog.text
    assert "hunter2" not in caplog.text


@on_sqlite
async def test_the_first_statement_of_a_deferred_transaction_waits_for_the_lock(jobs):
    task = jobs.task(echo)
    async with on_the_driver(jobs.database) as connection:
        await connection.execute("BEGIN")
        async with on_the_driver(jobs.database) as rival:
            await task.using(connection=rival).enqueue("first")
            call = asyncio.create_task(task.using(connection=connection).enqueue("second"))
            await asyncio.wait([call], timeout=0.2)
        await call
    assert await texts(jobs) == ["first", "second"]


@on_sqlite
async def test_a_connection_that_cannot_write_now_is_told_why(jobs):
    task = jobs.task(echo)
    async with aiosqlite.connect(jobs.database, isolation_level=None) as connection:
        inside = task.using(connection=connection)
        await connection.executescript("CREATE TABLE pages (id); BEGIN; SELECT * FROM pages")
        await task.enqueue("newer")
        with pytest.raises(asyncjobs.StoreError, match="run the transaction again"):
            await inside.enqueue("stale")
        await connection.rollback()
        async with connection.execute("INSERT INTO pages VALUES (1), (2) RETURNING id"):
            with pytest.raises(asyncjobs.StoreError, match="first fetch"):
                await inside.enqueue("in between")
    with pytest.raises(asyncjobs.StoreError, match="is closed"):
        await inside.enqueue("late")
    with closing(sqlite3.connect(jobs.database)) as other:
        assert other.execute("SELECT count(*) FROM pages").fetchall() == [(2,)]
