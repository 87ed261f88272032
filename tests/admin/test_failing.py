"""`doctor` names a task that keeps failing, until its advice has been followed."""

import pytest

import asyncjobs
from tests.admin.test_doctor import advised, found
from tests.support import cli
from tests.support.queues import advance, on_sqlite, running

site = cli.site


@pytest.fixture
def charge(site):
    @site.jobs.task(backoff=7200)
    async def charge(order, error=None):
        if charge.is_broken:
            raise ConnectionError(error or f"order {order} was refused by 'bank-{order}'")

    charge.is_broken = True
    return charge


async def test_jobs_that_only_wait_to_retry(site, charge):
    await charge.enqueue_many([{"order": order} for order in range(6)])
    await charge.enqueue_many([{"order": 0, "error": "timed out"}] * 4)
    await site.jobs.run()
    for seconds in (0, 1800):
        advance(site.jobs, seconds)
        finding = await found(site.jobs, "failing", "10 of 10 attempts")
        assert finding.task == "charge"
        assert finding.problem.endswith("ConnectionError: order 5 was refused by 'bank-5'")
    assert "refused" in (await site.call(*advised(finding))).out
    charge.is_broken = False
    await site.call(*advised(finding, 1))
    await site.jobs.run()
    assert await site.jobs.doctor() == []


@on_sqlite
async def test_failed_jobs_until_they_are_given_up(site):
    await site.add("explode", 4)
    await site.jobs.run()
    assert await site.jobs.doctor() == []
    await site.add("explode", 36)
    await site.jobs.run()
    finding = await found(site.jobs, "failing", "ValueError: boom")
    assert (await site.call("doctor")).status == 1
    await site.call(*advised(finding, 2), "--yes")
    assert await site.jobs.doctor() == []


@on_sqlite
async def test_a_task_that_mostly_succeeds_or_has_recovered_is_not_named(site, charge):
    async def run(count, is_broken):
        charge.is_broken = is_broken
        await charge.enqueue_many([{"order": 1}] * count)
        await site.jobs.run()
        return [each.kind for each in await site.jobs.doctor()]

    assert await run(20, is_broken=False) == await run(10, is_broken=True) == []
    assert await run(50, is_broken=True) == ["failing"]
    advance(site.jobs, 12 * 60)
    assert await run(5, is_broken=False) == []


@on_sqlite
@pytest.mark.parametrize("is_disabled", [False, True])
async def test_the_advice_for_a_removed_scheduled_task_ends_the_finding(
    site, database, is_disabled
):
    async with asyncjobs.JobQueue(database) as before:
        old = before.task(name="old", every=60)(lambda: None)
        if is_disabled:
            await old.enqueue()
            await before.disable(old)
        else:
            await before.tasks()
    advance(site.jobs, 120)
    async with running(site.jobs):
        finding = await found(site.jobs, "unknown-task")
        assert advised(finding, -1) == ["forget", "old"]
        for command in range(1, 2 + is_disabled):
            assert (await site.call(*advised(finding, command))).status == 0
        assert await site.jobs.doctor() == []
