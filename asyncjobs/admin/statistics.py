"""What happened in a period, from the stored statistics and what has yet to be counted."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from ..core import options
from ..core.errors import InvalidValue
from ..core.histogram import Histogram
from ..core.model import SECOND, micros, to_datetime
from ..core.options import Duration
from ..store.base import Store
from ..store.operations import tasks
from ..store.operations.reports import statistics, uncounted
from ..store.operations.reports.statistics import (
    ALL_TASKS,
    DAY,
    HOUR,
    HOURS_KEPT,
    MINUTE,
    MINUTES_KEPT,
    Sum,
    start_of,
)
from ..store.sql import Operation, Transaction


@dataclass(frozen=True)
class Timing:
    """The seconds that `count` attempts waited or ran. Percentiles are within 15% or 0.1 ms."""

    count: int
    p50: float
    p95: float
    longest: float


@dataclass(frozen=True)
class Figures:
    """What happened in the time that begins at `start`.

    `enqueued` includes ended jobs that were retried. `errors` counts attempts that raised or timed
    out, also if the job was tried again. `backlog` is the queued jobs at the end of that time.
    """

    start: datetime
    enqueued: int
    done: int
    failed: int
    errors: int
    backlog: int
    wait: Timing | None
    duration: Timing | None


@dataclass(frozen=True)
class Stats:
    """A period of one task, or of all together: in `total`, and in `intervals` of equal length.

    `interval` is that length in seconds, and the last one is still going on. `tasks` has each
    task's total, by handle.
    """

    since: datetime
    until: datetime
    interval: int
    total: Figures
    intervals: list[Figures]
    tasks: dict[str, Figures]


async def stats(store: Store, task: int | None, since: int, interval: Duration | None) -> Stats:
    """The statistics from the time `since` on. Raises `InvalidValue` for what is not kept."""
    period = store.clock() - since
    # Some time has passed since the caller worked out when "two days ago" was.
    length = start_of(period)
    if period < 0:
        raise InvalidValue(f"since is in the future: {to_datetime(since):%Y-%m-%d %H:%M} UTC")
    if length > HOURS_KEPT:
        raise InvalidValue("statistics are kept for 30 days, so since can go back no further")
    step = _interval(interval, MINUTE if length <= MINUTES_KEPT else HOUR)
    return await store.read(_read, task, since, step)


def _interval(given: Duration | None, shortest: int) -> int:
    if given is None:
        return shortest
    step = micros(options.seconds("interval", given, positive=True))
    if not 0 < step <= DAY or step % (shortest if step < HOUR else HOUR):
        minutes = "whole minutes up to an hour, or " if shortest == MINUTE else ""
        why = "" if minutes else " (minutes are kept for two days)"
        raise InvalidValue(
            f"interval must be {minutes}whole hours up to a day, not {step / SECOND:g} s{why}"
        )
    return step


def _read(tx: Transaction, task: int | None, since: int, step: int) -> Operation[Stats]:
    start, shown = start_of(min(since, tx.now), step), task or ALL_TASKS
    handles = {each.id: each.handle for each in (yield from tasks.load(tx)).values()}
    totals = yield from statistics.by_task(tx, start, None if task is None else [task])
    intervals = yield from statistics.by_interval(tx, start, step, shown)
    fresh = yield from uncounted.find(tx)
    for at, of_task, counts in fresh.increases:
        if at >= start and task in (None, of_task):
            for each in (totals[of_task], totals[ALL_TASKS], intervals[start_of(at, step)]):
                each.counts = each.counts.plus(counts)
    backlogs = defaultdict(int, {**fresh.backlogs, ALL_TASKS: sum(fresh.backlogs.values())})
    series, backlog = [], backlogs[shown]
    for at, each in reversed(intervals.items()):
        series.append(_figures(at, each, backlog))
        backlog -= each.counts.growth
    return Stats(
        since=to_datetime(start),
        until=to_datetime(tx.now),
        interval=step // SECOND,
        total=_figures(start, totals[shown], backlogs[shown]),
        intervals=series[::-1],
        tasks={
            handle: _figures(start, totals[each], backlogs[each])
            for each, handle in handles.items()
            if task in (None, each)
        },
    )


def _figures(start: int, summed: Sum, backlog: int) -> Figures:
    enqueued, done, failed, errors, _ = summed.counts
    # A process of the previous release does not tally the unfinished jobs that it purges.
    return Figures(
        to_datetime(start),
        max(enqueued, 0),
        done,
        failed,
        errors,
        max(backlog, 0),
        _timing(summed.wait),
        _timing(summed.duration),
    )


def _timing(histogram: Histogram) -> Timing | None:
    if not (count := histogram.count):
        return None
    p50, p95 = histogram.percentiles(50, 95)
    return Timing(count, p50, p95, histogram.longest)
