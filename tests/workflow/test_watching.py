"""Failure handlers, progress messages and `watch`."""

import asyncio

import pytest

import asyncjobs
from tests.support.queues import advance, on_sqlite, running
from tests.support.recovery import claim


async def test_each_failure_is_handled_once_whatever_its_cause_and_process(jobs):
    handled, only_mail = [], []

    @jobs.task(max_attempts=1, timeout=0.01)
    async def mail(does):
        if does == "time out":
            await asyncio.Future()
        return object() if does == "return junk" else 1 / 0

    @jobs.task(max_attempts=2, backoff=0)
    async def other():
        raise OSError

    @jobs.on_failure
    async def alert(job: asyncjobs.Job):
        handled.append((job.id, job.state, job.error.split()[0]))

    @jobs.on_failure(mail, max_attempts=1)
    async def broken(job):
        only_mail.append(job.id)
        raise OSError

    crashed = await mail.enqueue("crash")
    await claim(jobs)
    async with asyncjobs.JobQueue.existing(jobs.database) as without_code:
        await without_code.reenable()
    failing = [
        *await mail.enqueue_many({"does": each} for each in ("raise", "time out", "return junk"))
    ]
    twice, cancelled = await other.enqueue(), await other.enqueue()
    await cancelled.cancel()
    await jobs.run()
    ids = [job.id for job in (crashed, *failing, twice)]
    causes = ["its", "ZeroDivisionError:", "TimeoutError:", "the", "OSError"]
    assert sorted(handled) == [
        (job, "failed", cause) for job, cause in zip(ids, causes, strict=True)
    ]
    assert sorted(only_mail) == ids[:4]


def test_what_cannot_be_a_handler_is_refused():
    jobs = asyncjobs.JobQueue()

    async def takes_nothing(): ...

    for handler in takes_nothing, lambda job: None:
        with pytest.raises(TypeError, match=r"async def handler\(job"):
            jobs.on_failure(handler)
    with pytest.raises(TypeError, match="no option 'cron'"):
        jobs.on_failure(cron="@daily")(takes_nothing)


async def test_watchers_see_each_state_and_message_until_the_end(jobs, start):
    seen = asyncio.Queue()

    async def flow(job):
        for fraction, message in (0.25, "reading é\0"), (0.25, "still reading"):
            job.set_progress(fraction, message)
            while (await seen.get()).progress_message != message:
                pass
        await job.wait_for("go", timeout=None)

    async def watch(report=lambda snapshot: None):
        snapshots = []
        async for snapshot in job.watch():
            snapshots.append((snapshot.state, snapshot.progress, snapshot.progress_message))
            report(snapshot)
            if snapshot.state == "delayed":
                await job.signal("go")
        return snapshots

    job = await start(flow)
    watchers = [asyncio.create_task(watch(seen.put_nowait)), asyncio.create_task(watch())]
    assert (await seen.get()).state == "queued"
    async with running(jobs):
        for snapshots in await asyncio.gather(*watchers):
            assert ("running", 0.25, "reading é\0") in snapshots
            assert ("delayed", 0.25, "still reading") in snapshots
            assert snapshots[-1] == ("done", 1.0, None)
    assert await watch() == [("done", 1.0, None)]


@pytest.mark.parametrize("state", ["delayed", "failed"])
async def test_the_last_progress_before_a_wait_or_a_failure_is_kept(jobs, start, state):
    async def flow(job):
        job.set_progress(0.5, "asking Ada")
        await job.wait_for("approved", timeout=None if state == "delayed" else 0)

    job = await start(flow)
    await jobs.run()
    job = await jobs.get(job.id)
    assert (job.state, job.progress, job.progress_message) == (state, 0.5, "asking Ada")


async def test_a_watcher_follows_a_parents_children_and_notices_a_purge(jobs, work):
    job = await work.using(after=[work.call(), work.using(delay=60).call()]).enqueue()
    watching = job.watch()
    assert (await anext(watching)).progress == 0
    await jobs.run()
    assert (await anext(watching)).progress == 0.5
    advance(jobs, 61)
    await jobs.run(max_jobs=1)
    snapshot = await anext(watching)
    assert (snapshot.state, snapshot.progress) == ("queued", 1)
    await jobs.purge()
    with pytest.raises(asyncjobs.JobNotFound):
        await anext(watching)


@on_sqlite
async def test_many_watchers_share_their_reads_and_end_with_the_queue(database, monkeypatch):
    jobs, reads = asyncjobs.JobQueue(database), []
    task = jobs.task(name="task")(lambda: None)
    async with jobs:
        watched = [job.watch() for job in await task.enqueue_many([{}] * 1000) for _ in range(2)]
        read = jobs.engine.session.store.read
        monkeypatch.setattr(
            jobs.engine.session.store, "read", lambda *given: reads.append(1) or read(*given)
        )
        await asyncio.gather(*map(anext, watched))
        assert len(reads) <= 2
        waiting = asyncio.gather(*map(anext, watched), return_exceptions=True)
    assert {type(error) for error in await waiting} == {asyncjobs.UsageError}
