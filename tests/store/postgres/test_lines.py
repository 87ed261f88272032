"""Keys and groups beside other transactions."""

import asyncio

import pytest

from asyncjobs.store.operations.lines import groups
from asyncjobs.store.postgres.dialect import queue_lock
from tests.support.postgres import ask, connected
from tests.support.queues import counted, eventually, running, store_of
from tests.support.recovery import claim

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)


async def deliver(customer, endpoint=0):
    pass


async def test_keys_and_groups_do_not_need_the_queues_lock(jobs):
    limits = {"group_concurrency": 2, "group_rate_limit": (100, 1)}
    tasks = [
        jobs.task(name="keyed", unique=True)(deliver),
        jobs.task(name="grouped", group_by="customer", **limits)(deliver),
        jobs.task(name="ordered", group_by="customer", in_order_by="endpoint")(deliver),
    ]
    async with running(jobs), connected(jobs.database) as other:
        await (await tasks[0].enqueue(0)).result()
        async with other.transaction():
            await other.execute(f"SELECT {queue_lock(wait=True)}")
            await other.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            for task in tasks * 2:
                await task.enqueue_many({"customer": n % 3, "endpoint": n % 5} for n in range(15))
                await counted(jobs, queued=0, running=0)
            await counted(jobs, done=91)


async def test_a_pause_outlasts_a_claim_that_had_not_seen_it(jobs):
    task = jobs.task(group_by="customer", group_rate_limit=(5, 60))(deliver)
    await task.enqueue("a")
    async with connected(jobs.database) as other, other.transaction():
        await other.execute("""INSERT INTO asyncjobs_groups VALUES (1, '"a"', 1, 0, NULL, '[]')""")
        claiming = asyncio.create_task(claim(jobs))
        waits = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        await eventually(lambda: ask(jobs.database, waits))
    assert await claiming == []
    assert [(each.paused, each.queued) for each in await jobs.groups(task)] == [(True, 1)]


async def test_a_claim_does_not_wait_for_a_group_that_another_has_locked(jobs):
    task = jobs.task(group_by="customer")(deliver)
    first, second = [await task.enqueue(customer) for customer in "ab"]
    await store_of(jobs).write(groups.snooze, {(1, '"a"'): store_of(jobs).clock() + 60_000_000})
    async with connected(jobs.database) as other, other.transaction():
        await other.execute("UPDATE asyncjobs_groups SET snoozed_until = 0")
        assert [job.id for job in await claim(jobs)] == [second.id]
    assert [job.id for job in await claim(jobs)] == [first.id]


async def test_an_order_goes_on_if_its_next_job_was_locked_when_its_turn_came(jobs):
    task = jobs.task(in_order_by="customer")(deliver)
    first, second, _ = await task.enqueue_many([{"customer": "a"}] * 3)
    async with connected(jobs.database) as other, other.transaction():
        await other.execute("SELECT FROM asyncjobs_jobs WHERE id = $1 FOR UPDATE", second.id)
        await first.cancel()
    assert [job.id for job in await eventually(lambda: claim(jobs), 5)] == [second.id]
