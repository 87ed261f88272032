"""What other tasks and cancellations do to an enqueue on an async connection of psycopg."""

import asyncio

import psycopg
import pytest

import asyncjobs
from tests.support.postgres import Proxy, ask
from tests.support.queues import eventually

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)
connect = psycopg.AsyncConnection.connect


async def test_a_failed_enqueue_undoes_no_statement_that_ran_beside_it(jobs, work):
    await jobs.tasks()
    async with await connect(jobs.database) as connection:
        await connection.execute("CREATE TABLE pages (id INTEGER)")
        await connection.execute("ALTER TABLE asyncjobs_jobs ADD CHECK (priority < 9)")
        batch = work.using(connection=connection, after=[work.using(priority=9).call()])
        failing, written = asyncio.create_task(batch.enqueue()), 0
        while not failing.done():
            await connection.execute("INSERT INTO pages VALUES (1)")
            written += 1
    assert isinstance(failing.exception(), psycopg.IntegrityError)
    assert await ask(jobs.database, "SELECT count(*) FROM pages") == written > 1
    assert await jobs.list() == []


async def test_a_cancelled_enqueue_leaves_no_transaction_that_it_began(jobs, work):
    async with await connect(jobs.database) as connection:
        call = asyncio.create_task(work.using(connection=connection).enqueue())
        while not connection.info.transaction_status:
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled()
        assert connection.info.transaction_status.name == "IDLE"
    assert await jobs.list() == []


async def test_a_wait_for_a_key_can_be_cancelled_and_the_transaction_goes_on(jobs, work):
    keyed = work.using(unique_key="key")
    async with await connect(jobs.database) as holder, await connect(jobs.database) as connection:
        held = await keyed.using(connection=holder).enqueue()
        before = await work.using(connection=connection).enqueue()
        call = asyncio.create_task(keyed.using(connection=connection).enqueue())
        await eventually(lambda: ask(jobs.database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        call.cancel()
        await asyncio.wait([call])
        after = await work.using(connection=connection).enqueue()
    assert await jobs.list() == [held, before, after]


async def test_a_cancelled_enqueue_closes_a_connection_whose_server_is_silent(
    jobs, work, monkeypatch
):
    monkeypatch.setattr("asyncjobs.store.postgres.on_psycopg.PATIENCE", 0.1)
    async with Proxy(jobs.database) as proxy, await connect(proxy.url) as connection:
        await work.using(connection=connection).enqueue()
        proxy.go_silent()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await work.using(connection=connection).enqueue()
        assert connection.closed
        with pytest.raises(asyncjobs.StoreError, match="unusable"):
            await work.using(connection=connection).enqueue()
