"""Enqueueing inside the transaction of a synchronous connection or session."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy
import sqlmodel
from psycopg.rows import dict_row
from sqlalchemy.orm import scoped_session, sessionmaker

import asyncjobs
from asyncjobs.store.sqlite import connection as sqlite_connection
from tests.support.postgres import ask
from tests.support.queues import eventually, is_postgres, on_sqlite, running

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
AWKWARD = 'a "quoted" \\ 100% $1 {text}, :name NULL ü'


class ChangedMind(Exception):
    pass


async def echo(text: str) -> str:
    return text


async def texts(jobs):
    return sorted(job.arguments["text"] for job in await jobs.list())


def raw(driver, database):
    """A connection with the row and cursor classes that an app might choose."""
    if driver == "psycopg":
        return psycopg.connect(database, row_factory=dict_row, cursor_factory=psycopg.ClientCursor)
    if driver == "psycopg2":
        return psycopg2.connect(database, cursor_factory=psycopg2.extras.RealDictCursor)
    connection = sqlite3.connect(database)
    connection.row_factory = sqlite3.Row
    return connection


def drivers_for(database):
    return ["psycopg", "psycopg2"] if is_postgres(database) else ["pysqlite"]


@contextmanager
def engine_for(driver, database):
    url = database.replace("postgresql:", f"postgresql+{driver}:")
    engine = sqlalchemy.create_engine(url if is_postgres(database) else f"sqlite:///{database}")
    try:
        yield engine
    finally:
        engine.dispose()


def connections(database):
    """Each kind in turn, before it has run any statement."""
    for driver in drivers_for(database):
        with closing(raw(driver, database)) as connection:
            yield connection
        with engine_for(driver, database) as engine:
            with engine.connect() as connection:
                yield connection
            with sqlmodel.Session(engine) as session:
                yield session
            scoped = scoped_session(sessionmaker(engine))
            yield scoped
            scoped.remove()


async def test_jobs_exist_only_if_the_transaction_commits(jobs):
    task = jobs.task(echo)

    def view(connection):
        inside = task.using(connection=connection)
        inside.enqueue_sync("rolled back")
        inside.using(after=[task.call("child")]).enqueue_sync("parent")
        connection.rollback()
        one = inside.enqueue_sync(AWKWARD)
        many = jobs.blocking(inside.enqueue_many([{"text": AWKWARD}, {"text": "x" * 5000}]))
        old, new = (inside.using(unique_key=AWKWARD).enqueue_sync(text) for text in ("old", "new"))
        assert old == new
        assert jobs.blocking(jobs.list()) == []
        connection.commit()
        results = [jobs.blocking(job.result(30)) for job in (one, *many, old)]
        assert results == [AWKWARD, AWKWARD, "x" * 5000, "new"]
        return jobs.blocking(jobs.purge())

    async with running(jobs):
        stored = await asyncio.to_thread(lambda: list(map(view, connections(jobs.database))))
    assert stored == [4] * 4 * len(drivers_for(jobs.database))


async def test_a_failed_enqueue_is_undone_and_leaves_the_transaction_as_it_was(jobs):
    task = jobs.task(echo)
    refuse = (
        "ALTER TABLE asyncjobs_jobs ADD CONSTRAINT refused CHECK (priority < 9)"
        if is_postgres(jobs.database)
        else "CREATE TRIGGER refuse BEFORE INSERT ON asyncjobs_jobs WHEN new.priority = 9 "
        "BEGIN SELECT RAISE(ABORT, 'refused'); END"
    )

    def in_transaction(connection):
        on_sqlite = isinstance(connection, sqlite3.Connection)
        return connection.in_transaction if on_sqlite else bool(connection.info.transaction_status)

    def view(driver):
        with closing(raw(driver, jobs.database)) as connection:
            inside = task.using(connection=connection)
            failing = inside.using(after=[task.using(priority=9).call("child")])
            for began in (False, True):
                with pytest.raises(Exception, match="refused"):
                    failing.enqueue_sync("parent")
                assert in_transaction(connection) == began
                inside.enqueue_sync("kept")
            connection.commit()

    drivers = drivers_for(jobs.database)
    with closing(raw(drivers[0], jobs.database)) as connection:
        connection.execute(refuse)
        connection.commit()
    for driver in drivers:
        await asyncio.to_thread(view, driver)
    assert await texts(jobs) == ["kept"] * 2 * len(drivers)


@on_postgres
async def test_autocommit_commits_at_once_except_in_the_apps_own_block(jobs):
    task = jobs.task(echo)

    def view(driver):
        with closing(raw(driver, jobs.database)) as connection:
            connection.autocommit = True
            inside = task.using(connection=connection)
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(inside.enqueue_sync, "abcd"))
            block = connection.transaction() if driver == "psycopg" else connection
            with suppress(ChangedMind), block:
                inside.enqueue_sync("rolled back")
                raise ChangedMind

    for driver in drivers_for(jobs.database):
        await asyncio.to_thread(view, driver)
    assert await texts(jobs) == sorted("abcd" * 2)


@on_postgres
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
async def test_transactions_that_race_for_a_key_share_one_job(jobs, driver):
    keyed = jobs.task(echo).using(unique_key="key")
    with closing(raw(driver, jobs.database)) as one, closing(raw(driver, jobs.database)) as other:
        first = await keyed.using(connection=one).enqueue("first")
        rival = asyncio.to_thread(keyed.using(connection=other).enqueue_sync, "second")
        second = asyncio.create_task(rival)
        await eventually(lambda: ask(jobs.database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        one.commit()
        assert await second == first
        other.commit()
    assert await texts(jobs) == ["second"]


async def test_an_enqueue_in_a_transaction_does_not_wait_for_a_blocked_loop(jobs):
    task = jobs.task(echo)
    await jobs.counts()

    def view():
        with closing(raw(drivers_for(jobs.database)[0], jobs.database)) as connection:
            task.using(connection=connection).enqueue_sync("text")
            connection.commit()

    thread = threading.Thread(target=view)
    thread.start()
    thread.join(30)
    assert not thread.is_alive()
    assert await texts(jobs) == ["text"]


async def test_a_connection_that_cannot_serve_is_told_why(jobs, tmp_path, postgres):
    task = jobs.task(echo)
    elsewhere = [postgres.url, str(tmp_path / "other.db")]

    def refusal(connection):
        with pytest.raises(asyncjobs.Error) as raised:
            task.using(connection=connection).enqueue_sync("text")
        return str(raised.value)

    def view():
        for database in elsewhere:
            for connection in connections(database):
                assert "one transaction can only cover both" in refusal(connection)
                connection.commit()
        for driver in drivers_for(jobs.database):
            with engine_for(driver, jobs.database) as engine:
                assert "not Engine from sqlalchemy" in refusal(engine)
            closed = raw(driver, jobs.database)
            closed.close()
            assert "is unusable" in refusal(closed)
        if is_postgres(jobs.database):
            with psycopg.connect(jobs.database) as connection:
                with connection.pipeline():
                    assert "pipeline mode" in refusal(connection)
                with suppress(psycopg.DataError):
                    connection.execute("SELECT 1 / 0")
                assert "had already failed" in refusal(connection)

    await asyncio.to_thread(view)
    assert await texts(jobs) == []


@on_postgres
async def test_an_async_connection_is_not_taken_from_a_thread(jobs):
    async with await psycopg.AsyncConnection.connect(jobs.database) as connection:
        with pytest.raises(asyncjobs.InvalidType, match=r"await task\.enqueue"):
            await asyncio.to_thread(jobs.task(echo).using(connection=connection).enqueue_sync, "")


@on_sqlite
def test_a_script_that_holds_the_write_lock_is_told_to_open_the_queue_first(database, monkeypatch):
    monkeypatch.setattr(sqlite_connection, "PATIENCE", 0.1)
    jobs = asyncjobs.JobQueue(database)
    task = jobs.task(echo)
    with closing(sqlite3.connect(database)) as connection:
        inside = task.using(connection=connection)
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(asyncjobs.StoreError, match=r"jobs\.blocking\(jobs\.tasks\(\)\)"):
            inside.enqueue_sync("too early")
        connection.rollback()
        jobs.blocking(jobs.tasks())
        jobs.engine.background.close(wait=True)
        connection.execute("BEGIN IMMEDIATE")
        inside.enqueue_sync("text")
        connection.commit()
    assert jobs.blocking(texts(jobs)) == ["text"]
