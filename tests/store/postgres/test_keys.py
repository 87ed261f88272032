"""A key that an app's open transaction holds delays only that key."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import asyncjobs
from asyncjobs.core.steps import Kind, Status, StepRow
from asyncjobs.store import base
from asyncjobs.store.operations import steps
from asyncjobs.store.postgres import hazards, locks
from asyncjobs.store.sql import nothing
from tests.support.postgres import ask, connected
from tests.support.queues import advance, counted, eventually, reaches, running, store_of
from tests.support.recovery import claim

# Whatever waited for the transaction would fail, since that ends only after the test's checks.
pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)


async def echo(text: str) -> str:
    return text


@asynccontextmanager
async def holding(task, url, *keys, end="COMMIT"):
    async with connected(url) as connection:
        await connection.execute("BEGIN")
        for key in keys:
            await task.using(connection=connection, unique_key=key).enqueue("inside")
        yield connection
        await connection.execute(end)


@pytest.mark.parametrize("twin_waits", [False, True], ids=["uncommitted", "locked"])
async def test_only_the_held_keys_wait_and_they_go_through_in_order(jobs, twin_waits):
    task = jobs.task(echo)
    keys = [f"held {number}" for number in range(30)]
    for key in keys if twin_waits else ():
        await task.using(unique_key=key).enqueue("before")
    other = asyncjobs.JobQueue(jobs.database)
    limited = other.task(name="limited", concurrency=1)(echo)

    def start(key, text):
        return asyncio.create_task(task.using(unique_key=key).enqueue(text))

    async with other, running(other), running(jobs, tasks=["echo"]):
        await jobs.disable("echo")
        async with holding(task, jobs.database, *keys):
            waiting = [start(key, "first") for key in keys]
            await asyncio.gather(start(None, "plain"), start("free", "keyed"))
            waiting += [start(key, "last") for key in keys]
            assert await (await limited.using(unique_key="k").enqueue("ran")).result(30) == "ran"
            assert not any(each.done() for each in waiting)
        await asyncio.gather(*waiting)
    texts = sorted(job.arguments["text"] for job in await jobs.list(task="echo"))
    assert texts == ["keyed", *["last"] * 30, "plain"]


async def test_calls_that_outwait_their_patience_store_nothing(database, monkeypatch):
    monkeypatch.setattr(base, "PATIENCE", 0.3)
    jobs = asyncjobs.JobQueue(database)
    task = jobs.task(unique=True)(echo)
    async with jobs, connected(database) as connection:
        async with connection.transaction():
            await task.using(connection=connection).enqueue("held")
            many = task.enqueue_many([{"text": "beside it"}, {"text": "held"}])
            failed, _ = await asyncio.gather(many, task.enqueue("free"), return_exceptions=True)
        assert isinstance(failed, asyncjobs.StoreError)
        assert "waiting for itself" in str(failed)
        assert [job.arguments["text"] for job in await jobs.list()] == ["held", "free"]


@pytest.mark.parametrize(("end", "state"), [("COMMIT", "cancelled"), ("ROLLBACK", "delayed")])
async def test_a_job_that_returns_to_a_held_key_holds_up_no_other(jobs, caplog, end, state):
    go = asyncio.Event()

    @jobs.task(concurrency=1)
    async def snooze(text: str) -> str:
        if text == "returns":
            await go.wait()
            raise asyncjobs.Snooze(3600)
        return text

    async with running(jobs):
        job = await snooze.using(unique_key="held").enqueue("returns")
        await reaches(jobs, job, "running")
        async with holding(snooze, jobs.database, "held", end=end):
            go.set()
            assert await (await snooze.using(unique_key="free").enqueue("ran")).result(10) == "ran"
        await reaches(jobs, job, state)
    assert not caplog.records


async def test_a_job_gives_way_at_once_to_a_twin_that_is_locked(jobs):
    go = asyncio.Event()

    @jobs.task
    async def snooze(text: str) -> None:
        await go.wait()
        raise asyncjobs.Snooze(3600)

    keyed = snooze.using(unique_key="held")
    async with running(jobs):
        job = await keyed.enqueue("returns")
        await reaches(jobs, job, "running")
        await keyed.enqueue("twin")
        async with holding(snooze, jobs.database, "held"):
            go.set()
            await reaches(jobs, job, "cancelled")


@pytest.fixture
def one_held_key_per_commit(monkeypatch):
    """As with a distant server, where finding one takes all the time that a commit has for it."""
    monkeypatch.setattr(locks, "_LONGEST_SEARCH", 1e-9)


@pytest.mark.usefixtures("one_held_key_per_commit")
async def test_a_dead_runners_other_jobs_are_rescued_beside_a_held_key(jobs, caplog):
    task = jobs.task(echo)
    held, free = [await task.using(unique_key=key).enqueue(key) for key in ("held", "free")]
    await ask(jobs.database, "UPDATE asyncjobs_jobs SET state = 2, runner = 7, attempt = 1")
    assert (await jobs.get(held.id)).state == "running"
    async with holding(task, jobs.database, "held", end="ROLLBACK"):
        await jobs.run()
        assert (await jobs.get(free.id)).state == "done"
    await jobs.run()
    assert (await jobs.get(held.id)).state == "done"
    assert "failed" not in caplog.text


@pytest.mark.usefixtures("one_held_key_per_commit")
async def test_other_schedules_tick_beside_one_whose_key_is_held(jobs):
    @jobs.task(every=60, unique=True)
    async def held(): ...

    @jobs.task(every=60, unique=True)
    async def free(): ...

    async with connected(jobs.database) as connection, connection.transaction():
        await held.using(connection=connection).enqueue()
        advance(jobs, 61)
        await jobs.run()
        assert [job.task for job in await jobs.list()] == ["free"]


async def test_cancelling_a_locked_job_waits_by_itself(jobs):
    task = jobs.task(echo)
    job = await task.using(unique_key="held").enqueue("before")
    async with holding(task, jobs.database, "held"):
        cancelling = asyncio.create_task(job.cancel())
        await eventually(lambda: ask(jobs.database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        await task.using(unique_key="free").enqueue("text")
        assert not cancelling.done()
    assert await cancelling
    await counted(jobs, cancelled=1, queued=1)


async def test_a_signal_to_a_locked_job_holds_up_none_that_is_sent_with_it(jobs):
    task = jobs.task(echo)
    held, free = [await task.using(unique_key=key).enqueue(key) for key in ("held", "free")]
    async with holding(task, jobs.database, "held"):
        waiting, other = (asyncio.create_task(job.signal("go")) for job in (held, free))
        assert await other
        assert not waiting.done()
    assert await waiting


async def test_a_schedule_in_an_open_transaction_holds_up_none_that_is_made_with_it(jobs):
    task = jobs.task(echo)

    def schedule(task, key, text):
        return asyncio.create_task(task.schedule(key, {"text": text}, every=60))

    async with holding(task, jobs.database) as connection:
        await schedule(task.using(connection=connection), "held", "inside")
        waiting, other = schedule(task, "held", "later"), schedule(task, "free", "free")
        await other
        assert not waiting.done()
    await waiting
    assert [each.arguments["text"] for each in await jobs.schedules()] == ["free", "later"]


async def test_an_app_that_races_a_claim_keeps_no_lock_on_the_running_job(jobs):
    task = jobs.task(echo)
    job = await task.using(unique_key="key").enqueue("claimed")
    async with connected(jobs.database) as claimer, connected(jobs.database) as app:
        await claimer.execute("BEGIN; UPDATE asyncjobs_jobs SET state = 2")
        await app.execute("BEGIN")
        twin = asyncio.create_task(task.using(connection=app, unique_key="key").enqueue("next"))
        await eventually(lambda: ask(jobs.database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        await claimer.execute("COMMIT")
        assert (await twin).id != job.id
        assert await claimer.fetchval("SELECT id FROM asyncjobs_jobs FOR UPDATE NOWAIT") == job.id


@pytest.mark.parametrize("another_user", [False, True])
async def test_an_old_transaction_that_holds_jobs_is_a_hazard(jobs, monkeypatch, another_user):
    monkeypatch.setattr(hazards, "OLD_AFTER", 0.1)
    task, url = jobs.task(echo), jobs.database
    await task.enqueue("text")
    if another_user:
        user = url.rpartition("/")[2]
        await ask(url, f"CREATE ROLE {user} LOGIN IN ROLE pg_read_all_data")
        url = url.replace("postgres@", f"{user}@")
    async with asyncjobs.JobQueue(url) as looking:
        async with holding(task, jobs.database, "held") as connection:
            [(kind, problem, fix)] = await eventually(store_of(looking).hazards)
            assert kind == "open-transaction"
            assert f"backend {connection.get_server_pid()} " in problem
            assert "pg_terminate_backend" in fix
        assert await store_of(looking).hazards() == []


async def test_a_caught_error_that_went_into_the_transaction_of_once_holds_up_no_other_write(jobs):
    store = store_of(jobs)
    await jobs.task(echo).enqueue("")
    [job] = await claim(jobs)
    caught = StepRow(job.id, '"caught"', Kind.STEP, Status.FAILED, 0)
    once = StepRow(job.id, '["credit","once"]', Kind.ONCE, Status.DONE, 0)
    async with connected(jobs.database) as connection, connection.transaction():
        assert await store.write_on(
            connection, lambda tx: steps.record_once(tx, job, once, [caught])
        )
        # As when another branch of the job goes on meanwhile.
        again = store.gather(steps.record, steps.Record(job.claim, caught), 0)
        await store.write(nothing)
    assert await again
