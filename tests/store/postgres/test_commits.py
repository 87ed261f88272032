"""The message that commits also carries deferred statements, and may begin the next transaction."""

import asyncio

import pytest

import asyncjobs
from asyncjobs.core.model import DONE
from asyncjobs.store.operations import rows, tallies
from asyncjobs.store.operations.maintenance import forgetting
from asyncjobs.store.postgres import link, transactions
from asyncjobs.store.sql import Deferred
from tests.support.postgres import Proxy, ask, connected
from tests.support.queues import store_of


async def echo(text):
    return text


@pytest.fixture
def database(postgres_url):
    return postgres_url


async def refuse(url, table, condition, when="true"):
    """Have the server raise this error at each write of a table."""
    async with connected(url) as connection:
        await connection.execute(
            f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN RAISE {condition}; END$$;
            CREATE TRIGGER refuse BEFORE INSERT ON {table}
            FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION refuse()"""
        )


async def test_a_failure_to_begin_the_next_transaction_does_not_repeat_the_last(
    jobs, database, monkeypatch
):
    task = jobs.task(echo)
    await task.enqueue("first")
    await ask(database, "CREATE SEQUENCE begun")
    # As when VACUUM FULL holds a catalog that the report of the time needs.
    second_fails = "DO $$BEGIN IF nextval('begun') = 2 THEN RAISE lock_not_available; END IF; END$$"
    enqueueing = store_of(jobs)._enqueueing[1]
    begin = enqueueing._begin
    monkeypatch.setattr(enqueueing, "_begin", lambda *how: f"{begin(*how)}; {second_fails}")
    monkeypatch.setattr(transactions, "_BACK_TO_BACK", float("inf"))
    parent = task.using(after=[task.call("child")])
    await asyncio.gather(parent.enqueue("parent"), task.using(unique_key="key").enqueue("keyed"))
    texts = [job.arguments["text"] for job in await jobs.list()]
    assert texts == ["first", "parent", "keyed", "child"]
    assert await ask(database, "SELECT last_value FROM begun") >= 2


async def test_a_deferred_statement_that_fails_is_explained_like_any_other(jobs, database):
    job = await jobs.task(echo).enqueue("")
    await refuse(database, "asyncjobs_tallies", "disk_full")
    with pytest.raises(asyncjobs.StoreError, match="the disk is full"):
        await jobs.cancel(job)
    assert (await jobs.get(job.id)).state == "queued"


async def test_later_statements_of_a_commit_see_its_tallies(jobs):
    job, store = await jobs.task(echo).enqueue(""), store_of(jobs)
    [row] = await store.read(lambda tx: rows.select("id = :id", id=job.id))

    def end_and_forget(tx):
        yield from rows.update(tx, [(row, row._replace(state=DONE))])
        return (yield from forgetting.finish(tx, row.task))

    def delete_and_forget(tx):
        yield from rows.delete("id = :id", id=job.id)
        return (yield from forgetting.finish(tx, row.task))

    assert not await store.write(end_and_forget)
    assert await store.write(delete_and_forget)
    assert await store.read(tallies.load) == {}


async def test_a_receipt_that_cannot_be_looked_up_leaves_a_doubt_and_no_second_job(database):
    async with Proxy(database) as proxy, asyncjobs.JobQueue(proxy.url) as jobs:
        task = jobs.task(echo)
        await task.enqueue("first")
        await refuse(database, "asyncjobs_receipts", "program_limit_exceeded", "NEW.ids IS NULL")
        proxy.lose_commit(b"unanswered", delivered=True)
        errors = await asyncio.gather(
            task.enqueue("unanswered"), task.enqueue("beside it"), return_exceptions=True
        )
        assert len(await jobs.list()) == 3
        assert all("may or may not be stored" in str(error) for error in errors)


async def test_preparing_a_deferred_statement_does_not_evict_the_one_before_it(jobs, monkeypatch):
    def defer(tx, *numbers):
        for number in numbers:
            yield Deferred(f"SELECT setval('calls', nextval('calls') + :n + {number})", rows=0, n=0)

    await ask(jobs.database, "CREATE SEQUENCE calls")
    monkeypatch.setattr(link, "_MOST_PREPARED", 2)
    await store_of(jobs).write(defer, 0, 10)
    await store_of(jobs).write(defer, 0, 100)
    assert await ask(jobs.database, "SELECT last_value FROM calls") == 4 + 110
