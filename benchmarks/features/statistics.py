"""What recording statistics costs a drain, and how long they take to read."""

import json
import time
from contextlib import nullcontext
from random import Random
from statistics import median
from unittest.mock import AsyncMock, patch

import asyncjobs
from asyncjobs.core.model import to_datetime
from asyncjobs.runner.upkeep.recorder import Recorder
from asyncjobs.store.operations.reports import statistics
from asyncjobs.store.operations.reports.statistics import DAY, HOUR, MINUTE, Sum, start_of
from asyncjobs.store.sql import Change, Operation, Rows, Transaction

from ..harness import Sample
from ..work import noop, queue_of
from .scenario import Scenario

_PAIRS = 9
PERIODS = {"hour": HOUR, "day": DAY, "two days": 2 * DAY, "week": 7 * DAY, "month": 30 * DAY}


async def _recording(database: str, size: int) -> Sample:
    """Drains with and without it take turns, since the difference is less than a machine drifts."""
    jobs, task = queue_of(database)
    switched_off = patch.multiple(
        Recorder, add=lambda *_: None, write_if_due=AsyncMock(return_value=60), finish=AsyncMock()
    )
    shares = []
    async with jobs:
        for pair in range(_PAIRS):
            took = {}
            for records in (True, False) if pair % 2 else (False, True):
                await task.enqueue_many([{"number": number} for number in range(size)])
                with nullcontext() if records else switched_off:
                    took[records] = (await jobs.run()).elapsed
            shares.append(100 * (took[True] / took[False] - 1))
        timed = (await jobs.stats()).total.duration
    if timed is None or timed.count != _PAIRS * size:
        raise RuntimeError(f"{_PAIRS * size} jobs were recorded as {timed}")
    return {"% of the drain": median(shares)}


def _fill(tx: Transaction, tasks: list[int], span: int, times: list[int]) -> Operation[None]:
    """Rows of busy tasks, whose waits and durations each spread over three powers of ten."""
    busy, generator = Sum(), Random(1)
    for histogram in (busy.wait, busy.duration):
        histogram.observe([10 ** generator.uniform(-2, 1) for _ in range(1000)])
    yield Change(
        """INSERT INTO asyncjobs_statistics (span, at, task, enqueued, done, timings)
        SELECT :span, at, task, 1000, 1000, :timings FROM :times AS times, :tasks AS tasks
        WHERE true ON CONFLICT DO NOTHING""",
        span=span,
        timings=json.dumps(busy.packed_timings(), separators=(",", ":")),
        times=Rows(at=times),
        tasks=Rows(task=tasks),
    )


async def _reading(database: str, count: int) -> Sample:
    """As if every task had been busy in every minute. Only the rows that are read are stored."""
    jobs, sample = asyncjobs.JobQueue(database), {}
    for number in range(count):
        jobs.task(noop, name=f"task-{number}")
    async with jobs:
        store, ids = jobs.engine.current().store, [task.id for task in await jobs.tasks()]
        for name, period in PERIODS.items():
            step = MINUTE if period <= statistics.MINUTES_KEPT else HOUR
            # The worst moment: the period begins just after the longest span has.
            start = start_of(store.clock(), 5 * DAY) + 5 * DAY + step
            now = start + period
            store.advance_clock(now - store.clock())
            await store.write(_fill, [statistics.ALL_TASKS], step, list(range(start, now, step)))
            for span, at in statistics.pieces(start, now):
                await store.write(_fill, ids, span, [at])
            began = time.monotonic()
            found = await jobs.stats(since=to_datetime(start))
            sample[f"{name} ms"] = 1000 * (time.monotonic() - began)
            if not all(each.duration for each in found.tasks.values()):
                raise RuntimeError(f"some tasks have no timings for a {name}")
    return sample


SCENARIOS = {
    "statistics": Scenario(lambda bench: bench.alone(_recording, bench.size(40_000))),
    "statistics-1000": Scenario(lambda bench: bench.alone(_reading, bench.size(1000))),
}
