import asyncio

import pytest

import asyncjobs
from asyncjobs.testing import isolated


async def nothing(): ...


async def test_a_closed_queue_does_no_io_and_says_how_to_open_it(tmp_path):
    jobs = asyncjobs.JobQueue(tmp_path / "jobs.db")
    work = jobs.task(nothing)
    with pytest.raises(asyncjobs.UsageError, match=r"asyncjobs\.setup\(app, jobs\)"):
        await work.enqueue()
    assert list(tmp_path.iterdir()) == []


async def test_a_factory_assigns_the_database_while_the_queue_is_closed(tmp_path):
    jobs = asyncjobs.JobQueue()
    with pytest.raises(asyncjobs.UsageError, match=r"jobs\.database"):
        await jobs.__aenter__()
    jobs.database = f"sqlite+aiosqlite:///{tmp_path}/a b?#.db"
    async with jobs:
        with pytest.raises(asyncjobs.UsageError, match="while the queue is open"):
            jobs.database = "other.db"
    assert (tmp_path / "a b?#.db").exists()


async def test_opening_may_be_nested_and_concurrent(database):
    jobs = asyncjobs.JobQueue(database)
    work = jobs.task(nothing)

    async def use():
        async with jobs:
            async with jobs:
                await work.enqueue()
            await work.enqueue()

    await asyncio.gather(use(), use(), use())
    assert (await jobs.run()).done == 6


def test_a_closed_queue_reopens_on_another_loop_and_an_open_one_refuses_it(database):
    jobs = asyncjobs.JobQueue(database)
    work = jobs.task(nothing)

    async def use():
        async with jobs:
            with pytest.raises(asyncjobs.UsageError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, work.enqueue())
            return (await work.enqueue()).id

    assert [asyncio.run(use()) for _ in range(2)] == [1, 2]


async def test_task_ids_follow_the_order_of_definition_and_never_change(database):
    for names in (["b", "a"], ["c", "a"], ["d"]):
        jobs = asyncjobs.JobQueue(database)
        for name in names:
            jobs.task(name=name)(nothing)
        async with jobs:
            found = [(task.id, task.handle) for task in await jobs.tasks()]
    assert found == [(1, "b"), (2, "a"), (3, "c"), (4, "d")]


async def test_closing_ends_the_wait_for_a_result(database):
    jobs = asyncjobs.JobQueue(database)
    async with jobs:
        waiter = asyncio.create_task((await jobs.task(nothing).enqueue()).result())
        await jobs.counts()
    with pytest.raises(asyncjobs.UsageError, match="closed"):
        await waiter


async def test_isolated_swaps_the_store_and_runs_only_on_request(sqlite_file):
    jobs, ran = asyncjobs.JobQueue(sqlite_file), []

    @jobs.task(manual=True, backoff=600)
    async def remind(n):
        ran.append(1 / n)

    async with jobs:
        real = await remind.enqueue(5)
        async with isolated(jobs) as t:
            assert await jobs.list() == []
            await remind.using(delay=3600).enqueue(1)
            assert (await t.run(advance=3000)).attempts == 0
            assert (await t.run(advance=600)).done == 1
            await remind.enqueue(0)
            with pytest.raises(ZeroDivisionError):
                await t.run()
            assert (await t.run(advance=601, raise_errors=False)).attempts == 1
        assert await jobs.list(state="queued") == [real]
    assert ran == [1]
