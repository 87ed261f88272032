import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import anyio
import pytest

import asyncjobs
from asyncjobs.testing import isolated
from asyncjobs.web.dashboard import workflows as dashboard_workflows
from asyncjobs.web.dashboard.parameters import Parameters
from tests.support.queues import advance, eventually, on_sqlite, reaches, running

DAY = 86400


async def test_a_sleep_ends_at_the_time_that_was_first_fixed(jobs, start):
    async def flow(job):
        await job.sleep("settle", timedelta(days=7))
        await job.sleep("past", datetime(2001, 1, 1, tzinfo=UTC))

    job = await start(flow, max_attempts=1, timeout=5)
    await jobs.run()
    asleep = await jobs.get(job.id)
    assert (asleep.state, asleep.attempt) == ("delayed", 0)
    assert asleep.waiting_for.startswith("the end of the sleep 'settle' at 20")
    assert abs(asleep.run_at - job.enqueued_at - timedelta(days=7)) < timedelta(minutes=1)
    assert await jobs.retry(job) == 0
    advance(jobs, 6 * DAY)
    assert (await jobs.run()).attempts == 0
    advance(jobs, DAY + 1)
    await jobs.run()
    assert (await job.result(0), (await jobs.get(job.id)).waiting_for) == (None, None)


async def test_signals_are_kept_in_order_and_each_is_received_once(jobs, start):
    async def flow(job):
        first = await job.wait_for("no", "yes", timeout=None)
        both = await asyncio.gather(*(job.wait_for("no", timeout=None) for _ in range(2)))
        last = await job.wait_for("yes", timeout=None)
        return [tuple(each) for each in (first, *both, last)]

    job = await start(flow)
    for name, value in (("other", 0), ("yes", {1}), ("no", 2), ("no", 3)):
        assert await job.signal(name, value)
    await jobs.run()
    assert (await jobs.get(job.id)).waiting_for == "the signal 'yes'"
    await job.signal("other")
    assert (await jobs.run()).attempts == 0
    await job.signal("yes", "\0é")
    await jobs.run()
    assert await job.result(0) == [("yes", {1}), ("no", 2), ("no", 3), ("yes", "\0é")]
    assert (await job.steps())[0].result == asyncjobs.Signal("yes", {1})
    assert not await job.signal("yes")
    await jobs.purge()
    with pytest.raises(asyncjobs.JobNotFound):
        await job.signal("yes")


async def test_a_timeout_is_replayed_although_the_signal_came_later(jobs, start):
    async def flow(job):
        try:
            await job.wait_for("approved", timeout=3 * DAY)
        except asyncjobs.SignalTimeout:
            await job.sleep("grace", DAY)
            return (await job.wait_for("approved", timeout=0)).value

    job = await start(flow)
    await jobs.run()
    advance(jobs, 3 * DAY + 1)
    await job.signal("approved", "late")
    await jobs.run()
    advance(jobs, DAY + 1)
    await jobs.run()
    assert await job.result(0) == "late"
    assert [step.status for step in await job.steps()] == ["timed-out", "done", "done"]


@on_sqlite
async def test_an_uncaught_timeout_fails_the_job_and_a_retry_waits_again(jobs, start):
    async def flow(job):
        return (await job.wait_for("approved", timeout=DAY)).value

    job = await start(flow)
    await jobs.run()
    advance(jobs, DAY + 1)
    assert (await jobs.run()).failed == 1
    await jobs.retry(job)
    await jobs.run()
    await job.signal("approved", 7)
    await jobs.run()
    assert await job.result(0) == 7


@on_sqlite
async def test_being_put_to_sleep_runs_no_step_whatever_the_code_catches(
    jobs, start, effect, calls
):
    async def flow(job):
        try:
            await job.wait_for("go", timeout=None)
        except BaseException:
            with suppress(BaseException):
                await job.step("refund", effect, "refund")
            return "swallowed"
        finally:
            with suppress(BaseException):
                await job.step("unlock", effect, "unlock")
        return "went"

    job = await start(flow)
    await jobs.run()
    assert ((await jobs.get(job.id)).state, calls) == ("delayed", [])
    await job.signal("go")
    await jobs.run()
    assert (await job.result(0), calls) == ("went", ["unlock"])


async def with_gather(*branches):
    await asyncio.gather(asyncio.gather(branches[0]), *branches[1:])


async def with_task_group(first, *others):
    async with asyncio.TaskGroup() as group:
        for branch in others:
            group.create_task(branch)
        await first


async def with_task_group_exit(*branches):
    async with asyncio.TaskGroup() as group:
        for branch in branches:
            group.create_task(branch)


async def with_wait(*branches):
    await asyncio.wait(list(map(asyncio.create_task, branches)))


async def with_as_completed(*branches):
    for branch in asyncio.as_completed(branches):
        await branch


async def with_anyio(*branches):
    async def awaited(branch):
        await branch

    async with anyio.create_task_group() as group:
        for branch in branches:
            group.start_soon(awaited, branch)


@on_sqlite
@pytest.mark.parametrize(
    "together",
    [with_gather, with_task_group, with_task_group_exit, with_wait, with_as_completed, with_anyio],
)
async def test_a_job_sleeps_once_every_branch_waits(jobs, start, effect, calls, together, caplog):
    async def ask(job):
        # Something outside any step, during which the job must stay awake.
        await asyncio.sleep(0.03)
        await job.step("ask", effect, "ask")
        await job.sleep("remind", DAY)

    async def flow(job):
        await together(job.wait_for("answer", timeout=None), ask(job))

    job = await start(flow)
    await jobs.run()
    assert (calls, (await jobs.get(job.id)).state, caplog.records) == (["ask"], "delayed", [])
    advance(jobs, DAY + 1)
    await jobs.run()
    assert (await jobs.get(job.id)).waiting_for == "the signal 'answer'"
    await job.signal("answer")
    await jobs.run()
    assert (await job.result(0), calls) == (None, ["ask"])


@on_sqlite
async def test_a_branch_that_never_ends_does_not_keep_the_slot(jobs, start, monkeypatch, caplog):
    monkeypatch.setattr("asyncjobs.workflow.run.BRANCH_PATIENCE", 0.02)

    async def flow(job):
        await asyncio.gather(asyncio.Event().wait(), job.sleep("long", DAY))

    job = await start(flow)
    await jobs.run()
    assert (await jobs.get(job.id)).state == "delayed"
    assert "outside any step" in caplog.text


async def test_a_wait_ends_while_another_branch_is_in_a_step(jobs, start):
    answered = asyncio.Event()

    async def listen(job):
        await job.wait_for("answer", timeout=None)
        await job.sleep("moment", 0.01)
        answered.set()

    async def flow(job):
        await asyncio.gather(job.step("long", answered.wait), listen(job))

    async with running(jobs):
        job = await start(flow)
        await eventually(job.steps)
        await job.signal("answer")
        await job.result()
    assert (await jobs.get(job.id)).row.claim == 1


@on_sqlite
async def test_the_loser_of_a_race_takes_no_signal_in_a_replay(jobs, start):
    async def flow(job):
        racers = [asyncio.create_task(job.wait_for(name, timeout=None)) for name in "ab"]
        [winner], [loser] = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await asyncio.wait([loser])
        return winner.result().name, (await job.wait_for("a", timeout=None)).value

    job = await start(flow)
    for name in "ba":
        await jobs.run()
        await job.signal(name, name * 2)
    await jobs.run()
    assert await job.result(0) == ("b", "aa")
    reply = await dashboard_workflows.steps(jobs, Parameters(), str(job.id))
    shown = [(step["status"], step["result"]) for step in json.loads(reply.body)["steps"]]
    assert shown == [("cancelled", None), ("done", '"bb"'), ("done", '"aa"')]


async def test_a_wait_that_is_cancelled_as_it_receives_gives_the_signal_back(jobs, start):
    async def flow(job):
        waiting = asyncio.create_task(job.wait_for("mail", timeout=None))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
        return [(await job.wait_for("mail", timeout=0)).value for _ in range(2)]

    job = await start(flow)
    for value in 1, 2:
        await job.signal("mail", value)
    await jobs.run()
    assert await job.result(0) == [1, 2]


async def test_bad_signals_are_refused_and_the_others_kept(jobs, start):
    async def flow(job):
        await job.wait_for("x", timeout=None)
        await job.wait_for("go", timeout=None)

    job = await start(flow)
    with pytest.raises(asyncjobs.NotStorable, match="the value of the signal 'go'"):
        await job.signal("go", object())
    for name in ("", 7, "x" * 201):
        with pytest.raises(asyncjobs.Error, match="the name of a signal"):
            await job.signal(name)
    await job.signal("first")
    await asyncio.gather(*(job.signal("x") for _ in range(9_999)))
    with pytest.raises(asyncjobs.InvalidValue, match="10,000 signals"):
        await job.signal("go")
    await jobs.run()
    assert await job.signal("go")
    await jobs.run()
    await job.result(0)


@on_sqlite
async def test_waiting_jobs_hold_no_slot_and_trouble_no_doctor(database):
    jobs = asyncjobs.JobQueue(database, concurrency=1)

    @jobs.task(concurrency=1)
    async def flow():
        await asyncjobs.current_job().wait_for("go", timeout=None)

    async with jobs, running(jobs):
        waiting = await flow.enqueue_many([{}] * 3)
        for job in waiting:
            await reaches(jobs, job, "delayed")
        advance(jobs, 15)
        assert await jobs.doctor() == []
        assert await waiting[0].cancel()
        await waiting[2].signal("go")
        await waiting[2].result()


async def test_an_isolated_queue_moves_sleeps_and_timeouts():
    jobs = asyncjobs.JobQueue()

    @jobs.task
    async def flow():
        job = asyncjobs.current_job()
        await job.sleep("first", DAY)
        with suppress(asyncjobs.SignalTimeout):
            await job.wait_for("never", timeout=DAY)

    async with isolated(jobs) as queue:
        await flow.enqueue()
        assert [(await queue.run(advance=days * DAY)).done for days in (0, 1, 0.5, 0.5)] == [
            0,
            0,
            0,
            1,
        ]
