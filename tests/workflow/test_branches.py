"""Steps that run beside each other, or inside each other."""

import asyncio
import sys
from contextlib import suppress

import pytest
import uvloop

import asyncjobs
from asyncjobs.workflow import step_errors
from tests.support.queues import advance, on_sqlite

DAY = 86400


def failing_once(calls, name):
    async def function():
        calls.append(name)
        if calls.count(name) == 1:
            raise OSError(name)

    return function


async def test_many_branches_go_on_after_errors(jobs, start, effect, calls):
    async def branch(job, number):
        with suppress(OSError):
            await job.step(f"try-{number}", effect, "try", OSError())
        await job.step(f"else-{number}", effect, "else")

    async def flow(job):
        await asyncio.gather(*(branch(job, number) for number in range(300)))
        await job.wait_for("go", timeout=None)

    job = await start(flow, max_attempts=1)
    await jobs.run()
    await job.signal("go")
    await jobs.run()
    await job.result(0)
    assert sorted(calls) == ["else"] * 300 + ["try"] * 300


@on_sqlite
@pytest.mark.parametrize("ending", ["hangs", "raises"])
async def test_a_step_is_taken_again_if_the_jobs_error_was_raised_from_it(
    jobs, start, effect, calls, ending
):
    async def fetch():
        await effect("fetch")
        if calls == ["fetch"]:
            await (asyncio.Future() if ending == "hangs" else effect("raise", KeyError()))

    async def flow(job):
        await asyncio.wait([fetching := asyncio.create_task(fetch_in_time(job))])
        await job.step("other", effect, "other")
        await fetching

    async def fetch_in_time(job):
        try:
            async with asyncio.timeout(0.05):
                await job.step("fetch", fetch)
        except KeyError as error:
            raise ValueError from error

    await start(flow, max_attempts=2)
    await jobs.run()
    assert (calls.count("fetch"), calls.count("other")) == (2, 1)


@on_sqlite
async def test_an_error_raised_from_a_timeout_does_not_wait_again(jobs, start):
    async def flow(job):
        try:
            await job.wait_for("go", timeout=0)
        except asyncjobs.SignalTimeout as error:
            raise ValueError from error

    await start(flow, max_attempts=3)
    assert (await jobs.run(max_jobs=10)).attempts == 3


@on_sqlite
async def test_a_step_in_flight_finishes_its_inner_steps_after_the_job_has_failed(
    jobs, start, effect, calls
):
    async def outer(job):
        for name in "abc":
            calls.append(f"before {name}")
            await job.step(name, effect, name)

    async def flow(job):
        await asyncio.gather(job.step("outer", outer, job), job.step("x", failing_once(calls, "x")))

    job = await start(flow)
    await jobs.run()
    await job.result(0)
    assert [each for each in calls if "before" in each] == ["before a", "before b", "before c"]


async def test_a_step_that_finished_as_it_was_cancelled_is_not_run_again(
    jobs, start, effect, calls
):
    async def flow(job):
        await asyncio.wait([both := asyncio.create_task(charge_beside_flaky(job))])
        await asyncio.gather(job.step("other", effect, "other"))
        return await both

    async def charge_beside_flaky(job):
        async with asyncio.TaskGroup() as group:
            charged = group.create_task(job.step("charge", effect, "charge", 7))
            group.create_task(job.step("flaky", failing_once(calls, "flaky")))
        return charged.result()

    job = await start(flow)
    await jobs.run()
    assert (await job.result(0), calls) == (7, ["charge", "flaky", "other", "flaky"])
    assert {step.status for step in await job.steps()} == {"done"}


@on_sqlite
@pytest.mark.parametrize("kind", ["step", "run"])
async def test_what_was_cancelled_before_it_began_does_not_begin_in_a_replay(
    jobs, start, effect, calls, kind
):
    child = jobs.task(name="child")(effect)

    async def flow(job):
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(job.step("check", effect, "check", OSError()))
                arguments = (effect, "ship") if kind == "step" else (child.call("ship"),)
                group.create_task(getattr(job, kind)("ship", *arguments))
        await job.wait_for("go", timeout=None)

    job = await start(flow)
    await jobs.run()
    await job.signal("go")
    await jobs.run()
    assert (await job.result(0), calls) == (None, ["check"])


async def test_an_error_whose_write_was_cancelled_is_forgotten_too(jobs, start, effect, calls):
    async def flow(job):
        async with asyncio.TaskGroup() as group:
            group.create_task(job.step("flaky", failing_once(calls, "flaky")))
            group.create_task(job.step("other", effect, "other"))

    job = await start(flow)
    assert (await jobs.run()).attempts == 2
    await job.result(0)


@on_sqlite
async def test_a_step_may_catch_the_errors_of_its_own_task_group(jobs, start, effect):
    async def fetch():
        # Before Python 3.13, this leaves the task with a request to cancel it.
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(effect("mirror", OSError()))
        return "fetched"

    async def flow(job):
        return [await job.step("a", fetch), await job.step("b", lambda: fetch())]

    job = await start(flow, max_attempts=1)
    await jobs.run()
    assert await job.result(0) == ["fetched"] * 2


@on_sqlite
async def test_a_job_with_more_waits_than_a_commit_takes_goes_to_sleep(jobs, start, monkeypatch):
    monkeypatch.setattr("asyncjobs.workflow.waiting._LONGEST_PAUSE", 0.001)

    async def branch(job, number):
        # Out of step with each other, so that one or another is always asking the store.
        await asyncio.sleep(number / 5000)
        await job.sleep(f"nap-{number}", DAY)

    async def flow(job):
        await asyncio.gather(*(branch(job, number) for number in range(2500)))

    job = await start(flow)
    async with asyncio.timeout(30):
        await jobs.run()
    assert (await jobs.get(job.id)).waiting_for.endswith("and 2,497 more")


@on_sqlite
async def test_a_plain_def_cannot_wait_and_is_told_what_to_write(jobs):
    @jobs.task
    def flow():
        job = asyncjobs.current_job()
        assert jobs.blocking(job.step("count", len, "abc")) == 3
        jobs.blocking(job.sleep("nap", DAY))

    job = await flow.enqueue()
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed, match="make it an `async def`"):
        await job.result(0)


@pytest.mark.parametrize("module", ["__main__", "shop.payments"])
def test_a_caught_error_is_rebuilt_after_its_class_has_moved(module):
    name = f"Declined{len(module)}"
    moved = type(name, (Exception,), {"__module__": "shop.errors"})
    stored = step_errors.stored(moved("no funds"), "").replace("shop.errors", module)
    assert type(step_errors.rebuilt("charge", stored)) is moved
    with pytest.raises(asyncjobs.Fail, match="has not imported"):
        step_errors.rebuilt("charge", stored.replace(module, "other_library"))


def eager_loop():
    def start_eagerly(loop, coroutine, **options):
        if sys.version_info >= (3, 12):
            return asyncio.eager_task_factory(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)

    loop = asyncio.new_event_loop()
    loop.set_task_factory(start_eagerly)
    return loop


@pytest.mark.parametrize("new_loop", [uvloop.new_event_loop, eager_loop])
def test_jobs_sleep_and_wake_on_other_loops(new_loop, sqlite_file, effect, calls, caplog):
    jobs = asyncjobs.JobQueue(sqlite_file)

    @jobs.task
    async def flow():
        job = asyncjobs.current_job()
        await job.sleep("alone", DAY)
        async with asyncio.TaskGroup() as group:
            group.create_task(job.sleep("one", DAY))
            await asyncio.gather(job.sleep("two", DAY), job.step("step", effect, "step"))

    async def main():
        async with jobs, asyncio.timeout(30):
            for _ in range(2):
                await flow.enqueue()
            for done in (0, 0, 2):
                assert (await jobs.run()).done == done
                advance(jobs, DAY + 1)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())
    assert (calls, caplog.records) == (["step"] * 2, [])
