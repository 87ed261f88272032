"""`job.once` beside the app's own changes, in SQLAlchemy's sessions."""

import asyncio
import threading
from functools import partial

import aiosqlite
import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import asyncjobs
from tests.api.test_sync_transactions import drivers_for, engine_for
from tests.support.postgres import connected
from tests.support.queues import eventually, is_postgres, on_sqlite, running

CREDIT = text("UPDATE account SET balance = balance + 10")


@pytest.fixture
def engine(jobs, database):
    with engine_for(drivers_for(database)[0], database) as engine:
        with engine.begin() as connection:
            connection.execute(text("CREATE TABLE account AS SELECT 0 AS balance"))
        yield engine


@pytest.fixture
def balance(engine):
    def balance():
        with engine.connect() as connection:
            return connection.scalar(text("SELECT balance FROM account"))

    return balance


@pytest.fixture
async def credit(engine, database):
    """Credits the account once, in an async session. `meanwhile` runs before the commit."""
    driver = "postgresql+asyncpg" if is_postgres(database) else "sqlite+aiosqlite"
    async_engine = create_async_engine(engine.url.set(drivername=driver))

    async def credit(job, meanwhile=lambda: None):
        async with AsyncSession(async_engine) as session, session.begin():
            if is_new := await job.once("credit", connection=session):
                await session.execute(CREDIT)
            meanwhile()
        return is_new

    yield credit
    await async_engine.dispose()


@pytest.mark.parametrize("kind", ["async", "sync in a step", "plain def"])
async def test_it_happens_once_through_a_rollback_and_a_retry(jobs, engine, credit, balance, kind):
    attempts, answers = [], []

    def fail_in(attempt):
        if len(attempts) == attempt:
            raise OSError

    def credit_sync(job):
        with Session(engine) as session, session.begin():
            if is_new := jobs.blocking(job.once("credit", connection=session)):
                session.execute(CREDIT)
            fail_in(1)
        answers.append(is_new)
        fail_in(2)

    def plain():
        attempts.append(balance())
        credit_sync(asyncjobs.current_job())

    async def flow():
        job = asyncjobs.current_job()
        attempts.append(balance())
        if kind == "async":
            answers.append(await credit(job, lambda: fail_in(1)))
            fail_in(2)
        else:
            await job.step("pay", credit_sync, job)

    job = await jobs.task(name="pay", backoff=0)(plain if kind == "plain def" else flow).enqueue()
    await jobs.run()
    await job.result(0)
    assert (attempts, answers, balance()) == ([0, 0, 10], [True, False], 10)
    assert [step.name for step in await job.steps() if step.kind == "once"] == ["credit"]


async def test_an_attempt_that_lost_its_claim_changes_nothing(jobs, engine, balance):
    began, may_go_on, refusals = threading.Event(), threading.Event(), []

    @jobs.task
    def pay():
        job = asyncjobs.current_job()
        began.set()
        may_go_on.wait(30)
        try:
            with Session(engine) as session, session.begin():
                session.execute(CREDIT)
                assert jobs.blocking(job.once("credit", connection=session))
        except (asyncjobs.UsageError, asyncio.CancelledError) as refusal:
            refusals.append(refusal)
            raise

    async with running(jobs):
        job = await pay.enqueue()
        await eventually(began.is_set)
        await jobs.reenable("+pay")
        may_go_on.set()
        await job.result(30)
    assert (len(refusals), balance()) == (1, 10)


async def test_the_store_refuses_a_claim_that_the_runner_still_believes_in(
    jobs, start, engine, credit, balance, monkeypatch
):
    # Or the runner could notice first, and cancel the job.
    monkeypatch.setattr("asyncjobs.runner.runner.audit", lambda *_: asyncio.sleep(0))

    async def flow(job):
        with engine.begin() as connection:
            connection.execute(text("UPDATE asyncjobs_jobs SET claim = claim + 1"))
        try:
            await credit(job)
        except asyncjobs.UsageError as error:
            refusals.append(str(error))

    refusals = []
    job = await start(flow)
    await jobs.run(max_jobs=1)
    assert "no longer this attempt's" in refusals[0]
    assert (balance(), await job.steps()) == (0, [])


@on_sqlite
async def test_an_error_that_led_to_it_is_not_retried(jobs, start, effect, credit, balance, calls):
    async def flow(job):
        try:
            await job.step("ship", effect, "ship", OSError())
        except OSError:
            await credit(job)
            raise

    job = await start(flow)
    await jobs.run()
    assert await jobs.retry(job) == 1
    await jobs.run()
    assert ((await jobs.get(job.id)).state, calls, balance()) == ("failed", ["ship"], 10)


@pytest.mark.parametrize("how", ["run", "run_all"])
async def test_nor_does_a_replay_forget_a_failed_child(jobs, start, credit, calls, how):
    @jobs.task(max_attempts=1)
    async def ship():
        calls.append("ship")
        assert len(calls) > 1

    async def flow(job):
        try:
            if how == "run":
                await job.run("ship", ship.call())
            else:
                await (await job.run_all("ship", [ship.call()]))[0].result()
        except asyncjobs.JobFailed:
            await credit(job)
            raise

    job = await start(flow)
    await jobs.run()
    assert await jobs.retry() == 2
    await jobs.run()
    assert (await jobs.get(job.id)).state == "failed"


@pytest.mark.parametrize("is_async", [False, True])
async def test_it_is_refused_outside_a_transaction(jobs, start, engine, database, is_async):
    async def flow(job):
        if not is_async:
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                return await job.once("credit", connection=connection)
        bare = (
            connected if is_postgres(database) else partial(aiosqlite.connect, isolation_level=None)
        )
        async with bare(database) as connection:
            return await job.once("credit", connection=connection)

    job = await start(flow, max_attempts=1)
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed, match="needs a transaction"):
        await job.result(0)
    assert await job.steps() == []
