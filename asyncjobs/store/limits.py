"""`concurrency` and `rate_limit`, which hold across all runners."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..model import RUNNING, JobRow
from .sql import Change, Operation, Query, Rows, Transaction


class Terms(NamedTuple):
    """What bounds the claims of one task, beyond the runner's free slots."""

    concurrency: int | None = None
    # So many starts in any window of this length.
    rate: tuple[int, int] | None = None
    # Names of the runner's own allowances that each of its jobs uses one of.
    pools: tuple[str, ...] = ()


class Room(NamedTuple):
    """How many more jobs each limited task may start, and when a full window next has room."""

    jobs: dict[int, int]
    opens_at: dict[int, int]


def room(tx: Transaction, tasks: Mapping[int, Terms]) -> Operation[Room]:
    found = Room({}, {})
    concurrent = {task: terms.concurrency for task, terms in tasks.items() if terms.concurrency}
    rated = {task: terms.rate for task, terms in tasks.items() if terms.rate}
    if concurrent or rated:
        yield from tx.take_turn()
    if concurrent:
        running = dict(
            (
                yield Query(
                    f"SELECT task, count(*) FROM asyncjobs_jobs "
                    f"WHERE state = {RUNNING} AND task IN :tasks GROUP BY task",
                    tasks=list(concurrent),
                )
            )
        )
        found.jobs.update((task, most - running.get(task, 0)) for task, most in concurrent.items())
    for task, (most, window) in rated.items():
        started, oldest = yield from _starts_within(tx, task, window)
        found.jobs[task] = min(most - started, found.jobs.get(task, most))
        found.opens_at[task] = oldest + window
    return found


def record_starts(tx: Transaction, jobs: Sequence[JobRow], rated: Room) -> Operation[None]:
    counts = Counter(job.task for job in jobs if job.task in rated.opens_at)
    if counts:
        yield Change(
            "INSERT INTO asyncjobs_starts SELECT task, :now, jobs FROM :started AS started",
            now=tx.now,
            started=Rows(task=list(counts), jobs=list(counts.values())),
        )


def _starts_within(tx: Transaction, task: int, window: int) -> Operation[tuple[int, int]]:
    yield Change(
        "DELETE FROM asyncjobs_starts WHERE task = :task AND at <= :expired",
        task=task,
        expired=tx.now - window,
    )
    # Starts seem to lie ahead when the clock was set back, and would close the window until then.
    yield Change(
        "UPDATE asyncjobs_starts SET at = :now WHERE task = :task AND at > :now",
        task=task,
        now=tx.now,
    )
    [[started, oldest]] = yield Query(
        "SELECT sum(jobs), min(at) FROM asyncjobs_starts WHERE task = :task", task=task
    )
    return started or 0, oldest or tx.now
