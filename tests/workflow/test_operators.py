"""Retrying and purging jobs that are parts of a tree."""

import pytest

import asyncjobs
from asyncjobs.store.operations.maintenance import retrying
from tests.support.queues import store_of


@pytest.fixture
def beside_read(jobs, monkeypatch):
    """Has something happen just before, or with `after` just after, the store's next such read."""
    store, read = store_of(jobs), store_of(jobs).read

    def arrange(wanted, event, after=False):
        async def reading(operation, *args):
            if operation is not wanted:
                return await read(operation, *args)
            monkeypatch.setattr(store, "read", read)
            found = await read(operation, *args) if after else None
            await event()
            return found if after else await read(operation, *args)

        monkeypatch.setattr(store, "read", reading)

    return arrange


async def test_a_retry_leaves_a_child_that_has_succeeded_meanwhile(
    jobs, start, effect, calls, beside_read
):
    child = jobs.task(name="child")(effect)

    async def flow(job):
        await job.run("child", child.call("child"))

    job = await start(flow)
    await jobs.run(max_jobs=1)
    await jobs.cancel(job)

    async def child_succeeds():
        await jobs.retry(task=child, state="cancelled")
        await jobs.run()

    beside_read(retrying._needed_children, child_succeeds, after=True)
    await jobs.retry(job)
    await jobs.run()
    assert (await job.result(0), calls) == (None, ["child"])


async def test_one_retry_runs_a_child_once_though_it_fails_again_at_once(
    jobs, start, calls, beside_read
):
    @jobs.task(max_attempts=1)
    async def child():
        calls.append("child")
        raise OSError

    async def flow(job):
        await job.run("child", child.call())

    await start(flow)
    await jobs.run()
    beside_read(retrying._needed_children, jobs.run)
    assert await jobs.retry() == 2
    await jobs.run()
    assert calls == ["child"] * 2


async def test_a_purge_spares_the_children_of_a_child_that_it_spares(jobs, effect):
    leaf = jobs.task(name="leaf")(effect)

    @jobs.task
    async def middle():
        await asyncjobs.current_job().run_all("leaves", [leaf.call("leaf")] * 3)
        raise asyncjobs.Fail

    @jobs.task
    async def top():
        await asyncjobs.current_job().run_all("middle", [middle.call()])
        await asyncjobs.current_job().wait_for("go", timeout=None)

    job = await top.enqueue()
    await jobs.run()
    assert (await jobs.purge(dry_run=True), await jobs.purge(), len(await jobs.list())) == (0, 0, 5)
    await job.cancel()
    assert (await jobs.purge(dry_run=True), await jobs.purge(), await jobs.list()) == (5, 5, [])


@pytest.mark.parametrize("purged", range(3))
async def test_run_all_gives_no_shorter_list_when_a_child_was_purged(jobs, start, effect, purged):
    leaf = jobs.task(name="leaf")(effect)

    async def flow(job):
        await job.run_all("leaves", [leaf.call(n) for n in range(3)])

    job = await start(flow)
    await jobs.run(max_jobs=1)
    assert await jobs.purge(where={"name": purged}) == 1
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed, match="a child of 'leaves' was purged"):
        await job.result(0)
