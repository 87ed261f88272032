"""`asyncjobs forget` and `jobs.forget`."""

import asyncio

import pytest

import asyncjobs
from asyncjobs import InvalidValue, TaskNotFound
from asyncjobs.store.schema.tables import TABLES
from asyncjobs.store.sql import Query
from tests.support.cli import site as site
from tests.support.queues import eventually


async def tables_about(jobs, task):
    def read(tx):
        found = []
        for name, table in TABLES.items():
            if "task" in table.columns and (
                yield Query(f"SELECT 1 FROM {name} WHERE task = :task", task=task)
            ):
                found.append(name.removeprefix("asyncjobs_"))
        return found

    return set(await jobs.engine.current().store.read(read))


async def ids_of(jobs):
    return {task.handle: task.id for task in await jobs.tasks()}


async def test_a_removed_task_goes_with_all_that_is_stored_about_it(site, database):
    async with asyncjobs.JobQueue(database) as before:

        @before.task(name="old", every=60, aliases=["older"], rate_limit=(9, 60), max_attempts=1)
        async def old(fails=False):
            assert not fails

        await old.schedule("ada", every=60)
        await before.disable(old, group="eu")
        await old.enqueue_many([{}, {"fails": True}])
        await before.run()
        await old.using(delay=3600).enqueue()
        task = (await ids_of(before))["old"]
    jobs = site.jobs
    assert await tables_about(jobs, task) >= {"jobs", "tallies", "starts", "schedules", "groups"}

    assert (await site.call("forget", "old")).refused("1 unfinished job", "cancel --type old")
    assert len(await jobs.list(task="old")) == 3
    assert len(await jobs.schedules("old")) == 1
    await site.call("cancel", "--type", "old")
    jobs.engine.current().store.advance_clock(600 * 10**6)
    assert "old" in str(await jobs.doctor())
    assert (await site.call("forget", " OLD ")).out == "Forgot old, and deleted 3 ended jobs.\n"

    assert await tables_about(jobs, task) == set()
    assert "old" not in {*await ids_of(jobs), *await jobs.counts()}
    assert await jobs.doctor() == []
    assert (await site.call("forget", "old")).refused("old")
    for name in ("old", "older", task):
        with pytest.raises(TaskNotFound):
            await jobs.enqueue(name)
    # A signed URL or a re-enable list may still hold its id.
    jobs.task(lambda: None, name="new")
    assert (await ids_of(jobs))["new"] > task


async def test_a_forgotten_failure_handler_gets_no_more_jobs(jobs, database):
    async with asyncjobs.JobQueue(database) as before:

        @before.on_failure(name="alert")
        async def alert(job):
            pass

        await before.tasks()

    @jobs.task(max_attempts=1)
    async def broken():
        raise ValueError

    await broken.enqueue()
    await jobs.run()
    assert await jobs.cancel(task="alert") == 1
    assert await jobs.forget("alert") == 1
    await broken.enqueue()
    await jobs.run()
    assert [job.state for job in await jobs.list()] == ["failed", "failed"]


async def test_a_task_that_is_still_in_use_is_kept(jobs, database):
    @jobs.task(name="by_hand", manual=True)
    async def by_hand():
        pass

    @jobs.task(name="parent")
    async def parent():
        await asyncjobs.current_job().run("child", child.call())
        await asyncjobs.current_job().wait_for("never", timeout=None)

    @jobs.task(name="child")
    async def child():
        pass

    with pytest.raises(InvalidValue, match="this program defines"):
        await jobs.forget(by_hand)
    async with asyncjobs.JobQueue.existing(database) as admin:
        await parent.enqueue()
        running = asyncio.create_task(jobs.run(wait=True))
        await eventually(lambda: jobs.list(state="done"))
        with pytest.raises(InvalidValue, match="live runner"):
            await admin.forget("by_hand")
        running.cancel()
        await asyncio.wait([running])
        with pytest.raises(InvalidValue, match="1 job whose parent"):
            await admin.forget("child")
        assert len(await admin.list()) == 2


async def test_a_process_that_still_has_the_code_loses_no_job(jobs, work, database):
    before = await ids_of(jobs)
    async with asyncjobs.JobQueue.existing(database) as admin:
        assert await admin.forget(work.handle) == 0
        job = await work.enqueue()
        assert await ids_of(admin) == before
        await jobs.run()
        assert await job.result() == "done"
        assert await admin.forget(work.handle) == 1
        assert await ids_of(admin) == {}
        assert await jobs.schedules() == []
        assert await ids_of(admin) == before


async def test_a_former_name_does_not_forget_the_renamed_task(jobs, database):
    async with asyncjobs.JobQueue(database) as app:
        await app.task(name="new", aliases=["old"])(lambda: None).schedule("key", every=60)
    with pytest.raises(asyncjobs.InvalidValue, match="Old is only a former name of new"):
        await jobs.forget(" Old")
    assert len(await jobs.schedules()) == 1
