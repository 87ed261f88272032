"""Claims on PostgreSQL: what they read, and how they get on with other transactions."""

import asyncio
import random
import threading
from collections import Counter

import pytest

import asyncjobs
from asyncjobs.core.model import SECOND, Ending, Outcome
from asyncjobs.store.operations import outcomes, rows
from asyncjobs.store.operations.claims import claiming
from asyncjobs.store.operations.claims.limits import TaskLimits
from asyncjobs.store.postgres import link, vacuum
from asyncjobs.store.sql import Query
from tests.support.postgres import ask, connected
from tests.support.queues import counted, eventually, running, store_of

ENTRIES_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
WHERE relname LIKE 'asyncjobs%'"""


async def nothing(number: int = 0) -> None: ...


def queue_of(url, tasks=1, **options):
    jobs = asyncjobs.JobQueue(url)
    return jobs, [jobs.task(name=f"task{n}", **options)(nothing) for n in range(tasks)]


def demand(tasks, count, runner=1, **changed):
    limits = dict.fromkeys(range(1, tasks + 1), TaskLimits())
    plain = claiming.Demand(runner, limits, count, 0, {}, count, [], None, [])
    return plain._replace(**changed)


def exchange(tx, wanted):
    """Claim and finish jobs. Returns how many, and how many rows and index entries that read."""
    [[before]] = yield Query(ENTRIES_READ)
    claim = yield from claiming.claim(tx, wanted)
    taken = claim.on_credit + claim.awaited + claim.overdue
    done = [Outcome(job, Ending.DONE) for job in taken]
    yield from outcomes.record(tx, wanted.runner, done)
    [[after]] = yield Query(ENTRIES_READ)
    return len(taken), after - before


@pytest.mark.slow
async def test_claims_read_little_of_a_million_jobs_whatever_the_statistics_say(
    postgres_url, monkeypatch
):
    # Far less than it takes to insert the million.
    monkeypatch.setattr(link, "PLAN_LIFE", 0.05)
    jobs, tasks = queue_of(postgres_url, 100)
    demands = [
        demand(1, 50),
        demand(100, 50),
        demand(100, 50, awaited=[-1, -2], held=[-3]),
        demand(100, 50, credit=0, max_wait=0),
    ]

    async def check():
        for wanted in demands:
            taken, read = await store_of(jobs).write(exchange, wanted)
            assert taken == (wanted.credit or 1)
            assert read < 3000

    async with jobs, connected(postgres_url) as connection:
        await connection.execute(
            "ALTER TABLE asyncjobs_jobs SET UNLOGGED, SET (autovacuum_enabled = off)"
        )
        await connection.execute("VACUUM ANALYZE")
        for wanted in demands:
            await asyncio.gather(*(task.enqueue() for task in tasks for _ in range(2)))
            await store_of(jobs).write(exchange, wanted)
        await connection.execute(
            """INSERT INTO asyncjobs_jobs
                (task, state, priority, run_at, enqueued_at, max_attempts, awaits, arguments)
            SELECT 1 + n / 10000, 0, 0, n % 10000, 0, 1, 0, '{}'
            FROM generate_series(0, 999999) n"""
        )
        await check()
    for statistics in ("SELECT 'as they were'", "ANALYZE asyncjobs_jobs"):
        await ask(postgres_url, statistics)
        async with jobs:
            await check()


@pytest.mark.parametrize("task_count", [1, 5, 100])
async def test_a_claim_locks_only_what_it_takes_and_passes_what_is_locked(postgres_url, task_count):
    jobs, tasks = queue_of(postgres_url, task_count)
    claimed, may_commit = threading.Event(), threading.Event()

    def claim_slowly(tx):
        claim = yield from claiming.claim(tx, demand(task_count, 10))
        claimed.set()
        may_commit.wait(30)
        return claim

    async with jobs, asyncjobs.JobQueue(postgres_url) as other:
        stored = await asyncio.gather(*(tasks[n % task_count].enqueue() for n in range(200)))
        ids = [job.id for job in stored]
        slow = store_of(jobs).write(claim_slowly)
        await eventually(claimed.is_set)
        second = await store_of(other).write(claiming.claim, demand(task_count, 10, runner=2))
        may_commit.set()
        assert [job.id for job in (await slow).on_credit + second.on_credit] == ids[:20]


@pytest.mark.parametrize(("task_count", "longest_row"), [(100, 1), (100, 12), (5000, 3)])
async def test_claims_among_many_tasks_keep_the_queues_order(postgres_url, task_count, longest_row):
    chance, jobs = random.Random(longest_row), []
    for task in [*range(task_count), *chance.choices(range(task_count), k=100)]:
        priority = chance.choice([0, 0, 0, 1, 1 - 2**31])
        jobs += [(task + 1, priority, len(jobs) // 5)] * chance.randint(1, longest_row)
    columns = "id task priority run_at state enqueued_at max_attempts awaits arguments"
    expected = sorted(range(len(jobs)), key=lambda n: (-jobs[n][1], jobs[n][2]))[:1500]
    async with asyncjobs.JobQueue(postgres_url) as queue, connected(postgres_url) as connection:
        await connection.copy_records_to_table(
            "asyncjobs_jobs",
            records=[(n, *job, 0, 0, 1, 0, "{}") for n, job in enumerate(jobs)],
            columns=columns.split(),
        )
        claimed = []
        while len(claimed) < len(expected):
            count = min(chance.choice([3, 100, 700]), len(expected) - len(claimed))
            claim = await store_of(queue).write(claiming.claim, demand(task_count, count))
            assert len(claim.jobs) == count or (claim.jobs and claim.more)
            claimed += [job.id for job in claim.jobs]
    assert claimed == expected


async def test_a_search_that_stops_early_lets_no_lower_priority_overtake(postgres_url):
    jobs, [lesser, *urgent] = queue_of(postgres_url, 301)
    async with jobs:
        await lesser.using(priority=-1).enqueue_many([{}] * 50)
        await asyncio.gather(*(task.enqueue() for task in urgent for _ in range(2)))
        wanted = demand(301, 100)
        wanted.tasks[1] = TaskLimits(concurrency=50)
        claim = await store_of(jobs).write(claiming.claim, wanted)
    assert claim.more and {job.priority for job in claim.jobs} == {0}


async def test_a_run_goes_on_although_the_first_jobs_of_many_tasks_are_locked(postgres_url):
    jobs, tasks = queue_of(postgres_url, 300)
    async with jobs, connected(postgres_url) as connection:
        await asyncio.gather(*(task.enqueue() for task in tasks for _ in range(2)))
        async with connection.transaction():
            await connection.execute("SELECT FROM asyncjobs_jobs WHERE id <= 100 FOR UPDATE")
            assert (await jobs.run(max_time=0.5)).reached == "time-limit"


async def test_wanting_the_queues_lock_after_locking_a_row_does_not_deadlock(postgres_url):
    jobs, [task] = queue_of(postgres_url)
    both_hold_one, began = threading.Barrier(2, timeout=30), []
    name = postgres_url.rpartition("/")[2]
    await ask(postgres_url, f"ALTER DATABASE {name} SET deadlock_timeout = '1h'")

    def both(tx, queue_first):
        steps = [rows.lock([job.id]), tx.lock_queue()]
        yield from steps.pop(queue_first)
        if queue_first not in began:
            began.append(queue_first)
            both_hold_one.wait()
        yield from steps.pop()
        return tx.now

    async with jobs, asyncjobs.JobQueue(postgres_url) as other:
        job = await task.enqueue()
        earlier, later = await asyncio.gather(
            store_of(other).write(both, True), store_of(jobs).write(both, False)
        )
        assert earlier < later


async def test_limits_keys_and_batches_hold_across_busy_runners(postgres_url, caplog):
    active, peaks, ran = Counter(), Counter(), []

    async def occupy(name: str) -> None:
        active[name] += 1
        peaks[name] = max(peaks[name], active[name])
        await asyncio.sleep(0.002)
        active[name] -= 1

    async def note(name: str) -> None:
        ran.append(name)

    async def run_and_enqueue(runner):
        jobs = asyncjobs.JobQueue(postgres_url, concurrency=10)
        limited = jobs.task(name="limited", concurrency=2)(occupy)
        keyed, plain = jobs.task(name="keyed", unique=True)(occupy), jobs.task(note)
        async with jobs, running(jobs):
            for number in range(25):
                name = f"{runner}.{number}"
                batch = plain.using(after=[limited.call("limited"), plain.call(f"child {name}")])
                await asyncio.gather(batch.enqueue(name), keyed.enqueue(f"key {number % 2}"))
            await eventually(lambda: len(ran) >= 200)
            await counted(jobs, queued=0, delayed=0, running=0, failed=0)

    await asyncio.gather(*map(run_and_enqueue, range(4)))
    assert peaks["limited"] <= 2
    assert peaks["key 0"] == peaks["key 1"] == 1
    assert len(ran) == len(set(ran)) == 200
    assert all(ran.index(f"child {name}") < ran.index(name) for name in ran if " " not in name)
    assert not caplog.records


async def test_a_job_stored_after_a_claim_began_is_not_overdue(postgres_url):
    jobs, [task] = queue_of(postgres_url)
    async with jobs:
        await task.enqueue()
        store_of(jobs).advance_clock(-SECOND)
        wanted = demand(1, 1, credit=0, max_wait=60 * SECOND)
        assert (await store_of(jobs).write(claiming.claim, wanted)).overdue == []


async def test_a_due_job_that_is_locked_does_not_make_claims_spin(postgres_url):
    jobs, [task] = queue_of(postgres_url)
    async with jobs, connected(postgres_url) as connection, connection.transaction():
        await task.using(delay=60).enqueue()
        await connection.execute("SELECT FROM asyncjobs_jobs FOR UPDATE")
        store_of(jobs).advance_clock(120 * SECOND)
        claim = await store_of(jobs).write(claiming.claim, demand(1, 1))
        assert (claim.on_credit, claim.claim_again_in > 0) == ([], True)


async def test_a_busy_queue_vacuums_its_table(postgres_url, monkeypatch):
    monkeypatch.setattr(vacuum, "AFTER_CHANGES", 250)
    vacuums = "SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = 'asyncjobs_jobs'"
    jobs, [task] = queue_of(postgres_url)
    async with jobs:
        await task.enqueue_many([{}] * 100)
        assert await ask(postgres_url, vacuums) == 0
        await jobs.run()
        await eventually(lambda: ask(postgres_url, vacuums))
