"""A job that has acted on a failure never also takes the path of success."""

import asyncio

import pytest

import asyncjobs
from tests.support.queues import on_sqlite


@pytest.fixture
def ship(calls):
    async def ship():
        calls.append("ship")
        if calls.count("ship") == 1:
            raise ConnectionError("the carrier is away")

    return ship


async def directly(step):
    await step


async def gathered(step):
    await asyncio.gather(step)


async def in_a_task_group(step):
    async with asyncio.TaskGroup() as group:
        group.create_task(step)


async def shielded(step):
    await asyncio.shield(step)


async def fails_for_good(jobs, job):
    """At its first attempt, and again after an operator's retry."""
    for _ in range(2):
        await jobs.run()
        failed = await jobs.get(job.id)
        assert (failed.state, failed.attempt) == ("failed", 1)
        await jobs.retry(job)
    return failed


@on_sqlite
@pytest.mark.parametrize("undo", [directly, gathered, in_a_task_group])
@pytest.mark.parametrize("do", [directly, gathered, in_a_task_group])
async def test_an_error_that_is_raised_after_a_refund_stands(
    jobs, start, effect, calls, ship, do, undo
):
    async def flow(job):
        try:
            await do(job.step("ship", ship))
        except Exception:
            await undo(job.step("refund", effect, "refund"))
            raise

    failed = await fails_for_good(jobs, await start(flow))
    assert calls == ["ship", "refund"]
    assert "make it a child with job.run" in failed.history[0].traceback


async def test_so_it_does_in_other_forms(jobs, start, effect, calls):
    def failing(job, name):
        return job.step("work", effect, name, OSError())

    async def in_finally(job):
        try:
            await job.step("outer", lambda: failing(job, "finally"))
        finally:
            await job.step("unlock", effect, "unlock")

    async def later(job):
        try:
            await failing(job, "later")
        except OSError as error:
            caught = error
        await job.sleep("pause", 0)
        raise ValueError from caught

    @jobs.task(backoff=0)
    def plain():
        job = asyncjobs.current_job()
        try:
            jobs.blocking(failing(job, "plain"))
        finally:
            jobs.blocking(job.step("tidy", effect, "tidy"))

    await fails_for_good(jobs, await start(in_finally))
    await fails_for_good(jobs, await start(later))
    await fails_for_good(jobs, await plain.enqueue())
    assert calls == ["finally", "unlock", "later", "plain", "tidy"]


@on_sqlite
async def test_so_it_does_when_other_tasks_carry_the_error_or_the_refund(
    jobs, start, effect, calls
):
    async def undone(job, name, undo):
        try:
            await job.step("ship", effect, name, OSError())
        except OSError:
            await undo(job.step("refund", effect, "refund"))
            raise

    async def in_a_shield(job):
        await undone(job, "shield", shielded)

    async def in_a_branch(job):
        await gathered(undone(job, "branch", gathered))

    async def as_a_value(job):
        shipping = job.step("ship", effect, "value", OSError())
        [error] = await asyncio.gather(shipping, return_exceptions=True)
        await job.step("refund", effect, "refund")
        raise error

    for flow in in_a_shield, in_a_branch, as_a_value:
        await fails_for_good(jobs, await start(flow))
    assert calls == ["shield", "refund", "branch", "refund", "value", "refund"]


@on_sqlite
async def test_an_error_is_retried_if_the_job_only_let_other_branches_finish(
    jobs, start, effect, calls, ship
):
    async def pack(job):
        for name in "abc":
            await job.step(name, effect, name)

    async def flow(job):
        branches = [asyncio.create_task(each) for each in (pack(job), job.step("ship", ship))]
        try:
            await asyncio.gather(*branches)
        finally:
            await asyncio.gather(*branches, return_exceptions=True)

    job = await start(flow)
    await jobs.run()
    assert (await job.result(0), calls) == (None, ["a", "ship", "b", "c", "ship"])


@on_sqlite
@pytest.mark.parametrize("beside", [asyncio.gather, asyncio.shield])
async def test_so_is_one_that_the_job_gets_only_after_its_other_steps(
    jobs, start, effect, calls, ship, beside
):
    async def flow(job):
        shipping = beside(job.step("ship", ship))
        for name in "ab":
            await job.step(name, effect, name)
        await shipping

    job = await start(flow)
    await jobs.run()
    assert (await job.result(0), sorted(calls)) == (None, ["a", "b", "ship", "ship"])


@on_sqlite
async def test_a_refund_that_fails_is_retried_alone(jobs, start, effect, calls, ship):
    async def flow(job):
        try:
            await job.step("ship", ship)
        except ConnectionError:
            await job.step("refund", effect, "refund", None if "refund" in calls else OSError())
            raise

    job = await start(flow)
    await jobs.run()
    assert ((await jobs.get(job.id)).state, calls) == ("failed", ["ship", "refund", "refund"])


@on_sqlite
async def test_a_snooze_asks_for_another_try_all_the_same(jobs, start, effect, calls, ship):
    async def flow(job):
        try:
            await job.step("ship", ship)
        except ConnectionError:
            await job.step("tell", effect, "tell")
            raise asyncjobs.Snooze(0) from None

    job = await start(flow)
    await jobs.run(max_jobs=2)
    assert (await job.result(0), calls) == (None, ["ship", "tell", "ship"])


@on_sqlite
@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_an_error_is_retried_if_only_another_branch_went_on(
    jobs, start, effect, calls, ship, is_wrapped
):
    async def flow(job):
        shipping = asyncio.create_task(job.step("outer", job.step, "ship", ship))
        await asyncio.wait([shipping])
        await job.step("pack", effect, "pack")
        try:
            await shipping
        except ConnectionError as error:
            raise ValueError() if is_wrapped else error from None

    job = await start(flow, max_attempts=2)
    await jobs.run()
    assert (await job.result(0), calls) == (None, ["ship", "pack", "ship"])


@pytest.mark.parametrize("how", ["run", "run_all"])
@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_a_retry_spares_a_child_whose_failure_was_refunded(
    jobs, start, effect, calls, ship, how, is_wrapped
):
    call = jobs.task(max_attempts=1)(ship).call()

    async def flow(job):
        try:
            if how == "run":
                await job.run("ship", call)
            else:
                await (await job.run_all("ship", [call]))[0].result()
        except asyncjobs.JobFailed:
            await job.step("refund", effect, "refund")
            if is_wrapped:
                raise asyncjobs.Fail("refunded") from None
            raise

    await fails_for_good(jobs, await start(flow))
    assert calls == ["ship", "refund"]


async def test_a_replay_of_run_all_has_the_outcomes_that_the_job_went_on_with(
    jobs, start, effect, calls, ship
):
    task = jobs.task(max_attempts=1)(ship)

    async def flow(job):
        [child] = await job.run_all("ship", [task.call()])
        await job.step(child.state, effect, child.state)
        await job.wait_for("close", timeout=None)
        with pytest.raises(asyncjobs.JobFailed, match="the carrier is away"):
            await child.result()

    job = await start(flow)
    await jobs.run()
    assert await jobs.retry(state="failed") == 1
    await job.signal("close")
    await jobs.run()
    assert (await job.result(0), calls) == (None, ["ship", "failed", "ship"])


async def test_so_has_a_retry_of_the_parent(jobs, start, effect, calls, ship):
    task = jobs.task(max_attempts=1)(ship)

    async def flow(job):
        [child] = await job.run_all("ship", [task.call()])
        await job.step(child.state, effect, child.state)
        await child.result()

    job = await start(flow)
    await fails_for_good(jobs, job)
    assert calls == ["ship", "failed"]
    assert [step.result for step in await job.steps()] == [None, None]
