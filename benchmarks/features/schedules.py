"""Scenarios with a schedule for each of many users."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from asyncjobs.core.model import micros

from ..harness import Sample
from ..work import queue_of
from .scenario import Bench, Scenario
from .serving import idle

_AT_ONCE = 500
_DAY = timedelta(days=1)
_ZONES = ("America/New_York", "Asia/Kolkata", "Europe/Paris", "UTC")


async def _make(database: str, users: int) -> Sample:
    jobs, task = queue_of(database)
    async with jobs:
        began = time.monotonic()
        for first in range(0, users, _AT_ONCE):
            async with asyncio.TaskGroup() as group:
                for user in range(first, min(first + _AT_ONCE, users)):
                    # Each is due on one day a year, half a year from now, so none is due by chance.
                    cron = f"{user % 60} 8 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"
                    zone = _ZONES[user // 60 % len(_ZONES)]
                    made = task.schedule(user, {"number": user}, cron=cron, timezone=zone)
                    group.create_task(made)
        return {"scheduled/s": users / (time.monotonic() - began)}


async def _all_due(database: str, users: int) -> Sample:
    """One runner enqueues the jobs, and runs them meanwhile."""
    jobs, _ = queue_of(database)
    async with jobs:
        skipped = 300 * _DAY
        jobs.engine.current().store.advance_clock(micros(skipped.total_seconds()))
        began = datetime.now(UTC) + skipped
        report = await jobs.run()
        [last] = await jobs.list(newest_first=True, limit=1)
    if report.done != users:
        raise RuntimeError(f"{users} schedules were due, but {report.done} jobs ran")
    return {"all fired s": (last.enqueued_at - began).total_seconds(), "all done s": report.elapsed}


def _schedules(bench: Bench) -> Sample:
    users = bench.size(100_000)
    sample: Sample = {}
    with bench.stores.fresh() as database:
        for measure, size in ((_make, users), (idle, min(4 * bench.scale, 4)), (_all_due, users)):
            with bench.child() as child:
                child.begin(measure, database, size)
                sample |= child.finish(timeout=90 * max(bench.scale, 1))
    return sample


SCENARIOS = {"schedules": Scenario(_schedules, "idle-cpu")}
