import pytest

import asyncjobs
from tests.support import cli
from tests.support.queues import advance, on_sqlite

site = cli.site


def release(database, name, **options):
    """A queue whose one task returns the name that it has in this release."""
    jobs = asyncjobs.JobQueue(database)
    return jobs, jobs.task(name=name, **options)(lambda n=0: name)


async def test_a_renamed_task_keeps_its_jobs_keys_schedules_and_status(database):
    options = {"every": 1000, "unique": True}
    before, old = release(database, "old", **options)
    after, new = release(database, "new", aliases=["older", "old"], **options)
    async with before:
        job = await old.enqueue(1)
        await old.schedule("key", {"n": 2}, every=1000)
        await before.disable(old)
        [was] = await before.tasks()
        async with after:
            [task] = await after.tasks()
            assert vars(task) == vars(was) | {"handle": "new"}
            assert await new.enqueue(1) == await after.enqueue(" Old", {"n": 1}) == job
            # The old release goes on working during the deploy.
            assert (await old.enqueue(3)).task == "old"
            await after.enable("old")
            advance(after, 1001)
            assert (await after.run()).done == 4
            assert await job.result() == "new"
            assert await new.unschedule("key")


@on_sqlite
async def test_a_stub_or_a_rollback_finds_the_task_under_its_old_name(database):
    after, new = release(database, "new", aliases="old")
    async with after:
        job = await new.enqueue()
        await asyncjobs.JobQueue.existing(database).enqueue("old")
        before, old = release(database, "old")
        async with before:
            await old.enqueue()
            assert list(await before.counts()) == ["new"]
            assert (await before.run(tasks="old")).done == 3
            assert list(await before.counts()) == ["old"]
        assert (await job.result(), (await after.list(task=new))[0].task) == ("old", "new")
    async with release(database, "new", aliases="old")[0] as again:
        assert list(await again.counts()) == ["new"]


async def test_an_alias_that_comes_a_deploy_late_takes_what_was_left_behind(database):
    before, old = release(database, "old", every=1000)
    hasty, new = release(database, "new", every=1000)
    async with before, hasty:
        await old.enqueue(1)
        await old.schedule("both", {"n": 2}, every=1000)
        await old.schedule("left", {"n": 3}, every=1000)
        await new.schedule("both", {"n": 4}, every=1000)
        mended, new = release(database, "new", every=1000, aliases=["old"])
        async with mended:
            assert [each.key for each in await mended.schedules(new)] == ["both", "left"]
            # Processes of the first release may still be running.
            for key in ("replaced", "removed"):
                await old.schedule(key, {"n": 5}, every=1000)
            await new.schedule("replaced", {"n": 6}, every=1000)
            assert await new.unschedule("removed")
            advance(mended, 1100)
            await mended.run()
            ran = await mended.list(state="done")
            assert sorted(job.arguments.get("n", 0) for job in ran) == [0, 1, 3, 4, 6]
            assert {await job.result() for job in ran} == {"new"}


@on_sqlite
async def test_a_name_that_is_no_longer_an_alias_is_free_again(database):
    async with release(database, "new", aliases=["old"])[0]:
        pass
    jobs, _ = release(database, "old")
    jobs.task(name="new")(lambda: None)
    async with jobs:
        assert [(task.id, task.handle) for task in await jobs.tasks()] == [(1, "new"), (2, "old")]


@on_sqlite
async def test_a_command_from_before_the_rename_counts_the_same_jobs(site):
    after, new = release(site.jobs.database, "renamed", aliases="hang")
    async with after:
        await new.enqueue()
    assert (await site.call("show", "--app", "mysite:make_queue", "--type", "hang")).out == "1\n"


@pytest.mark.parametrize(
    ("name", "aliases", "message"),
    [
        ("other", ["new"], "a name of both new and other"),
        ("other", ["old"], "a name of both new and other"),
        ("old", [], "a name of both new and old"),
        ("other", ["other"], "not its own"),
        ("other", ["two words"], "cannot be named"),
        ("other", [7], "a list of names"),
    ],
)
def test_a_name_belongs_to_one_task(name, aliases, message):
    jobs, _ = release(None, "new", aliases=["old"])
    with pytest.raises(asyncjobs.Error, match=message):
        jobs.task(name=name, aliases=aliases)(lambda: None)


@pytest.mark.parametrize(("is_late", "named"), [(True, "new"), (False, "old")])
async def test_a_failure_handler_follows_a_rename(database, is_late, named):
    def fail(n=0):
        raise asyncjobs.Fail

    jobs, old = release(database, "old")
    if is_late:
        jobs.task(name="new")(fail)
    async with jobs:
        failing = await old.enqueue()
    jobs, handled = asyncjobs.JobQueue(database), []
    jobs.task(name="new", aliases="old")(fail)

    @jobs.on_failure(named)
    async def alert(job):
        handled.append(job.id)

    await jobs.run()
    assert handled == [failing.id]
