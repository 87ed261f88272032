"""The app whose jobs the dumps hold. Its handles, signatures and schedules are stored there."""

import asyncio
import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic

import asyncjobs


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Line:
    size: Size
    price: Decimal


class Order(pydantic.BaseModel):
    number: int
    lines: list[Line]


ORDER = Order(number=7, lines=[Line(Size.SMALL, Decimal("1.50"))])
LARGE = "a long text " * 200
TAGGED = {
    "plain": [None, True, 1, 1.0, 2**70, "it's é \0 \\ ; \n"],
    "containers": [(1, 2), {3}, frozenset([4]), {5: "five"}, {"$tuple": "no tag"}],
    "moments": [
        datetime(2020, 1, 2, 3, 4, 5, 6, UTC),
        datetime(2020, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
        date(2020, 1, 2),
        time(3, 4),
        timedelta(days=1, microseconds=2),
    ],
    "others": [UUID(int=1), Decimal("1.10"), b"\0\xff", Path("images/a.png")],
}


def make_queue(database, *, healthy, **options):
    """Unless it is `healthy`, some of its jobs fail and some never end."""
    jobs = asyncjobs.JobQueue(database, **options)

    async def hang_unless_healthy():
        if not healthy:
            await asyncio.Future()

    @jobs.task
    async def echo(value):
        return value

    @jobs.task
    async def ship(order: Order) -> list[Line]:
        return order.lines

    @jobs.task(max_attempts=2, backoff=3600)
    async def deliver(give_up):
        if not healthy:
            raise asyncjobs.Fail("no such address") if give_up else OSError("the server is away")
        return asyncjobs.current_job().attempt

    @jobs.task(unique=True)
    async def update_links(page):
        return page

    @jobs.task
    async def export():
        job = asyncjobs.current_job()
        if not healthy:
            await job.save_checkpoint(("row", 500))
            job.set_progress(0.5)
        await hang_unless_healthy()
        return job.checkpoint

    @jobs.task(max_attempts=1)
    async def send_invoice():
        await hang_unless_healthy()

    @jobs.task
    async def charge_card():
        await hang_unless_healthy()

    @jobs.task(rate_limit=(1, 3600))
    async def call_partner(): ...

    @jobs.task
    async def paused(): ...

    @jobs.task(every=7200)
    async def refresh_feeds(): ...

    @jobs.task(cron="0 3 1 1 *", timezone="Europe/Paris")
    async def greet_the_year(): ...

    @jobs.task
    async def collect():
        return [await child.result() for child in await asyncjobs.current_job().children()]

    @jobs.task
    async def back_up(): ...

    @jobs.task
    async def index_search():
        await hang_unless_healthy()

    @jobs.task
    async def write_sitemap(): ...

    jobs.sequence("nightly", [back_up, index_search, write_sitemap])
    return jobs
