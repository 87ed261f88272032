"""How often each operation waits for the server, which is what counts when that is far away."""

import asyncio
import itertools
from collections import Counter
from functools import partial

import pytest

import asyncjobs
from asyncjobs.core.model import NEVER, SECOND
from asyncjobs.core.steps import Kind, Status, StepRow
from asyncjobs.runner import dispatcher
from asyncjobs.store.operations import outcomes, signals, steps
from asyncjobs.store.operations.claims import claiming
from asyncjobs.store.operations.claims.limits import TaskLimits
from asyncjobs.store.operations.maintenance import retrying
from asyncjobs.store.postgres import link
from tests.support.postgres import Proxy, ask, connected, shorten_periods
from tests.support.queues import eventually, store_of
from tests.support.recovery import claim


async def echo(text):
    return text


@pytest.fixture
async def proxy(postgres_url, monkeypatch):
    monkeypatch.setattr(link, "PLAN_LIFE", 600)
    monkeypatch.setattr("asyncjobs.store.postgres.clock._LEEWAY", 10 * SECOND)
    monkeypatch.setattr("asyncjobs.store.postgres.transactions._BACK_TO_BACK", 0)
    async with Proxy(postgres_url) as proxy:
        yield proxy


@pytest.fixture
async def jobs(proxy):
    async with asyncjobs.JobQueue(proxy.url) as jobs:
        yield jobs


async def round_trips(proxy, call):
    """Those of a third call, when its statements are prepared. Nobody waits for the others."""
    for _ in range(3):
        proxy.requests.clear()
        await call()
    unawaited = (b"NOTIFY", b"ROLLBACK\0")
    return len([each for each in proxy.requests if not any(word in each for word in unawaited)])


async def test_round_trips_of_the_usual_calls(jobs, proxy):
    task, grouped = (
        jobs.task(echo),
        jobs.task(name="grouped", group_by="text", in_order_by="text")(echo),
    )
    job, keys = await task.enqueue(""), itertools.count()
    # Past the last notification, which may have to connect.
    await jobs.counts()
    async with connected(proxy.url) as connection, connection.transaction():
        calls = {
            "enqueue": lambda: task.enqueue("small"),
            "large": lambda: task.using(delay=5).enqueue("large" * 1000),
            "many": lambda: task.enqueue_many([{"text": ""}] * 50),
            "claim": lambda: claim(jobs, count=1),
            "in order": lambda: grouped.enqueue("a"),
            "new key": lambda: task.using(unique_key=next(keys)).enqueue("large" * 1000),
            "idempotent": lambda: task.using(idempotency_key=next(keys)).enqueue(""),
            "twin": lambda: task.using(unique_key="key").enqueue(str(next(keys))),
            "borrowed": lambda: task.using(connection=connection).enqueue(""),
            "get": lambda: jobs.get(job.id),
        }
        counted = {name: await round_trips(proxy, call) for name, call in calls.items()}
    lone = dict.fromkeys(
        ["enqueue", "large", "many", "in order", "new key", "idempotent", "get"], 1
    )
    assert counted == lone | {"twin": 4, "borrowed": 4, "claim": 4}


async def test_calls_that_are_made_at_once_share_their_round_trips(jobs, proxy):
    task, keys = jobs.task(echo), itertools.count()
    await task.enqueue_many([{"text": ""}] * 50)
    claimed, stored = await claim(jobs), await jobs.list()

    async def look_at_result(job):
        with pytest.raises(asyncjobs.ResultTimeout):
            await job.result(0)

    def save_checkpoint(job):
        row = next(row for row in claimed if row.id == job.id)
        return store_of(jobs).gather(outcomes.save, row._replace(checkpoint="1"), 1)

    def for_all(call):
        return lambda: asyncio.gather(*map(call, stored))

    async with asyncjobs.JobQueue.existing(proxy.url) as other_program:
        calls = {
            "get": lambda job: jobs.get(job.id),
            "get elsewhere": lambda job: other_program.get(job.id),
            "result": look_at_result,
            "steps": lambda job: job.steps(),
            "checkpoint": save_checkpoint,
            "signal": lambda job: job.signal("go"),
            "new schedule": lambda job: task.schedule(next(keys), {"text": ""}, every=60),
            "schedule": lambda job: task.schedule(job.id, {"text": str(next(keys))}, every=60),
        }
        counted = {name: await round_trips(proxy, for_all(call)) for name, call in calls.items()}
    assert counted == dict.fromkeys(["get", "result", "steps"], 1) | {
        "get elsewhere": 2,
        "checkpoint": 3,
        "signal": 5,
        "new schedule": 3,
        "schedule": 5,
    }


async def test_round_trips_of_operators_calls(jobs, proxy):
    task = jobs.task(echo)
    stored = await task.enqueue_many([{"text": ""}] * 3)
    to_cancel, to_retry = iter(stored), iter(stored)
    calls = {
        "cancel": lambda: next(to_cancel).cancel(),
        "retry": lambda: jobs.retry(next(to_retry)),
        "disable": lambda: jobs.disable(task),
        "list": jobs.list,
        "counts": jobs.counts,
    }
    counted = {name: await round_trips(proxy, call) for name, call in calls.items()}
    assert counted == {"cancel": 6, "retry": 7, "disable": 3, "list": 1, "counts": 4}


async def test_a_step_takes_one_statement(jobs, proxy):
    await jobs.task(echo).enqueue("")
    [job], names = await claim(jobs), itertools.count()

    def record():
        step = StepRow(job.id, f'"{next(names)}"', Kind.STEP, Status.DONE, 0, 0)
        return store_of(jobs).write(steps.record, [steps.Record(job.claim, step)])

    assert await round_trips(proxy, record) == 3
    assert len((await store_of(jobs).read(steps.load, [job.id]))[job.id]) == 3


async def test_a_plain_enqueue_does_not_wait_for_one_with_a_key(jobs, postgres_url, monkeypatch):
    for module in ("locks", "transactions"):
        monkeypatch.setattr(f"asyncjobs.store.postgres.{module}.BRIEF_WAIT", 60_000)
    task = jobs.task(echo)
    keyed = task.using(unique_key="key")
    twin = await keyed.enqueue("first")
    async with connected(postgres_url) as connection, connection.transaction():
        await connection.execute("SELECT FROM asyncjobs_jobs FOR UPDATE")
        merging = asyncio.create_task(keyed.enqueue("second"))
        waits = """SELECT count(*) FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND datname = current_database()"""
        await eventually(lambda: ask(postgres_url, waits))
        await task.enqueue("plain")
        assert not merging.done()
    assert (await merging).id == twin.id


async def test_a_keyed_enqueue_waits_only_once_for_a_locked_table(proxy, postgres_url, monkeypatch):
    shorten_periods(monkeypatch)
    async with asyncjobs.JobQueue(proxy.url) as jobs, connected(postgres_url) as connection:
        task = jobs.task(echo)
        await task.using(unique_key="first").enqueue("")
        await connection.execute("BEGIN; LOCK asyncjobs_jobs IN SHARE MODE")
        proxy.requests.clear()
        with pytest.raises(asyncjobs.StoreError, match="stayed locked"):
            await task.using(unique_key="second").enqueue("")
        assert sum(b"second" in each for each in proxy.requests) == 1


async def test_a_commit_begins_the_next_transaction_and_gives_it_up_if_unused(
    jobs, proxy, postgres_url, monkeypatch
):
    monkeypatch.setattr("asyncjobs.store.postgres.transactions._BACK_TO_BACK", 600)
    monkeypatch.setattr("asyncjobs.store.postgres.transactions._UNUSED_FOR", 0.5)
    await jobs.task(echo).enqueue_many([{"text": ""}] * 9)
    await claim(jobs, count=1)
    assert await round_trips(proxy, lambda: claim(jobs, count=1)) == 3
    idle = """SELECT count(*) = 0 FROM pg_stat_activity
    WHERE state = 'idle in transaction' AND datname = current_database()"""
    await eventually(lambda: ask(postgres_url, idle))


@pytest.mark.parametrize("error", [3600, -3600])
async def test_an_enqueue_takes_the_servers_time_when_that_has_jumped(jobs, postgres_url, error):
    task = jobs.task(echo)
    before = await task.enqueue("before")
    async with connected(postgres_url) as connection:
        for using in ({}, {"connection": connection}):
            store_of(jobs)._clock._ahead += error * SECOND
            job = await task.using(**using).enqueue("after")
            assert 0 < (job.enqueued_at - before.enqueued_at).total_seconds() < 60
    assert len(await jobs.list()) == 3


async def test_a_claim_takes_no_round_trip_for_each_limited_task(jobs, proxy):
    tasks = [jobs.task(name=f"task{n}")(echo) for n in range(20)]
    for task in tasks:
        await task.enqueue_many([{"text": ""}] * 30)
    limits = {n + 1: TaskLimits(concurrency=1 + n % 2 if n < 10 else 1000) for n in range(20)}
    claims = []

    async def claim_among(task_count):
        await ask(proxy.url, "UPDATE asyncjobs_jobs SET state = 0")
        some = dict(list(limits.items())[10 - task_count // 2 : 10 + task_count // 2])
        demand = claiming.Demand(1, some, 50, 0, {}, 50, [-1], None, [])
        proxy.requests.clear()
        claims.append(await store_of(jobs).write(claiming.claim, demand))

    few, many = [await round_trips(proxy, partial(claim_among, count)) for count in (4, 20)]
    assert few == many
    taken = Counter(job.task for job in claims[-1].jobs)
    assert taken == {n + 1: 1 + n % 2 for n in range(10)} | {11: 30, 12: 5}


async def test_retrying_parents_takes_no_round_trip_for_each(jobs, proxy):
    task, store, counts = jobs.task(echo), store_of(jobs), []
    for count in 2, 20:
        parents = [await task.using(after=[task.call("")]).enqueue("") for _ in range(count)]
        await jobs.cancel(parents)
        ids = [job.id for job in parents]
        assert len(await store.read(retrying._needed_children, ids)) == count
        counts.append(await round_trips(proxy, partial(store.read, retrying._needed_children, ids)))
    assert counts[0] == counts[1]


async def test_waits_for_one_name_get_their_signals_in_order_and_together(jobs, proxy):
    job, received = await jobs.task(echo).enqueue(""), []
    await asyncio.gather(*(job.signal("go", number) for number in range(66)))

    async def receive(count):
        found = await store_of(jobs).write(signals.receive, [(job.id, ['"go"'], NEVER)] * count)
        received.extend(int(found[at].payload) for at in range(count))

    few, many = [await round_trips(proxy, partial(receive, count)) for count in (2, 20)]
    assert (few, received) == (many, list(range(66)))


async def test_a_claim_leaves_the_jobs_whose_callers_have_yet_to_hold_them(jobs):
    task, store = jobs.task(echo), store_of(jobs)
    earlier = await task.enqueue("earlier")
    await asyncio.sleep(0)
    enqueueing = asyncio.create_task(task.enqueue("on its way"))
    while store._enqueue_writers[0].unanswered_since is None:
        await asyncio.sleep(0)
    since = store.unannounced_since()
    await enqueueing
    await task.enqueue("later")
    claimed = await claim(jobs, stored_before=since)
    assert [job.id for job in claimed] == [earlier.id]


async def test_after_a_slow_commit_the_next_waits_for_short_jobs_to_end(jobs, monkeypatch):
    for name, value in {"_PAUSE_PER_COMMIT": 1e9, "_LONGEST_PAUSE": 600}.items():
        monkeypatch.setattr(dispatcher, name, value)

    @jobs.task(concurrency=3)
    async def short(seconds):
        await asyncio.sleep(seconds)

    await short.enqueue_many([{"seconds": seconds} for seconds in (0, 0.01, 0.03)] * 3)
    await jobs.run()
    claims = Counter(job.started_at for job in await jobs.list(state="done"))
    assert list(claims.values()) == [3, 3, 3]
