"""Workflows whose processes are killed, and whose code changes while they wait."""

import signal
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

import asyncjobs
from tests.store.test_stored_data import LATER, restore
from tests.support.cli import finished
from tests.support.queues import advance, on_sqlite, reaches, running

NIGHTLY = 15

# Its arguments are the database, the steps of this release, and where its process is killed.
RELEASE = """
import asyncio, os, sys, asyncjobs
from asyncjobs.store.postgres import liveness

liveness.DEAD_AFTER, liveness.BEAT_EVERY = 1.0, 0.1
database, names, fatal = sys.argv[1:]
jobs = asyncjobs.JobQueue(database)

def pass_by(point):
    if point == fatal:
        os.kill(os.getpid(), 9)

async def effect(name):
    with open("effects", "a") as file:
        file.write(name)
    pass_by(f"in {name}")
    return name + str(os.getpid())

@jobs.task
async def flow():
    job, results = asyncjobs.current_job(), []
    for name in names:
        if name == "?":
            results.append((await job.wait_for("go", timeout=None)).value)
        else:
            results.append(await job.step(name, effect, name))
        pass_by(f"after {name}")
    return results

async def main():
    async with jobs:
        runner = asyncio.create_task(jobs.run(wait=True))
        async for job in (await flow.using(idempotency_key="only").enqueue()).watch():
            if job.waiting_for:
                pass_by("asleep")
        runner.cancel()

asyncio.run(main())
"""


@pytest.mark.slow
async def test_kills_and_a_deploy_repeat_only_the_step_in_flight(jobs, spawn, tmp_path):
    async def release(names, fatal):
        process = spawn("-c", RELEASE, jobs.database, names, fatal, forked=True)
        assert (await finished(process)).status == (-signal.SIGKILL if fatal else 0)
        # Past any pause after a crash.
        await jobs.reenable("all")
        await jobs.retry(state="delayed")
        return process.pid

    first = await release("abc?de", "in c")
    second = await release("abc?de", "asleep")
    [job] = await jobs.list()
    for value in ("received", "never received"):
        await job.signal("go", value)
    # This one adds x, removes b, and reorders the rest.
    third = await release("cxa?ed", "after ?")
    fourth = await release("cxa?ed", "")
    assert (tmp_path / "effects").read_text() == "abccxed"
    expected = [f"c{second}", f"x{third}", f"a{first}", "received", f"e{fourth}", f"d{fourth}"]
    assert await job.result(0) == expected


@asynccontextmanager
async def half_way(database, names, calls, aliases=()):
    """The stored sequence of format 1, which has run back_up and waits for index_search."""
    await restore(database, 1)
    jobs = asyncjobs.JobQueue(database)

    def step(name):
        async def function():
            calls.append(name)

        return jobs.task(name=name, aliases=dict(aliases).get(name, ()))(function)

    running_one = "index" if aliases else "index_search"
    steps = {name: step(name) for name in {*names, running_one}}
    jobs.sequence("nightly", [steps[name] for name in names])
    async with jobs:
        killed_at = (await jobs.get(LATER)).enqueued_at
        advance(jobs, (killed_at - datetime.now(UTC)).total_seconds() + 1)
        await jobs.reenable(f"+{running_one}")
        yield jobs


@on_sqlite
@pytest.mark.parametrize(
    ("names", "rest"),
    [
        ("back_up index_search write_sitemap", "write_sitemap"),
        ("index_search write_sitemap", "write_sitemap"),
        ("back_up write_sitemap", "write_sitemap"),
        ("write_sitemap index_search back_up", "write_sitemap"),
        ("warm back_up index_search back_up", "warm back_up"),
    ],
)
async def test_a_sequence_of_format_1_finishes_with_other_steps(database, calls, names, rest):
    async with half_way(database, names.split(), calls) as jobs, running(jobs):
        await (await jobs.get(NIGHTLY)).result(30)
    assert calls == ["index_search", *rest.split()]


async def test_a_sequence_of_format_1_finishes_with_renamed_steps(database, calls):
    aliases = {"save": "back_up", "index": "index_search"}
    async with half_way(database, ["save", "index", "last"], calls, aliases) as jobs, running(jobs):
        await (await jobs.get(NIGHTLY)).result(30)
    assert calls == ["index", "last"]


@on_sqlite
async def test_a_sequence_does_not_repeat_a_step_that_was_renamed(database, calls):
    def release(name, **options):
        jobs = asyncjobs.JobQueue(database)
        renamed = jobs.task(name=name, **options)(lambda: calls.append(name))

        @jobs.task
        async def gate():
            await asyncjobs.current_job().wait_for("go", timeout=None)

        return jobs, jobs.sequence("nightly", [renamed, renamed, gate, renamed])

    jobs, nightly = release("old")
    async with jobs:
        job = await nightly.enqueue()
        await jobs.run()
    jobs, _ = release("new", aliases="old")
    async with jobs:
        await (await jobs.list(task="gate"))[0].signal("go")
        await jobs.run()
        await reaches(jobs, job, "done")
    assert calls == ["old", "old", "new"]
