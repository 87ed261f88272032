"""What every entrant is put through. Each trial gets an empty store and fresh processes."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from ..harness import Sample
from ..load import Load
from ..pages import Site, aiohttp_app, completed_pages, serve, under_load, wait_for_jobs
from ..processes import Child
from ..work import CALLERS, call_rate, hang, in_background, noop, plain_noop, read_tally
from .entrants import Job

BACKLOG = 20_000
BATCH = 1000
RESCUE_WAIT = 40
STEADY_PAGES = 100


async def _enqueue_rates(entrant: Any, location: str, scale: float) -> Sample:
    async with entrant.open(location, noop) as client:
        await call_rate(client.enqueue, CALLERS, 0.1 * scale)  # Opens pools and starts threads.
        return {
            "1 caller/s": await call_rate(client.enqueue, 1, 0.5 * scale),
            "64 callers/s": await call_rate(client.enqueue, CALLERS, scale),
        }


async def _fill_in_bulk(entrant: Any, location: str, jobs: int) -> Sample:
    async with entrant.open(location, noop) as client:
        if client.enqueue_many is None:  # Concurrent callers are then its fastest way in.
            rate = await call_rate(client.enqueue, CALLERS, 60, jobs)
            return {"bulk/s": rate, "bulk": f"no bulk call, so bulk is {CALLERS} callers"}
        began = time.monotonic()
        for first in range(0, jobs, BATCH):
            await client.enqueue_many(range(jobs)[first : first + BATCH])
        return {"bulk/s": jobs / (time.monotonic() - began)}


async def create_tables(entrant: Any, location: str) -> None:
    async with entrant.open(location, noop):
        pass


async def _enqueue_one(entrant: Any, location: str) -> None:
    async with entrant.open(location, noop) as client:
        await client.enqueue(1)


@asynccontextmanager
async def _worker(entrant: Any, location: str, job: Job) -> AsyncIterator[None]:
    async with entrant.open(location, job) as client, in_background(client.work()):
        yield


@asynccontextmanager
async def _server(entrant: Any, location: str) -> AsyncIterator[int]:
    async with entrant.open(location, noop) as client, serve(aiohttp_app(client.enqueue)) as port:
        yield port


def enqueue(entrant: Any, location: str, scale: float) -> Sample:
    """One caller, then many, with no worker running."""
    with Child() as child:
        return child.call(_enqueue_rates, entrant, location, scale)


def drain(entrant: Any, location: str, scale: float, job: Any = noop) -> Sample:
    """Store a backlog in bulk, then time one worker process from its first job to its last."""
    jobs = max(BATCH, int(BACKLOG * scale))
    with Child() as child:
        sample = child.call(_fill_in_bulk, entrant, location, jobs)
    with Child() as worker:
        worker.enter(_worker, entrant, location, job)
        wait_for_jobs(lambda: worker.call(read_tally), 1, 10)
        done = wait_for_jobs(lambda: worker.call(read_tally), jobs, max(0.5, 2 * scale))
    if done.ran < 2:
        raise RuntimeError("its worker ran no jobs")
    return sample | {"drain/s": (done.ran - 1) / (done.last_ran_at - done.first_ran_at)}


def drain_plain(entrant: Any, location: str, scale: float) -> Sample:
    """The same drain with a plain `def`, which runs in a thread. Bulk is reported only once."""
    sample = drain(entrant, location, scale, plain_noop)
    rate = sample.pop("drain/s")
    return ({} if entrant.has_async else sample) | {"def drain/s": rate}


@contextmanager
def _site(entrant: Any, location: str) -> Iterator[tuple[Child, Child, int]]:
    """Its server, its worker and its port. Only a peer gets a second process for its worker."""
    with Child() as server, Child() as second:
        worker = server
        if entrant.open is None:
            port = server.enter(Site(None).serve, "unused.db")
        elif entrant.is_ours:
            port = server.enter(Site(enqueues=True).serve, location)
        else:
            port = server.enter(_server, entrant, location)
            if entrant.store:
                worker = second
                worker.enter(_worker, entrant, location, noop)
                time.sleep(0.2)  # Its start-up is not part of the measurement.
        yield server, worker, port


def pages(entrant: Any, location: str, scale: float) -> Sample:
    """Pages that each enqueue a job, as fast as they are answered."""
    with _site(entrant, location) as (server, worker, port):
        return completed_pages(server, worker, port, Load(2 * scale))


def latency(entrant: Any, location: str, scale: float) -> Sample:
    """How long those pages take when they come at a steady, modest rate."""
    with _site(entrant, location) as (server, worker, port):
        under_load(server, port, Load(0.2 * scale, STEADY_PAGES))  # Opens and prepares.
        sample = under_load(server, port, Load(3 * scale, STEADY_PAGES))
        served = server.call(read_tally).enqueued
        if wait_for_jobs(lambda: worker.call(read_tally), served, 10).ran < served:
            raise RuntimeError("some pages' jobs never ran")
    del sample["jobs/s"]
    return {f"page {metric}": value for metric, value in sample.items()}


def rescue(entrant: Any, location: str, scale: float) -> Sample:
    """Kill a worker in the middle of a job, and wait for a second, live one to run it again."""
    with Child() as victim, Child() as survivor:
        victim.call(_enqueue_one, entrant, location)
        victim.enter(_worker, entrant, location, hang)
        if not wait_for_jobs(lambda: victim.call(read_tally), 1, 30).ran:
            raise RuntimeError("its worker ran no jobs")
        survivor.enter(_worker, entrant, location, hang)
        time.sleep(0.3)  # Past its start-up, so that it has to notice the death by itself.
        killed_at = time.monotonic()
        victim.kill()
        again = wait_for_jobs(lambda: survivor.call(read_tally), 1, RESCUE_WAIT * scale)
    if not again.ran:
        return {"rescue": f"not run again within {RESCUE_WAIT * scale:g} s of kill -9"}
    return {"kill -9 s": again.first_ran_at - killed_at}
