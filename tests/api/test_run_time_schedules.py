import asyncio
import json
import sqlite3
from contextlib import AsyncExitStack, closing
from datetime import date, timedelta, timezone
from uuid import UUID

import pytest

import asyncjobs
from asyncjobs.store.operations import ticks
from tests.support import cli
from tests.support.postgres import connected
from tests.support.queues import advance, counted, on_sqlite, running

site = cli.site


def program(database, ran, **options):
    jobs = asyncjobs.JobQueue(database)

    @jobs.task(**options)
    async def digest(user: int, since: date | None = None):
        ran.append(user)

    return jobs, digest


async def run_at(database, seconds, runners=1, **options):
    """Start new runners so many seconds from now. Returns the users whose jobs they ran."""
    ran = []

    async def one():
        async with program(database, ran, **options)[0] as jobs:
            advance(jobs, seconds)
            await jobs.run()

    await asyncio.gather(*(one() for _ in range(runners)))
    return sorted(ran)


async def test_three_runners_give_one_job_a_tick_through_restarts_and_replacements(database):
    jobs, digest = program(database, [])
    async with jobs:
        await digest.schedule("a", {"user": 1}, every=1000)
        await digest.schedule("b", {"user": 2}, every=2000)
        assert [await run_at(database, at, 3) for at in (1100, 1900)] == [[1], []]
        advance(jobs, 1900)
        # New arguments keep the rhythm, and a new timing starts afresh.
        await digest.schedule("a", {"user": 3}, every=1000)
        await digest.schedule("b", {"user": 4}, every=500)
        assert [await run_at(database, at, 3) for at in (2100, 9500)] == [[3], [3, 4]]
        assert [await digest.unschedule("a") for _ in range(2)] == [True, False]
        assert await run_at(database, 20_000, 3) == [4]


async def test_three_live_runners_share_more_ticks_than_one_commit_takes(database, monkeypatch):
    monkeypatch.setattr(ticks, "BATCH", 16)
    monkeypatch.setattr("asyncjobs.runner.upkeep.upkeep.CHORES_EVERY", 0.02)
    ran, users = [], range(100)
    programs = [program(database, ran) for _ in range(3)]
    jobs, digest = programs[0]
    async with AsyncExitStack() as stack:
        for each, _ in programs:
            await stack.enter_async_context(each)
            await stack.enter_async_context(running(each))
        await asyncio.gather(*(digest.schedule(n, {"user": n}, cron="@hourly") for n in users))
        for hours in (1, 2):
            for each, _ in programs:
                advance(each, 3600)
            await counted(jobs, done=hours * len(users), queued=0, running=0)
    assert sorted(ran) == sorted([*users, *users])


@on_sqlite
async def test_a_run_takes_every_due_tick_before_it_ends(database, monkeypatch):
    monkeypatch.setattr(ticks, "BATCH", 16)
    jobs, digest = program(database, [])
    async with jobs:
        await asyncio.gather(*(digest.schedule(n, {"user": n}, every=60) for n in range(200)))
    assert await run_at(database, 61) == list(range(200))


async def test_a_tick_waits_for_its_own_previous_job_only(jobs):
    @jobs.task
    async def poll(is_busy: bool):
        if is_busy:
            raise asyncjobs.Snooze(1e6)

    await poll.schedule("busy", {"is_busy": True}, every=100)
    await poll.schedule("free", {"is_busy": False}, every=100)
    for _ in range(3):
        advance(jobs, 100)
        await jobs.run()
    [busy] = await jobs.list(state="delayed")
    assert len(await jobs.list(state="done")) == 3
    # Nor does a replacement overlap it.
    await poll.schedule("busy", {"is_busy": False}, every=90)
    assert (await jobs.run()).done == 0
    await busy.cancel()
    assert [(await jobs.run()).done for _ in range(2)] == [1, 0]


@on_sqlite
async def test_its_jobs_are_as_an_enqueue_makes_them_and_wait_while_it_is_disabled(database):
    options = {"unique": True, "priority": 7, "max_attempts": 2, "manual": True}
    jobs, digest = program(database, [], **options)
    async with jobs:
        await digest.schedule("a", {"user": 1, "since": date(2027, 1, 31)}, every=10)
        await jobs.disable(digest)
        await run_at(database, 55, **options)
        assert await jobs.list() == []
        await jobs.enable(digest)
        await run_at(database, 56, **options)
        [job] = await jobs.list()
        assert (job.priority, job.max_attempts) == (7, 2)
        assert await digest.enqueue(1, date(2027, 1, 31)) == job
        assert [each.last_job for each in await jobs.schedules()] == [job.id]


async def test_an_interval_carries_on_when_the_clock_is_set_back(database):
    jobs, digest = program(database, [])
    async with jobs:
        await digest.schedule("a", {"user": 1}, every=100)
    assert [await run_at(database, at) for at in (-3650, -3550)] == [[], [1]]


async def test_schedules_are_listed_as_they_were_given(database):
    jobs, digest = program(database, [])
    other = jobs.task(name="other", every=86400)(lambda: None)
    arguments, odd = {"user": 1, "since": date(2027, 1, 31)}, "'\x00\ud800 名"
    async with jobs:
        tokyo = await digest.schedule(odd, arguments, cron="0 3 1 JAN *", timezone="Asia/Tokyo")
        west = timezone(-timedelta(hours=3, minutes=30), "Island Time")
        fixed = await digest.schedule(UUID(int=1), {"user": 2}, cron="@daily", timezone=west)
        await other.schedule(7, every=30)
        often = await other.schedule("7", every=timedelta(minutes=1))
        assert (tokyo.key, tokyo.arguments, tokyo.cron) == (odd, arguments, "0 3 1 1 *")
        assert f"{tokyo.next_run:%m-%d %H:%M} {fixed.next_run:%H:%M}" == "12-31 18:00 03:30"
        assert (often.task, often.every, often.cron) == ("other", timedelta(minutes=1), None)
        listed = await jobs.schedules()
        assert len(listed) == 3 and all(each in listed for each in (tokyo, fixed, often))
        assert await jobs.schedules("Other") == await jobs.schedules(key=7) == [often]
        infos = [(task.schedules, task.next_run) for task in await jobs.tasks()]
        assert infos == [(2, min(tokyo.next_run, fixed.next_run)), (1, often.next_run)]


@on_sqlite
async def test_what_could_never_run_is_refused_and_replaces_nothing(database):
    jobs, digest = program(database, [])
    user, hourly = {"user": 1}, {"every": 3600}
    async with jobs:
        stored = await digest.schedule("a", user, **hourly)
        for key, arguments, timing, message in [
            ("a", None, hourly, "needs the argument 'user'. Give the arguments by name, as in"),
            ("a", {"usr": 1}, hourly, "did you mean 'user'"),
            ("a", [1], hourly, "must be a mapping"),
            ("a", {"user": object()}, hourly, "cannot be stored"),
            ("a", {"user": "x" * 20_000}, hourly, "pass an id"),
            (user, None, hourly, "key must be a string"),
            ("", user, hourly, "1 to 200 characters"),
            ("a", user, {}, "needs cron= or every="),
            ("a", user, {"every": 0}, "above 0"),
            ("a", user, {"cron": "@daily", **hourly}, "not both"),
            ("a", user, {"cron": "0 0 30 2 *"}, "never fires"),
            ("a", user, {"cron": "@daily", "timezone": "Europe/Pariss"}, "Europe/Paris'"),
            ("a", user, {"timezone": "UTC", **hourly}, "cron=, which is missing"),
        ]:
            with pytest.raises(asyncjobs.Error, match=message):
                await digest.schedule(key, arguments, **timing)
        with pytest.raises(asyncjobs.InvalidValue, match="takes only connection="):
            await digest.using(delay=5).schedule("a", user, **hourly)
        assert await jobs.schedules() == [stored]


@on_sqlite
async def test_a_schedule_that_this_machine_cannot_read_holds_up_no_other(database, caplog):
    jobs, digest = program(database, [])
    async with jobs:
        await digest.schedule("far", {"user": 1}, cron="@hourly", timezone="Asia/Tokyo")
        await digest.schedule("near", {"user": 2}, cron="@hourly")
    rename = "UPDATE asyncjobs_schedules SET timezone = ? WHERE timezone = ?"
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute(rename, ("Moon/Base", "Asia/Tokyo"))
        assert await run_at(database, 3600) == [2]
        assert "Moon/Base" in caplog.text and '"far"' in caplog.text
        connection.execute(rename, ("Asia/Tokyo", "Moon/Base"))
    assert 1 in await run_at(database, 3700)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
async def test_a_schedule_in_the_apps_transaction_holds_up_no_other_and_can_roll_back(database):
    jobs, digest = program(database, [])
    async with jobs, connected(database) as app:
        await digest.schedule("held", {"user": 1}, every=100)
        await digest.schedule("free", {"user": 2}, every=100)
        await app.execute("BEGIN")
        assert await digest.using(connection=app).unschedule("held")
        await digest.using(connection=app).schedule("new", {"user": 3}, every=100)
        waiting = asyncio.create_task(digest.schedule("new", {"user": 4}, every=100))
        await digest.enqueue(5)
        assert await run_at(database, 101) == [2, 5]
        await app.execute("ROLLBACK")
        await waiting
        assert await run_at(database, 150) == [1, 4]


@on_sqlite
async def test_the_tasks_command_counts_and_lists_them(site):
    assert "No schedule" in (await site.call("tasks", "--schedules")).err
    digest = site.jobs.task(name="digest")(lambda since: None)
    await digest.schedule("a\x1b", {"since": date(2027, 1, 31)}, cron="0 8 * * *")
    await digest.schedule("b", {"since": None}, every=90)
    assert "digest: 2 schedules made at run time" in (await site.call("tasks")).out
    _, first, second = (await site.call("tasks", "--schedules", "Digest")).out.splitlines()
    assert first.split()[:8] == ["digest", "a\\x1b", "0", "8", "*", "*", "*", "UTC"]
    assert "every 90 s" in second and second.endswith('{"since": null}')
    first, second = json.loads((await site.call("tasks", "--schedules", "--json")).out)
    assert (first["arguments"], second["every"]) == ({"since": {"$date": "2027-01-31"}}, 90)
