"""Statistics are compared with what the tests themselves saw happen."""

import asyncio
import json
import math
import random
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import aiosqlite
import asyncpg
import pytest

import asyncjobs
from asyncjobs.core.histogram import Histogram
from asyncjobs.runner.upkeep.recorder import Recorder
from asyncjobs.store.operations.reports import statistics, uncounted
from asyncjobs.store.sql import Query
from tests.support import cli
from tests.support.queues import (
    advance,
    counted,
    eventually,
    is_postgres,
    on_sqlite,
    running,
    store_of,
)

site = cli.site
HOUR, DAY = 3600, 86400


def counts(figures):
    return figures.enqueued, figures.done, figures.failed, figures.errors, figures.backlog


def to_next(jobs, seconds):
    """Move to the start of the next minute or hour, so that a test does not meet its end."""
    advance(jobs, seconds - store_of(jobs).clock() / 1e6 % seconds + 0.01)


async def stored_rows(jobs):
    def select(tx):
        return (yield Query("SELECT * FROM asyncjobs_statistics ORDER BY span, at, task"))

    return [tuple(row) for row in await store_of(jobs).read(select)]


LEDGER_APP = """
import asyncio, os, pathlib, asyncjobs

jobs = asyncjobs.JobQueue(os.environ["SITE_DB"], keep_done=0, concurrency=5)

def note(line):
    with open("events", "a") as events:
        print(line, file=events)

@jobs.task(name="flaky", max_attempts=2, backoff=0)
async def flaky(errors):
    await asyncio.sleep(0.002)
    attempt = asyncjobs.current_job().attempt
    if attempt <= errors:
        note("errors")
        if attempt == 2:
            note("failed")
        raise ValueError
    note("done")

@jobs.task(name="hang")
async def hang():
    note(f"hang {os.getpid()}")
    while not pathlib.Path("release").exists():
        await asyncio.sleep(0.01)
"""


async def test_counts_agree_with_a_ledger_across_runners_a_crash_and_a_purge(site, database):
    (site.folder / "ledger.py").write_text(LEDGER_APP)
    jobs = site.jobs
    flaky = jobs.task(name="flaky", max_attempts=2)(lambda errors: None)

    async def add(count):
        await flaky.enqueue_many([{"errors": number % 3} for number in range(count)])

    await add(90)
    started = [site.start("run", "--app", "ledger:jobs", "--wait") for _ in range(3)]
    runners = {runner.pid: runner for runner in started}
    connect = asyncpg.connect if is_postgres(database) else aiosqlite.connect
    connection = await connect(database)
    for end in ("ROLLBACK", "COMMIT"):
        await connection.execute("BEGIN" if is_postgres(database) else "BEGIN IMMEDIATE")
        await flaky.using(connection=connection).enqueue_many([{"errors": 0}] * 7)
        await connection.execute(end)
    await connection.close()
    for _ in range(5):
        await flaky.using(unique_key="merged", delay=HOUR).enqueue(0)
    await flaky.using(delay=HOUR).enqueue_many([{"errors": 0}] * 3)
    assert await jobs.purge(state="delayed") == 4
    await counted(jobs, queued=0, running=0, delayed=0)
    await site.add("hang")
    victim = runners.pop(await site.pid_running("hang"))
    victim.kill()
    await cli.finished(victim)
    (site.folder / "release").touch()
    # PostgreSQL would take ten seconds to give the runner up.
    await jobs.reenable("+hang")
    await add(30)
    await counted(jobs, queued=0, running=0, delayed=0)
    for runner in runners.values():
        runner.terminate()
        await cli.finished(runner)
    await jobs.purge()

    ledger = Counter(site.events())
    found = await jobs.stats(since=HOUR)
    assert (ledger["done"], ledger["failed"], ledger["errors"]) == (87, 40, 120)
    assert counts(found.tasks["flaky"]) == (90 + 7 + 4 + 30, 87, 40, 120, 0)
    assert counts(found.tasks["hang"]) == (1, 1, 0, 0, 0)
    *sums, _ = map(sum, zip(*map(counts, found.intervals), strict=True))
    assert counts(found.total) == (*sums, 0) == (132, 88, 40, 120, 0)
    # Only timings that the killed runner had yet to write are missing, and it ran none of the last.
    assert 50 <= found.tasks["flaky"].duration.count <= 87 + 120
    assert found.tasks["flaky"].duration.p50 >= 0.0015


async def test_a_backlog_that_drained_overnight_leaves_its_trace(jobs, work):
    to_next(jobs, HOUR)
    for count in (30, 20):
        await work.enqueue_many([{}] * count)
        advance(jobs, HOUR)
    before = await jobs.stats(since=2 * HOUR, interval=HOUR)
    assert list(map(counts, before.intervals)) == [
        (30, 0, 0, 0, 30),
        (20, 0, 0, 0, 50),
        (0,) * 4 + (50,),
    ]
    await jobs.run()
    await jobs.purge()
    advance(jobs, HOUR)

    found = await jobs.stats(work, timedelta(hours=3), interval=timedelta(hours=1))
    assert list(map(counts, found.intervals)) == [
        (30, 0, 0, 0, 30),
        (20, 0, 0, 0, 50),
        (0, 50, 0, 0, 0),
        (0, 0, 0, 0, 0),
    ]
    wait = found.intervals[2].wait
    assert wait == found.total.wait == found.tasks["work"].wait
    assert (wait.count, wait.longest) == (50, pytest.approx(2 * HOUR, abs=30))
    assert wait.p50 == pytest.approx(2 * HOUR, rel=0.15)
    by_minute = (await jobs.stats()).intervals
    assert len(by_minute) == 24 * 60 + 1
    assert [each.backlog for each in by_minute if each.backlog] == [30] * 60 + [50] * 60


async def test_every_period_is_the_sum_of_its_minutes_and_old_ones_are_pruned(jobs, work):
    to_next(jobs, HOUR)
    times = []
    for pause in (5 * DAY, 23 * DAY, DAY + 60, 7 * HOUR, 3 * HOUR, 50 * 60, 11 * 60, 60, 60):
        times.append(store_of(jobs).clock() / 1e6)
        await work.enqueue()
        await jobs.run()
        advance(jobs, pause)
    now = store_of(jobs).clock() / 1e6
    for since in (0, 60, 120, 13 * 60, HOUR, 5 * HOUR, DAY, 2 * DAY, 3 * DAY, 25 * DAY, 30 * DAY):
        found = await jobs.stats(since=since)
        assert found.interval == (60 if since <= 2 * DAY else HOUR)
        expected = sum(each >= found.since.timestamp() for each in times)
        assert 0 <= now - since - found.since.timestamp() < found.interval
        assert found.total.done == sum(each.done for each in found.intervals) == expected
        assert (found.total.duration.count if expected else 0) == expected
    advance(jobs, 40 * DAY)
    await work.enqueue()
    await jobs.run()
    assert {row[1] for row in await stored_rows(jobs) if row[1] < now * 1e6} == {statistics.EVER}


@on_sqlite
async def test_a_large_backlog_is_placed_in_time_from_a_sample(jobs, work, monkeypatch):
    monkeypatch.setattr(uncounted, "_SAMPLE", 200)
    to_next(jobs, 60)
    for count in (1500, 500):
        await work.enqueue_many([{}] * count)
        advance(jobs, 60)
    first, second, third = (await jobs.stats(since=120)).intervals
    assert first.enqueued == pytest.approx(1500, abs=200)
    assert (first.enqueued + second.enqueued, third.enqueued, second.backlog) == (2000, 0, 2000)


@on_sqlite
async def test_a_forgotten_tasks_backlog_ends_in_the_sum_of_all(database):
    async with asyncjobs.JobQueue(database) as old:
        await old.task(name="old")(lambda: None).enqueue()
        await Recorder(store_of(old)).finish()
    async with asyncjobs.JobQueue(database) as jobs:
        advance(jobs, 120)
        await jobs.cancel(task="old")
        await jobs.forget("old")
        for _ in range(2):
            found = await jobs.stats(since=600)
            assert (found.intervals[-2].backlog, found.total.backlog, found.tasks) == (1, 0, {})
            assert found.intervals[0].backlog == 0
            await Recorder(store_of(jobs)).finish()


async def test_runners_that_count_at_once_count_each_job_once(database, jobs, work):
    await work.enqueue_many([{}] * 10)
    async with asyncjobs.JobQueue(database) as other:
        await asyncio.gather(*(Recorder(store_of(each)).finish() for each in (jobs, other) * 2))
    assert (await store_of(jobs).read(statistics.ever))[statistics.ALL_TASKS].counts.enqueued == 10
    assert counts((await jobs.stats()).total) == (10, 0, 0, 0, 10)


@on_sqlite
async def test_an_idle_queue_is_neither_counted_nor_written(jobs, work, database, monkeypatch):
    await work.enqueue()
    await work.using(delay=DAY).enqueue()
    await jobs.run()
    recorder = Recorder(store_of(jobs))
    with closing(sqlite3.connect(database)) as watcher:
        before = watcher.execute("PRAGMA data_version").fetchone()
        await recorder.write_if_due()
        monkeypatch.delattr(uncounted, "find")
        advance(jobs, 60)
        await recorder.write_if_due()
        assert watcher.execute("PRAGMA data_version").fetchone() == before


@on_sqlite
async def test_a_runner_stores_each_minute_when_it_is_over(jobs, work):
    to_next(jobs, 60)
    recorder = Recorder(store_of(jobs))
    for count in (3, 0, 2):
        await work.enqueue_many([{}] * count)
        assert 0 < await recorder.write_if_due() <= 60
        # With the jobs gone, only what was stored in time can tell their minutes.
        await jobs.purge()
        advance(jobs, 60)
        await recorder.write_if_due()
    found = await jobs.stats(since=180)
    assert [each.enqueued for each in found.intervals] == [3, 0, 2, 0]


async def test_an_apps_open_transaction_holds_nothing_up(postgres_url):
    async with asyncjobs.JobQueue(postgres_url) as jobs:
        work = jobs.task(name="work")(lambda: None)
        connection = await asyncpg.connect(postgres_url)
        async with connection.transaction():
            await work.using(connection=connection, unique_key="held").enqueue()
            await work.enqueue()
            await jobs.run()
            during = (await jobs.stats()).total
        await connection.close()
        assert (counts(during), during.duration.count) == ((1, 1, 0, 0, 0), 1)
        # Its id is lower than one that has been counted.
        assert counts((await jobs.stats()).total) == (2, 1, 0, 0, 1)


@on_sqlite
async def test_timings_are_written_while_the_runner_goes_on_and_survive_a_failed_write(
    jobs, work, monkeypatch
):
    monkeypatch.setattr("asyncjobs.runner.upkeep.upkeep.WRITE_EVERY", 0.01)
    add_timings, tries = statistics.add_timings, []

    def fail_once(*arguments):
        tries.append(1)
        if len(tries) == 1:
            raise asyncjobs.StoreError("the disk is full")
        return add_timings(*arguments)

    async def timed():
        duration = (await jobs.stats(since=600)).total.duration
        return duration and duration.count == 1200

    monkeypatch.setattr(statistics, "add_timings", fail_once)
    await work.enqueue_many([{}] * 1200)
    async with running(jobs):
        await eventually(timed)


@on_sqlite
async def test_a_wait_counts_from_when_the_job_was_due(jobs):
    @jobs.task(group_by="customer", group_concurrency=1)
    async def grouped(customer):
        pass

    delayed, overdue = (jobs.task(name=name)(lambda: None) for name in ("delayed", "overdue"))
    await grouped.enqueue_many([{"customer": 1}] * 3)
    await delayed.using(delay=900).enqueue()
    await overdue.using(run_at=datetime(2020, 1, 1, tzinfo=UTC)).enqueue()
    advance(jobs, 1000)
    await jobs.run()
    waits = {handle: each.wait.p50 for handle, each in (await jobs.stats()).tasks.items()}
    assert waits == pytest.approx({"grouped": 1000, "delayed": 100, "overdue": 1000}, rel=0.15)


def test_percentiles_are_within_their_stated_error():
    generator = random.Random(1)
    for size in (1, 2, 19, 20, 21, 1000):
        for scale in (1e-5, 0.003, 1, 500, 1e6):
            values = sorted(generator.lognormvariate(0, 0.5) * scale for _ in range(size))
            half, whole = Histogram(), Histogram()
            half.observe(values[::2])
            whole.observe(values[1::2])
            whole.add(json.loads(json.dumps(half.packed())))
            exact = [values[math.ceil(size * share) - 1] for share in (0.5, 0.95, 1)]
            assert whole.percentiles(50, 95, 100) == pytest.approx(exact, rel=0.15, abs=1e-4)
            assert whole.count == size


@on_sqlite
@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"since": "31d"}, "kept for 30 days"),
        ({"since": -1}, "since must be 0 or more"),
        ({"since": "2999-01-01"}, "in the future"),
        ({"since": None}, "a datetime, or how long ago"),
        ({"interval": 90}, "whole minutes up to an hour"),
        ({"interval": 5400}, "whole hours up to a day"),
        ({"interval": 1e-9}, "whole minutes"),
        ({"since": "3d", "interval": 60}, "minutes are kept for two days"),
        ({"task": "wrok"}, "work"),
    ],
)
async def test_what_cannot_be_answered_is_refused(jobs, work, options, phrase):
    with pytest.raises(asyncjobs.Error, match=phrase):
        await jobs.stats(**options)


@on_sqlite
async def test_the_command_shows_tasks_or_intervals(site):
    await site.add("greet", 3)
    await site.add("explode", 2)
    await site.jobs.run()
    await site.add("encode")

    table = [line.split() for line in (await site.call("stats")).out.splitlines()]
    assert [row[:6] for row in table] == [
        ["task", "enqueued", "done", "failed", "errors", "backlog"],
        ["encode", "1", "0", "0", "0", "1"],
        ["explode", "2", "0", "2", "2", "0"],
        ["greet", "3", "3", "0", "0", "0"],
        ["(total)", "6", "3", "2", "2", "1"],
    ]
    assert table[1][6:] == ["-"] * 6 and all(each.endswith("s") for each in table[3][6:])
    lines = (await site.call("stats", "greet", "--since", " 7 Days ago")).out.splitlines()
    assert len(lines) == 2 + 29 and lines[-1].split()[:3] == ["(total)", "3", "3"]
    found = json.loads((await site.call("stats", "--json", "--interval", "1h")).out)
    assert (len(found["intervals"]), found["tasks"]["greet"]["duration"]["count"]) == (25, 3)
    assert (await site.call("stats", "--since", "last night")).refused("since must be", "24h")
