"""Signals from another process, sent at any moment of a wait."""

import asyncio
import random
from contextlib import suppress

import asyncjobs
from tests.support.cli import finished
from tests.support.queues import running

JOBS, SIGNALS = 8, 40

SENDER = f"""
import asyncio, random, sys, asyncjobs

async def send(job):
    pauses = random.Random(job.id)
    for number in range({SIGNALS}):
        await asyncio.sleep(pauses.choice([0, 0.001, 0.003, 0.01, 0.03]))
        assert await job.signal("number", number)
    await job.signal("end")

async def main():
    async with asyncjobs.JobQueue.existing(sys.argv[1]) as jobs:
        await asyncio.gather(*map(send, await jobs.list()))

asyncio.run(main())
"""


async def test_a_signal_that_races_anything_is_received_exactly_once(jobs, spawn):
    """The races are with the wait, its timeout, the job's sleep, and the loss of its claim."""

    @jobs.task
    async def listen(seed):
        job, timeouts, received = asyncjobs.current_job(), random.Random(seed), []
        while True:
            with suppress(asyncjobs.SignalTimeout):
                timeout = timeouts.choice([0, 0.002, 0.01, None])
                name, value = await job.wait_for("number", "end", timeout=timeout)
                if name == "end":
                    return received
                received.append(value)

    listeners = await listen.enqueue_many({"seed": seed} for seed in range(JOBS))
    async with running(jobs):
        sender = asyncio.create_task(finished(spawn("-c", SENDER, jobs.database, forked=True)))
        while not sender.done():
            await jobs.reenable("+listen")
            await asyncio.wait([sender], timeout=0.02)
        assert sender.result().status == 0
        assert [await job.result(30) for job in listeners] == [list(range(SIGNALS))] * JOBS
