import asyncio
from collections import Counter
from datetime import date
from uuid import UUID

import pytest

import asyncjobs
from asyncjobs.store.operations.lines import stalled
from asyncjobs.store.sql import Change
from tests.support.queues import advance, counted, eventually, on_sqlite, running, store_of
from tests.support.recovery import claim


@pytest.fixture
def ran():
    return []


@pytest.fixture
def define(jobs, ran):
    def define(name="deliver", **options):
        async def deliver(customer, event=0, does=None):
            ran.append((customer, event))
            if does == "hang":
                await asyncio.Future()
            if does == "snooze" and ran.count((customer, event)) == 1:
                raise asyncjobs.Snooze(60, whole_group="group_by" in options)
            assert does != "fail"

        return jobs.task(name=name, **options)(deliver)

    return define


def events(customer, count):
    return [{"customer": customer, "event": event} for event in range(count)]


async def one_at_a_time(jobs, count):
    for _ in range(count):
        await jobs.run(max_jobs=1)


async def test_groups_take_turns_and_each_keeps_its_order(jobs, define, ran):
    deliver = define(group_by="customer")
    await deliver.enqueue_many(events("noisy", 50))
    for event in range(50, 55):
        await deliver.enqueue("noisy", event)
    await deliver.enqueue_many(events("quiet", 2))
    job = await deliver.using(group=7, priority=1).enqueue("urgent")
    assert (job.group, (await jobs.counts())["deliver"]["queued"]) == ("7", 58)
    await one_at_a_time(jobs, 6)
    assert ran == [
        ("urgent", 0),
        *(each for n in (0, 1) for each in (("noisy", n), ("quiet", n))),
        ("noisy", 2),
    ]
    await jobs.run()
    assert [event for customer, event in ran if customer == "noisy"] == list(range(55))
    assert all(job.run_at == job.enqueued_at for job in await jobs.list())


async def test_an_urgent_group_goes_before_all_others(jobs, define, work):
    deliver = define(group_by="customer")
    await deliver.enqueue_many({"customer": customer} for customer in range(20))
    await work.enqueue()
    urgent = deliver.using(priority=1)
    wanted = await urgent.enqueue_many([*events("a", 30), *events("b", 1)])
    claimed = []
    while len(claimed) < len(wanted):
        claimed += await claim(jobs, count=10)
    assert {job.id for job in claimed[: len(wanted)]} == {job.id for job in wanted}


async def test_a_job_that_is_enqueued_alone_does_not_pass_its_group(jobs, define):
    deliver = define(group_by="customer")
    stored = [*await deliver.enqueue_many(events("a", 3)), await deliver.enqueue("a", 3)]
    assert [job.id for _ in stored for job in await claim(jobs, count=1)] == [1, 2, 3, 4]


@on_sqlite
async def test_a_group_may_come_from_a_part_of_an_argument(jobs):
    @jobs.task(group_by=lambda day, region: f"{day.year} {region}", in_order_by="key")
    async def report(day, key, rest, region="north"): ...

    job = await report.enqueue(date(2020, 1, 2), UUID(int=1), {1, 2})
    assert (job.group, job.row.unique_key) == ("2020 north", f'>"{UUID(int=1)}"')


async def test_a_lone_group_gets_every_slot(jobs, define):
    await define(group_by="customer").enqueue_many(events(1, 150))
    assert [job.id for job in await claim(jobs, count=100)] == list(range(1, 101))


@pytest.mark.parametrize("first", ["grouped", "plain"])
async def test_grouped_and_plain_backlogs_do_not_starve_each_other(database, first):
    jobs, ran = asyncjobs.JobQueue(database, concurrency=1), []

    async def note(kind):
        ran.append(kind)

    tasks = {"grouped": jobs.task(name="grouped", group_by="kind")(note), "plain": jobs.task(note)}
    async with jobs:
        for kind in sorted(tasks, key=lambda kind: kind != first):
            await tasks[kind].enqueue_many([{"kind": kind}] * 100)
        await jobs.run(max_jobs=40)
    assert 15 <= ran.count("plain") <= 25


async def test_each_group_has_its_own_concurrency(jobs, define, ran):
    deliver = define(group_by="customer", group_concurrency=2)
    hanging = await deliver.enqueue_many(
        {"customer": customer, "event": event, "does": "hang"}
        for customer in "ab"
        for event in range(4)
    )
    async with running(jobs), running(jobs):
        await counted(jobs, running=4)
        await (await deliver.enqueue("c")).result()
        assert sorted(ran) == [("a", 0), ("a", 1), ("b", 0), ("b", 1), ("c", 0)]
        await hanging[0].cancel()
        await eventually(lambda: ("a", 2) in ran)
        assert [(each.name, each.queued, each.running) for each in await jobs.groups(deliver)] == [
            ("b", 2, 2),
            ("a", 1, 2),
        ]
        assert await jobs.cancel(group="a") == 3
        assert await jobs.cancel(task=deliver) >= 4


async def test_each_group_has_its_own_rate_limit_and_is_then_forgotten(jobs, define, ran):
    deliver = define(group_by=lambda customer: customer.upper(), group_rate_limit=(2, 600))
    await deliver.enqueue_many([*events("a", 5), *events("b", 1)])
    await jobs.run()
    await deliver.enqueue_many(events("B", 2))
    await jobs.run()
    assert Counter(customer.lower() for customer, _ in ran) == {"a": 2, "b": 2}
    for total in (7, 8):
        advance(jobs, 570)
        assert (await jobs.run()).attempts == 0
        advance(jobs, 31)
        await jobs.run()
        assert len(ran) == total
    advance(jobs, 601)
    await jobs.run()

    def stored(tx):
        return (yield Change("DELETE FROM asyncjobs_groups"))

    assert await store_of(jobs).write(stored) == 0


async def test_a_runner_that_does_not_throttle_opens_groups_that_another_has_closed(jobs, define):
    await define(group_by="customer", group_rate_limit=(2, 600)).enqueue_many(events("a", 5))
    assert [(await jobs.run(throttle=each)).done for each in (True, False)] == [2, 3]


async def test_a_snooze_holds_the_whole_group(database):
    jobs, ran = asyncjobs.JobQueue(database, concurrency=1), []

    @jobs.task(group_by="customer")
    async def deliver(customer, event):
        ran.append((customer, event))
        if ran == [("a", n) for n in range(21)]:
            raise asyncjobs.Snooze(60, whole_group=True)

    async with jobs:
        await deliver.enqueue_many(events("a", 60))
        await jobs.run()
        await deliver.enqueue_many([*events("b", 2), {"customer": "a", "event": 60}])
        await jobs.run()
        assert ran[21:] == [("b", 0), ("b", 1)]
        [group] = await jobs.groups(deliver)
        assert (group.queued, group.snoozed_until is None) == (41, False)
        advance(jobs, 61)
        await jobs.run()
        assert ran[23:] == [("a", n) for n in range(20, 61)]


async def test_one_group_is_paused_listed_retried_and_purged(jobs, define, ran):
    deliver = define(group_by="customer", max_attempts=1)
    one = UUID(int=1)
    assert [await jobs.disable(deliver, group=one) for _ in range(2)] == [True, False]
    await deliver.enqueue_many([*events(one, 3), {"customer": 2, "does": "fail"}, *events(3, 2)])
    await deliver.using(delay=60).enqueue(3)
    await jobs.disable(deliver, group="3")
    await jobs.run()
    assert ran == [(2, 0)]
    assert [
        (each.name, each.queued, each.delayed, each.paused) for each in await jobs.groups(deliver)
    ] == [
        (str(one), 3, 0, True),
        ("3", 2, 1, True),
    ]
    assert len(await jobs.list(group=str(one), state="queued")) == 3
    assert (await jobs.retry(group=3), await jobs.retry(group=2)) == (0, 1)
    assert await jobs.purge(group=3) == 2
    assert await jobs.enable(deliver, group=one)
    assert (await jobs.run()).done == 3


async def test_a_line_goes_on_when_its_head_is_cancelled_purged_or_put_off(jobs, define, ran):
    for options in {"group_by": "customer"}, {"in_order_by": "customer"}:
        ran.clear()
        task = define(next(iter(options)), **options)
        first, second, _ = await task.enqueue_many(events("a", 3))
        await first.cancel()
        assert await jobs.purge(task=task, up_to=second.id) == 2
        await jobs.run()
        assert ran == [("a", 2)]
    debounced = define(group_by="customer", unique=True)
    await debounced.enqueue_many(events("a", 2))
    await debounced.using(debounce=60).enqueue("a", 0)
    assert (await jobs.run()).done == 1


async def test_an_order_holds_through_retries_snoozes_and_delays(jobs, define, ran):
    deliver = define(in_order_by="customer", max_attempts=2, backoff=60)
    await deliver.enqueue("a", 0, "fail")
    await deliver.using(priority=9).enqueue("a", 1, "snooze")
    await deliver.using(delay=600).enqueue("a", 2)
    assert len({*await deliver.enqueue_many([{"customer": "a", "event": 3}] * 2)}) == 2
    await deliver.enqueue("b")
    for seconds, new in ((0, [0, 0]), (61, [0, 1]), (61, [1]), (600, [2, 3, 3])):
        advance(jobs, seconds)
        before = len(ran)
        await jobs.run()
        assert [event for _, event in ran[before:]] == new


async def test_a_retried_job_waits_for_the_one_that_has_taken_its_place(jobs, define, ran):
    deliver = define(in_order_by="customer", group_by=lambda: "all", max_attempts=1)
    for event, does in enumerate(["fail", "snooze", None]):
        await deliver.enqueue("a", event, does)
    await jobs.run()
    await jobs.retry()
    advance(jobs, 61)
    await jobs.run()
    assert [event for _, event in ran] == [0, 1, 1, 0, 2]


async def test_jobs_behind_a_key_are_out_of_the_claims_way(jobs, define, work):
    keyed = define().using(unique_key="one")
    await work.using(after=[keyed.call(n) for n in range(300)]).enqueue()
    ordered = define("ordered", in_order_by="customer")
    await asyncio.gather(*(ordered.enqueue("a", n) for n in range(300)))
    for event in range(5):
        await ordered.enqueue("a", event)
    other = await work.enqueue()
    claimed = [job.id for _ in range(4) for job in await claim(jobs, count=1)]
    assert (len(claimed), claimed[-1]) == (3, other.id)


async def test_lines_that_an_older_release_left_stalled_go_on(jobs, define):
    for options in {"group_by": "customer"}, {"in_order_by": "customer"}:
        task = define(next(iter(options)), **options)
        await task.enqueue_many(each for customer in range(150) for each in events(customer, 2))

    def finish_heads(tx):
        yield Change("DELETE FROM asyncjobs_jobs WHERE state = 0")

    lines = stalled.StalledLines(store_of(jobs))
    assert [await lines.advance_some() for _ in range(2)] == [False, False]
    await store_of(jobs).write(finish_heads)
    assert [await lines.advance_some() for _ in range(3)] == [True, True, False]
    assert len(await claim(jobs, count=1000)) == 300


async def test_an_awaited_job_needs_no_credit_behind_its_group(jobs, define):
    *_, last = await define(group_by="customer").enqueue_many(events("a", 5))
    assert [job.id for job in await claim(jobs, credit=0, awaited=[last.id])] == [last.id]
    assert len(await claim(jobs)) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "costumer"}, "did you mean 'customer'"),
        ({"group_by": lambda tenant: tenant}, "needs the argument 'tenant'"),
        ({"in_order_by": 5}, "the name of an argument"),
        ({"group_concurrency": 2}, "add group_by"),
        ({"group_by": "customer", "group_rate_limit": 10}, "group_rate_limit must be a pair"),
        ({"group_by": "customer", "secret": "customer"}, "would show the secret"),
        ({"in_order_by": "customer", "unique": True}, "one or the other"),
        ({"debounce": (60, 5)}, "shorter time first"),
        ({"expires": 0}, "expires must be above 0"),
    ],
)
async def test_a_wrong_option_is_refused_with_the_fix(options, message):
    with pytest.raises(asyncjobs.Error, match=message):
        asyncjobs.JobQueue().task(name="deliver", **options)(lambda customer: None)


@on_sqlite
async def test_an_unusable_value_is_refused_at_the_call(jobs, define):
    grouped, ordered = define(group_by="customer"), define("ordered", in_order_by="customer")
    for task, value, message in (
        (grouped, None, "the argument 'customer' must be a string, an integer or a UUID"),
        (ordered, {"id": 7}, "in_order_by=lambda customer"),
        (grouped, "x" * 201, "at most 200 characters"),
        (ordered.using(unique_key=1), 7, "idempotency_key"),
        (grouped.using(debounce=5), 7, "unique=True"),
    ):
        with pytest.raises(asyncjobs.Error, match=message):
            await task.enqueue(value)
    assert await jobs.list() == []


@on_sqlite
async def test_another_program_enqueues_with_the_owners_groups_and_times(jobs, define, ran):
    define(group_by="customer", in_order_by="event", expires=60)
    define("computed", group_by=lambda customer: customer[0], unique=True, debounce=30)
    await jobs.tasks()
    other = asyncjobs.JobQueue.existing(jobs.database)
    job = await other.enqueue("deliver", {"customer": 7})
    assert (job.group, job.row.unique_key, job.row.expires_at) == (
        "7",
        '>"0"',
        job.row.run_at + 60e6,
    )
    with pytest.raises(asyncjobs.InvalidValue, match="give group="):
        await other.enqueue("computed", {"customer": "ada"})
    assert (await other.enqueue("computed", {"customer": "ada"}, group="a")).state == "delayed"


async def test_enabling_a_group_ends_its_snooze(jobs):
    snoozes = [asyncjobs.Snooze(1_800_000_000, whole_group=True)]

    @jobs.task(group_by="customer")
    async def call(customer):
        if snoozes:
            raise snoozes.pop()

    await call.enqueue(7)
    await jobs.run()
    await call.enqueue(7)
    assert (await jobs.run()).attempts == 0
    assert [await jobs.enable(call, group=7) for _ in range(2)] == [True, False]
    assert (await jobs.run()).done == 2
