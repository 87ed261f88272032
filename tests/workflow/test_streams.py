"""A page that streams `job.watch()` does not hold up its app's shutdown."""

import asyncio
import signal

import pytest

from tests.support.hosts import site
from tests.support.queues import on_sqlite


def page_that_watches(job, began):
    async def page():
        states = []
        async for snapshot in job.watch():
            began.set()
            states.append(snapshot.state)
        return states

    return page


@on_sqlite
@pytest.mark.parametrize("run_rate", ["auto", 0])
async def test_watches_end_at_the_signal(adapter, run_rate, jobs, work):
    job, began = await work.using(delay=3600).enqueue(), asyncio.Event()
    usual = signal.signal(signal.SIGTERM, lambda number, frame: None)
    try:
        async with site(adapter, jobs, page_that_watches(job, began), run_rate=run_rate) as shop:
            request = asyncio.create_task(shop.get())
            await began.wait()
            signal.raise_signal(signal.SIGTERM)
            async with asyncio.timeout(10):
                # The second stands for a browser that connects again at once.
                assert await request == await shop.get() == (200, "['delayed']")
    finally:
        signal.signal(signal.SIGTERM, usual)


@on_sqlite
async def test_watches_end_when_aiohttp_shuts_down_and_work_again_afterwards(jobs, work):
    job, began = await work.using(delay=3600).enqueue(), asyncio.Event()
    page = page_that_watches(job, began)
    async with asyncio.timeout(10), site("aiohttp", jobs, page) as shop:
        request = asyncio.create_task(shop.get())
        await began.wait()
        request.cancel()
    began.clear()
    watching = asyncio.create_task(page())
    await began.wait()
    await job.cancel()
    assert await watching == ["delayed", "cancelled"]
