"""What has happened since the statistics were last counted, worked out from committed data.

Nothing counts an enqueue as it happens. Every job that was ever enqueued is either unfinished,
or was tallied when it ended or was purged. So the counts are exact whoever enqueued the jobs,
and a crash loses none.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import sub
from random import Random
from typing import NamedTuple

from ....core.model import CANCELLED, DELAYED, DONE, FAILED, QUEUED, RUNNING
from ...sql import Operation, Query, Transaction
from .. import tallies
from ..tallies import ERRORS, PURGED, Tally
from . import inspection, statistics
from .statistics import ALL_TASKS, MINUTE, Counts, Increase, start_of

# At most so many jobs are looked at to tell in which minutes they were enqueued.
_SAMPLE = 2000
_LAST_JOB = "SELECT id FROM asyncjobs_jobs ORDER BY id DESC LIMIT 1"

_Tallies = Mapping[tuple[int, int], Tally]


class Uncounted(NamedTuple):
    """What is to be added to the counts `before`, and each task's queued jobs now."""

    increases: list[Increase]
    before: dict[int, Counts]
    backlogs: dict[int, int]
    last_job: int


def mark(tx: Transaction) -> Operation[Sequence[int | None]]:
    """A value that stays the same while the queue is idle, and is quick to read."""
    [[*found, next_due]] = yield Query(
        f"""SELECT ({_LAST_JOB}), (SELECT CAST(sum(total) AS BIGINT) FROM asyncjobs_tallies),
        (SELECT count(*) FROM asyncjobs_jobs WHERE state = {RUNNING}),
        (SELECT run_at FROM asyncjobs_jobs WHERE state = {DELAYED} ORDER BY run_at LIMIT 1)"""
    )
    return [*found, next_due and max(next_due, tx.now)]


def find(tx: Transaction, minute: int | None = None) -> Operation[Uncounted]:
    """Give `minute` if the last count was within it. Otherwise the jobs tell the times."""
    live, tallied = (yield from inspection.counts(tx)), (yield from tallies.load(tx))
    before = yield from statistics.counted()
    [[last_job]] = yield Query(f"SELECT coalesce(({_LAST_JOB}), 0)")
    latest = start_of(tx.now) if minute is None else minute
    arrivals = (yield from _arrivals(last_job, latest)) if minute is None else {}
    increases = [*_forgotten(before, latest), *endings(tallied, before, latest)]
    for task, states in live.items():
        gone = (tallied.get((task, state), Tally()) for state in (DONE, FAILED, CANCELLED, PURGED))
        enqueued = sum(states[:DONE]) + sum(tally.total for tally in gone)
        new = Counts(enqueued - before[task].enqueued, growth=states[QUEUED] - before[task].growth)
        increases += _spread(task, new, arrivals.get(task, ()), latest)
    backlogs = {task: states[QUEUED] for task, states in live.items()}
    return Uncounted(increases, before, backlogs, last_job)


def endings(tallied: _Tallies, before: Mapping[int, Counts], latest: int) -> Iterator[Increase]:
    """The uncounted jobs done and failed, and errors, each in the minute of the last of them."""
    names = {DONE: "done", FAILED: "failed", ERRORS: "errors"}
    for (task, state), tally in tallied.items():
        if (name := names.get(state)) and (new := tally.total - getattr(before[task], name)):
            yield Increase(min(start_of(tally.last_at), latest), task, Counts(**{name: new}))


def _forgotten(before: Mapping[int, Counts], latest: int) -> Iterator[Increase]:
    """A forgotten task's rows are deleted, but its last backlog is still in the sum of all."""
    known = sum(counts.growth for task, counts in before.items() if task != ALL_TASKS)
    if growth := known - before[ALL_TASKS].growth:
        yield Increase(latest, ALL_TASKS, Counts(growth=growth))


class _Arrival(NamedTuple):
    """Jobs of one task that were enqueued in one minute, and how many of them had to wait."""

    minute: int
    jobs: int
    waited: int


def _arrivals(last_job: int, latest: int) -> Operation[dict[int, list[_Arrival]]]:
    """When the new jobs came, which matters if no runner was there to count them."""
    first = yield Query(
        "SELECT id, enqueued_at FROM asyncjobs_jobs WHERE id > :counted ORDER BY id LIMIT 1",
        counted=(yield from statistics.last_counted_job()),
    )
    if not first or first[0][1] >= latest:
        return {}
    ids = range(first[0][0], last_job + 1)
    found = yield Query(
        f"""SELECT task, enqueued_at / {MINUTE}, count(*), count(
            CASE WHEN coalesce(due_at, run_at) <= enqueued_at
                AND coalesce(started_at, finished_at, :latest) >= :latest THEN 1 END
        ) FROM asyncjobs_jobs WHERE id IN :ids GROUP BY 1, 2 ORDER BY 2""",
        ids=sorted(Random(ids.start).sample(ids, _SAMPLE)) if len(ids) > _SAMPLE else list(ids),
        latest=latest,
    )
    arrivals = defaultdict(list)
    for task, minute, jobs, waited in found:
        arrivals[task].append(_Arrival(minute * MINUTE, jobs, waited))
    return arrivals


def _spread(
    task: int, new: Counts, arrivals: Sequence[_Arrival], latest: int
) -> Iterator[Increase]:
    """Share a task's new jobs among the minutes in which they came."""
    unshared = sum(each.jobs for each in arrivals)
    for minute, jobs, waited in arrivals:
        if minute < latest and (share := new.enqueued * jobs // unshared) > 0:
            earlier = Counts(share, growth=share * waited // jobs)
            yield Increase(minute, task, earlier)
            new = Counts._make(map(sub, new, earlier))
        unshared -= jobs
    if any(new):
        yield Increase(latest, task, new)
