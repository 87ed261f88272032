"""Waiting for things to happen, without guessing how long they take."""

import asyncio
import inspect
from contextlib import asynccontextmanager


async def eventually(condition, timeout=30):
    """The first true value of `condition()`, which may be async."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(0.01)


async def reaches(jobs, job, state):
    """A snapshot of `job` once it is in `state`."""

    async def snapshot():
        found = await jobs.get(job.id)
        return found if found.state == state else None

    return await eventually(snapshot)


async def total(jobs, state):
    """How many jobs of all tasks are in `state`."""
    return sum(counts[state] for counts in (await jobs.counts()).values())


async def counted(jobs, **wanted):
    """Wait until the queue has so many jobs in each of these states."""

    async def matches():
        return all([await total(jobs, state) == number for state, number in wanted.items()])

    await eventually(matches)


def advance(jobs, seconds):
    """Move the clock of an open queue, as `asyncjobs.testing` does, but on any store."""
    jobs._registry.session.store.clock_offset += round(seconds * 1e6)


@asynccontextmanager
async def running(jobs, **options):
    """A runner in the background, which is shut down cleanly at the end."""
    runner = asyncio.create_task(jobs.run(wait=True, **options))
    try:
        yield runner
    finally:
        runner.cancel()
        await asyncio.wait([runner])
        if not runner.cancelled():
            runner.result()
