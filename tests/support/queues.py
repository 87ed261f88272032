"""Looking inside a queue, and waiting for things without guessing how long they take."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager

import pytest

from asyncjobs.admin.status import status

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def is_postgres(database):
    return database.startswith("postgresql:")


def store_of(jobs):
    return jobs.engine.session.store


async def runners_of(jobs):
    """The runners that the database knows, alive or dead."""
    return (await status(jobs.engine.session.store)).runners


async def eventually(condition, timeout=30):
    """The first true value of `condition()`, which may be async."""
    began = time.monotonic()
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            # Looking costs processor time, so a long wait looks less often.
            await asyncio.sleep(min(0.01 + (time.monotonic() - began) / 20, 0.1))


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


async def joined(jobs, runners):
    """Wait until exactly so many runners have registered."""

    async def all_there():
        return len(await runners_of(jobs)) == runners

    await eventually(all_there)


def advance(jobs, seconds):
    """Move the clock of an open queue, as `asyncjobs.testing` does, but on any store."""
    store_of(jobs).advance_clock(round(seconds * 1e6))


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
