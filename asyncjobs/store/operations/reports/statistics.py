"""The table of statistics: what happened to each task, by the minute and in longer spans.

Every figure is added to one row of each span, for its task and for all tasks, so that any period
is the sum of a few rows. The backlog is stored as its growth, which can be summed like the rest.
Only runners write here, under a lock of its own that they never wait for.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import add
from typing import Any, NamedTuple

from ....core.histogram import Histogram
from ....core.model import SECOND
from ... import inserts
from ...sql import CHUNK, Change, Operation, Query, Rows, Transaction, chunks

MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MINUTES_KEPT = 2 * DAY
HOURS_KEPT = 30 * DAY
# How long the rows of each span stay. A period is rounded back to the start of an interval.
_KEPT = {
    **dict.fromkeys((MINUTE, 5 * MINUTE, 20 * MINUTE), MINUTES_KEPT + HOUR),
    **dict.fromkeys((HOUR, 4 * HOUR, DAY, 5 * DAY), HOURS_KEPT + DAY),
}
# The `span` and `at` of the rows that sum all that ever happened.
EVER = 0
ALL_TASKS = 0


class Counts(NamedTuple):
    """The figures of a row that SQL can add up."""

    enqueued: int = 0
    done: int = 0
    failed: int = 0
    errors: int = 0
    # By how many the queued jobs increased.
    growth: int = 0

    def plus(self, other: Iterable[int]) -> "Counts":
        return Counts._make(map(add, self, other))


class Sum:
    """The sum of some rows."""

    __slots__ = ("counts", "duration", "wait")

    def __init__(self) -> None:
        self.counts = Counts()
        self.wait = Histogram()
        self.duration = Histogram()

    def add_timings(self, packed: Sequence[Sequence[float]]) -> None:
        self.wait.add(packed[0])
        self.duration.add(packed[1])

    def packed_timings(self) -> list[list[float]]:
        return [self.wait.packed(), self.duration.packed()]


class Increase(NamedTuple):
    """What to add to the figures of one task in the minute that begins `at`."""

    at: int
    task: int
    counts: Counts


_COUNTS = ", ".join(Counts._fields)
_SUMS = ", ".join(f"CAST(sum({name}) AS BIGINT)" for name in Counts._fields)
_SPANS = " UNION ALL ".join(f"SELECT {span} AS span" for span in (EVER, *_KEPT))
# The keys of the rows that the figures of a minute are added to.
_KEYS = f"span, CASE span WHEN {EVER} THEN {EVER} ELSE at - at % span END AS start, task"
_IN_EACH_SPAN = f":fresh AS fresh CROSS JOIN ({_SPANS}) AS spans"
_ADD_COUNTS = f"""INSERT INTO asyncjobs_statistics AS stored (span, at, task, {_COUNTS}, last_job)
SELECT {_KEYS}, {_SUMS}, :last_job FROM {_IN_EACH_SPAN} WHERE true GROUP BY 1, 2, 3
ON CONFLICT (span, at, task) DO UPDATE SET last_job = excluded.last_job,
{", ".join(f"{name} = stored.{name} + excluded.{name}" for name in Counts._fields)}"""
_TIMINGS = f"""SELECT span, start, task, (
    SELECT timings FROM asyncjobs_statistics
    WHERE span = wanted.span AND at = wanted.start AND task = wanted.task
) FROM (SELECT {_KEYS} FROM {_IN_EACH_SPAN}) AS wanted"""
_TIMED = ("span", "at", "task", "timings")
_SET_TIMINGS = inserts.upsert("asyncjobs_statistics", _TIMED)


def start_of(time: int, span: int = MINUTE) -> int:
    return time - time % span


def pieces(start: int, now: int) -> Iterator[tuple[int, int]]:
    """The `span` and `at` of a few rows that cover the time from `start` on."""
    while start <= now:
        span = _longest_span(start)
        yield span, start
        start += span


def counted(tasks: Collection[int] | None = None) -> Operation[dict[int, Counts]]:
    """All that has been counted so far, by task."""
    some = "" if tasks is None else "AND task IN :tasks"
    found = yield Query(
        f"SELECT task, {_COUNTS} FROM asyncjobs_statistics "
        f"WHERE span = {EVER} AND at = {EVER} {some}",
        tasks=list(tasks or ()),
    )
    return defaultdict(Counts, {task: Counts(*counts) for task, *counts in found})


def last_counted_job() -> Operation[int]:
    """The highest id that any job had at the last count."""
    found = yield Query(
        "SELECT last_job FROM asyncjobs_statistics "
        f"WHERE span = {EVER} AND at = {EVER} AND task = {ALL_TASKS}"
    )
    return int(found[0][0]) if found else 0


def add_counts(
    tx: Transaction, increases: Sequence[Increase], before: Mapping[int, Counts], last_job: int
) -> Operation[bool]:
    """Add what has happened since `before` was counted, unless another runner has done so.

    Returns `False` if another runner is writing just now.
    """
    if not (yield from _try_lock(tx)):
        return False
    stored = yield from counted({each.task for each in increases})
    fresh: dict[tuple[int, int], Counts] = defaultdict(Counts)
    for at, task, counts in increases:
        if stored[task] == before[task]:
            for each in {task, ALL_TASKS}:
                fresh[at, each] = fresh[at, each].plus(counts)
    for chunk in chunks([(*key, *counts) for key, counts in fresh.items()]):
        table = Rows.of(chunk, ("at", "task", *Counts._fields))
        yield Change(_ADD_COUNTS, fresh=table, last_job=last_job)
    return True


def add_timings(tx: Transaction, at: int, by_task: Mapping[int, Sum]) -> Operation[bool]:
    """Add the timings of one minute. Returns as `add_counts` does."""
    if not (yield from _try_lock(tx)):
        return False
    fresh = {task: timed.packed_timings() for task, timed in by_task.items()}
    fresh[ALL_TASKS] = _merged(*fresh.values())
    stored = yield Query(_TIMINGS, fresh=Rows(task=list(fresh), at=[at] * len(fresh)))

    # A task's rows are often the same, as when it was idle before.
    @cache
    def added(task: int, timings: str | None) -> str:
        return _to_json(_merged(fresh[task], json.loads(timings)) if timings else fresh[task])

    rows = [(span, start, task, added(task, timings)) for span, start, task, timings in stored]
    yield Change(_SET_TIMINGS, fresh=Rows.of(rows, _TIMED))
    return True


def prune(tx: Transaction) -> Operation[None]:
    """Delete a chunk of the rows of each span that are too old."""
    for span, kept in _KEPT.items() if (yield from _try_lock(tx)) else ():
        yield Change(
            f"""DELETE FROM asyncjobs_statistics WHERE span = :span AND at <= coalesce((
                SELECT at FROM asyncjobs_statistics WHERE span = :span AND at <= :last
                ORDER BY at LIMIT 1 OFFSET {CHUNK}
            ), :last)""",
            span=span,
            last=tx.now - kept,
        )


def ever(tx: Transaction) -> Operation[dict[int, Sum]]:
    """Each task's sum of all that was ever stored."""
    sums: dict[int, Sum] = defaultdict(Sum)
    _add_rows(sums, (yield _select("task", EVER, [EVER], None)))
    return sums


def by_task(
    tx: Transaction, start: int, tasks: Collection[int] | None = None
) -> Operation[dict[int, Sum]]:
    """Each task's sum from the start of a minute until now."""
    sums: dict[int, Sum] = defaultdict(Sum)
    # One at a time, so that no answer keeps the event loop for long.
    for span, at in pieces(start, tx.now):
        _add_rows(sums, (yield _select("task", span, [at], tasks)))
    return sums


def counts_since(
    tx: Transaction, start: int, tasks: Collection[int]
) -> Operation[dict[int, Counts]]:
    """The same without timings, which is quicker."""
    found = yield Query(
        f"""SELECT task, {_SUMS} FROM :pieces AS piece CROSS JOIN asyncjobs_statistics AS stored
        WHERE stored.span = piece.span AND stored.at = piece.at AND task IN :tasks GROUP BY task""",
        pieces=Rows.of(list(pieces(start, tx.now)), ("span", "at")),
        tasks=list(tasks),
    )
    return dict.fromkeys(tasks, Counts()) | {task: Counts(*counts) for task, *counts in found}


def by_interval(tx: Transaction, start: int, interval: int, task: int) -> Operation[dict[int, Sum]]:
    """One task's sum for each interval from `start` until now, by the interval's start."""
    sums: dict[int, Sum] = {at: Sum() for at in range(start, tx.now + 1, interval)}
    span = _longest_span(interval)
    found = yield _select("at", span, range(start, tx.now + 1, span), [task])
    _add_rows(sums, [(start_of(at, interval), *rest) for at, *rest in found])
    return sums


_to_json = json.JSONEncoder(separators=(",", ":")).encode


def _try_lock(tx: Transaction) -> Operation[bool]:
    return bool((yield from tx.try_locks(["statistics"])))


def _longest_span(time: int) -> int:
    return max(span for span in _KEPT if time % span == 0)


def _merged(*timings: Sequence[Sequence[float]]) -> list[list[float]]:
    total = Sum()
    for each in timings:
        total.add_timings(each)
    return total.packed_timings()


def _select(key: str, span: int, times: Iterable[int], tasks: Collection[int] | None) -> Query:
    some = "" if tasks is None else "AND task IN :tasks"
    return Query(
        f"SELECT {key}, timings, {_COUNTS} FROM asyncjobs_statistics "
        f"WHERE span = :span AND at IN :times {some}",
        span=span,
        times=list(times),
        tasks=list(tasks or ()),
    )


def _add_rows(sums: Mapping[int, Sum], rows: Sequence[Sequence[Any]]) -> None:
    # Parsed as one text, which takes half the time.
    timings = json.loads(f"[{','.join([row[1] or 'null' for row in rows])}]")
    for (key, _, *counts), packed in zip(rows, timings, strict=True):
        total = sums[key]
        total.counts = total.counts.plus(counts)
        if packed:
            total.add_timings(packed)
