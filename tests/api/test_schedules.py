import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import asyncjobs
from tests.support.queues import advance, counted, eventually, running, total


def scheduled(database, **schedule):
    jobs = asyncjobs.JobQueue(database)
    jobs.task(name="tick", **schedule)(lambda: None)
    return jobs


async def run_at(database, seconds, runners=1, **schedule):
    """Start new runners so many seconds from now. Returns how many jobs they ran."""

    async def one():
        async with scheduled(database, **schedule) as jobs:
            advance(jobs, seconds)
            return (await jobs.run()).done

    return sum(await asyncio.gather(*(one() for _ in range(runners))))


async def test_three_runners_give_one_job_a_tick_through_restarts_and_downtime(database):
    ran = [
        await run_at(database, seconds, runners=3, every=1000)
        for seconds in (0, 900, 1100, 1900, 2100, 9500, 9900, 10100)
    ]
    assert ran == [0, 0, 1, 0, 1, 1, 0, 1]


async def test_cron_fires_in_its_zone_and_shows_its_next_run(database):
    schedule = {"cron": "0 3 1 1 *", "timezone": "Asia/Tokyo"}
    async with scheduled(database, **schedule) as jobs:
        [task] = await jobs.tasks()
        wait = (task.next_run - (await jobs.enqueue("tick")).enqueued_at).total_seconds()
        await jobs.purge()
    assert (task.next_run.month, task.next_run.day, task.next_run.hour) == (12, 31, 18)
    ran = [await run_at(database, wait + offset, **schedule) for offset in (-60, 1, 60, -3600, 1)]
    assert ran == [0, 1, 0, 0, 0]


async def test_a_waiting_runner_keeps_firing(jobs):
    async def fired_thrice():
        return await total(jobs, "done") >= 3

    jobs.task(name="tick", every=timedelta(milliseconds=20))(lambda: None)
    async with running(jobs):
        await eventually(fired_thrice)
    assert [task.last_result for task in await jobs.tasks()] == ["done"]


async def test_a_run_does_not_overlap_the_previous_one(jobs):
    go_on = asyncio.Event()

    @jobs.task(every=1000, timeout=None)
    async def slow():
        await go_on.wait()

    await jobs.counts()
    advance(jobs, 1001)
    async with running(jobs):
        await counted(jobs, running=1)
        advance(jobs, 5000)
        await jobs.run()
        assert len(await jobs.list()) == 1
        go_on.set()
        await counted(jobs, done=2)


async def test_a_disabled_schedule_runs_once_when_enabled(database):
    async with scheduled(database, every=1000) as jobs:
        await jobs.disable("tick")
        assert await run_at(database, 5500, every=1000) == 0
        await jobs.enable("tick")
    assert await run_at(database, 5600, every=1000) == 1


async def test_a_changed_schedule_starts_afresh_and_a_removed_one_stops(database):
    assert await run_at(database, 0, every=1000) == 0
    assert await run_at(database, 1500, every=2000) == 0
    assert await run_at(database, 2500, every=2000) == 1
    assert await run_at(database, 9000) == 0


async def test_an_interval_carries_on_when_the_clock_is_set_back(database):
    ran = [await run_at(database, seconds, every=100) for seconds in (0, -3650, -3550)]
    assert ran == [0, 0, 1]


async def test_a_look_from_another_release_does_not_drop_a_due_tick(database):
    async with scheduled(database, every=0.2) as live:
        [task] = await live.tasks()
        await eventually(lambda: datetime.now(UTC) > task.next_run)
        async with scheduled(database):
            pass
        assert (await live.run(max_jobs=1)).done == 1


@pytest.mark.parametrize("runs_other_tasks", [False, True])
async def test_a_stub_of_another_programs_task_leaves_its_options_alone(database, runs_other_tasks):
    def program(**options):
        jobs = asyncjobs.JobQueue(database)
        jobs.task(name="report", **options)(lambda: None)
        jobs.task(name="other")(lambda: None)
        return jobs

    async def stored(jobs):
        task = (await jobs.tasks())[0]
        return task.concurrency, task.rate_limit, task.schedule, task.next_run

    async with program(concurrency=2, rate_limit=(5, 60), every=3600) as owner:
        before = await stored(owner)
        assert all(before)
        async with program() as stub:
            await stub.enqueue("report")
            if runs_other_tasks:
                await stub.run(tasks="other")
        assert await stored(owner) == before
    # A release that runs the task does take away the options that it no longer gives.
    async with program() as next_release:
        await next_release.run()
        assert not any(await stored(next_release))


def test_a_schedule_whose_every_tick_would_be_refused_is_refused_at_once():
    jobs = asyncjobs.JobQueue()
    with pytest.raises(asyncjobs.InvalidValue, match="add unique=True"):
        jobs.task(name="tick", every=60, debounce=5)(lambda: None)
    jobs.task(name="tick", every=60, debounce=5, unique=True)(lambda: None)
