"""What operators are told of groups and orders, and the commands that they are given."""

import asyncio
import json

import asyncjobs
from asyncjobs.admin import metrics
from tests.admin.test_doctor import a_while_ago, advised, clears, found
from tests.support import cli
from tests.support.queues import counted, on_sqlite, running, store_of

site = cli.site


async def backlog(jobs, does=None, customer="-ada's", **options):
    """Three jobs of one customer that have been ready for 30 s. The first `does` something."""

    @jobs.task(name="deliver", backoff=600, **options)
    async def deliver(customer, does):
        if does == "hang":
            await asyncio.Future()
        if does == "snooze":
            raise asyncjobs.Snooze(600, whole_group=True)
        assert does != "fail"

    calls = [{"customer": customer, "does": each} for each in (does, None, None)]
    return await deliver.using(run_at=a_while_ago()).enqueue_many(calls)


async def oldest_wait(jobs):
    return max((await metrics.read(store_of(jobs))).ages.values())


async def test_a_paused_group_is_named_listed_and_enabled(site):
    jobs = site.jobs
    await backlog(jobs, group_by="customer")
    paused = await site.call("disable", "deliver", "--in-group=-ada's")
    assert paused.out.startswith("""The group "-ada's" of deliver is now disabled""")
    misspelt = await site.call("disable", "deliver", "--in-group", "Ada")
    assert (paused.err, "'Ada' has no unfinished job" in misspelt.err) == ("", True)
    other = ("enqueue", "--db", jobs.database, "greet", "--in-group", 7, "--idempotency-key", "a")
    assert [(await site.call(*other, "--delay", "1h")).out for _ in range(2)] == ["4\n", "4\n"]
    async with running(jobs):
        finding = await found(jobs, "group-paused", "3 jobs are waiting, the oldest for 3")
        assert 30 <= await oldest_wait(jobs) < 90
        listed = await site.call(*advised(finding, 1))
        assert listed.out.splitlines()[1].split() == ["-ada's", "3", "0", "0", "paused"]
        [group] = json.loads((await site.call("groups", "greet", "--json")).out)
        assert (group["name"], group["delayed"]) == ("7", 1)
        assert "now enabled" in (await site.call(*advised(finding))).out
        await counted(jobs, done=3)
        await clears(jobs)


@on_sqlite
async def test_a_snoozed_group_is_named(site):
    await backlog(site.jobs, "snooze", group_by="customer", group_concurrency=1)
    async with running(site.jobs):
        finding = await found(site.jobs, "group-snoozed", "for 10 min more")
        assert (await site.call(*advised(finding))).out == "Cancelled 3 jobs.\n"
        await clears(site.jobs)


@on_sqlite
async def test_a_groups_concurrency_is_named(jobs):
    await backlog(jobs, "hang", group_by="customer", group_concurrency=1)
    async with running(jobs):
        await found(jobs, "group-limited", "by its group_concurrency. 2 jobs")
        await jobs.cancel(1)


@on_sqlite
async def test_a_groups_rate_limit_is_named(jobs):
    await backlog(jobs, group_by="customer", group_rate_limit=(2, 600))
    async with running(jobs):
        await counted(jobs, done=2)
        await found(jobs, "group-limited", "by its group_rate_limit. 1 job is")


async def test_the_job_that_holds_an_order_is_named(site):
    jobs = site.jobs
    await backlog(jobs, "fail", group_by="customer", in_order_by="customer")
    async with running(jobs):
        phrase = "Job 1 of deliver is first in its order, and is due in"
        finding = await found(jobs, "order-held", phrase)
        assert "after 1 failed attempt. Behind it, 2 jobs" in finding.problem
        assert 30 <= await oldest_wait(jobs) < 90
        await site.call(*advised(finding, 1))
        await counted(jobs, done=2)
        await clears(jobs)


@on_sqlite
async def test_a_groups_backlog_keeps_its_age_as_it_is_served(database):
    async with asyncjobs.JobQueue(database, concurrency=1) as jobs:
        await backlog(jobs, "hang", group_by="customer")
        async with running(jobs):
            await found(jobs, "busy", "the oldest for 3")
            await jobs.cancel(1)
