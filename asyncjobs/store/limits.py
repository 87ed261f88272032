"""`concurrency` and `rate_limit`, which hold across all runners."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..model import RUNNING, JobRow
from .sql import Change, Operation, Query, Rows, Transaction

_STARTS = "SELECT at, earlier, jobs FROM asyncjobs_starts WHERE task = :task"


class Terms(NamedTuple):
    """What bounds the claims of one task, beyond the runner's free slots."""

    concurrency: int | None = None
    # So many starts in any window of this length.
    rate: tuple[int, int] | None = None
    # Names of the runner's own allowances that each of its jobs uses one of.
    pools: tuple[str, ...] = ()


class Window(NamedTuple):
    """The starts of a task within its rate's window."""

    room: int
    # When the oldest leaves it.
    opens_at: int
    # The running total of starts, which each row keeps so that no claim has to add them up.
    total: int


class Room(NamedTuple):
    """How many more jobs each limited task may start."""

    jobs: dict[int, int]
    windows: dict[int, Window]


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
    for task, (most, length) in rated.items():
        window = found.windows[task] = yield from _window(tx, task, most, length)
        found.jobs[task] = min(window.room, found.jobs.get(task, most))
    return found


def record_starts(tx: Transaction, jobs: Sequence[JobRow], rated: Room) -> Operation[None]:
    counts = Counter(job.task for job in jobs if job.task in rated.windows)
    if counts:
        earlier = [rated.windows[task].total for task in counts]
        yield Change(
            "INSERT INTO asyncjobs_starts SELECT task, :now, earlier, jobs FROM :started AS fresh",
            now=tx.now,
            started=Rows(task=list(counts), earlier=earlier, jobs=list(counts.values())),
        )


def _window(tx: Transaction, task: int, most: int, length: int) -> Operation[Window]:
    yield Change(
        "DELETE FROM asyncjobs_starts WHERE task = :task AND at <= :expired",
        task=task,
        expired=tx.now - length,
    )
    # Starts seem to lie ahead when the clock was set back, and would close the window until then.
    yield Change(
        "UPDATE asyncjobs_starts SET at = :now WHERE task = :task AND at > :now",
        task=task,
        now=tx.now,
    )
    ends = yield Query(
        f"""SELECT oldest.at, oldest.earlier, newest.earlier + newest.jobs
        FROM ({_STARTS} ORDER BY at, earlier LIMIT 1) AS oldest,
            ({_STARTS} ORDER BY at DESC, earlier DESC LIMIT 1) AS newest""",
        task=task,
    )
    if not ends:
        return Window(most, tx.now + length, 0)
    [[oldest, before, total]] = ends
    return Window(most - (total - before), oldest + length, total)
