"""A deploy in which a real process of 1.0.0 meets what only this release stores."""

import asyncio
from subprocess import PIPE

import pytest

import asyncjobs
from asyncjobs.core.steps import StepRow
from asyncjobs.store.operations import steps
from benchmarks.upgrade import unpack_previous_release
from tests.support import either_release
from tests.support.queues import advance, reaches, running, store_of
from tests.support.recovery import claim, whole_claim


@pytest.fixture
def old(spawn, database, tmp_path):
    """Gives the old process a line, and returns its answer."""
    env = {"PYTHONPATH": str(unpack_previous_release(tmp_path))}
    process = spawn(either_release.__file__, database, env=env, stdin=PIPE, stdout=PIPE)
    assert process.stdout.readline() == "open\n"

    async def tell(line):
        print(line, file=process.stdin, flush=True)
        return (await asyncio.to_thread(process.stdout.readline)).strip()

    return tell


async def test_an_old_process_loses_no_job_and_ends_none_wrongly(old, database):
    async with either_release.make_queue(database) as jobs:
        await a_sequence_passes_between_the_releases(jobs, old)
        await its_sweep_lets_no_twin_take_over_from_a_workflow(jobs, old)
        await it_cancels_no_child_when_a_sleep_ends(jobs, old)
        await it_runs_the_twin_of_a_job_that_keeps_its_key(jobs, old)


async def a_sequence_passes_between_the_releases(jobs, old):
    sequence = await jobs.enqueue("nightly")
    for step in either_release.STEPS:
        await (old("nightly") if step in ("second", "fifth") else jobs.run(tasks="nightly"))
        await jobs.run(tasks=step)
    await jobs.run(tasks="nightly")
    assert (await jobs.get(sequence.id)).state == "done"
    assert tuple(child.task for child in await sequence.children()) == either_release.STEPS


async def its_sweep_lets_no_twin_take_over_from_a_workflow(jobs, old):
    begun = await jobs.enqueue("sync", {"what": "begun"}, unique_key="a")
    [row] = await claim(jobs)
    step = StepRow(row.id, '"charge"', "step", "done", 0)
    await store_of(jobs).write(steps.record, [steps.Record(row.claim, step)])
    await jobs.enqueue("sync", {"what": "twin"}, unique_key="a")
    await old("first")
    assert (await jobs.get(begun.id)).state == "queued"
    await jobs.run()


async def it_cancels_no_child_when_a_sleep_ends(jobs, old):
    @jobs.task
    async def child(): ...

    @jobs.task
    async def parent():
        job = asyncjobs.current_job()
        await asyncio.gather(job.run("child", child.call()), job.sleep("pause", 0.3))

    job = await parent.enqueue()
    await jobs.run(tasks=parent)
    await reaches(jobs, job, "queued")
    await old("first")
    await jobs.run()
    assert (await jobs.get(job.id)).state == "done"


async def it_runs_the_twin_of_a_job_that_keeps_its_key(jobs, old):
    holder = await jobs.enqueue("sync", {"what": "snooze"}, unique_key="b")
    await jobs.run()
    twin = await jobs.enqueue("sync", {"what": "ask"}, unique_key="b")
    assert await old("sync") == "asking"
    advance(jobs, 3600)
    assert not (await whole_claim(jobs, 1, 1)).jobs
    assert await old("go on") == "ran"
    async with running(jobs):
        await reaches(jobs, holder, "done")
    assert (await jobs.get(twin.id)).state == "done"
