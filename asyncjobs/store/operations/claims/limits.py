"""`concurrency` and `rate_limit`, which hold across all runners.

Two releases may give one task different rate limits. Each counts everybody's starts in its own
window, so a start is kept for as long as any limit that the task has had could count it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....core.model import ITS_KEY, RUNNING, JobRow
from ...sql import Change, Deferred, Operation, Query, Rows, Transaction

_TABLE = "asyncjobs_starts"
_STARTS = "SELECT at, earlier, jobs FROM asyncjobs_starts WHERE task = :task"
_OLDEST = """(SELECT {} FROM asyncjobs_starts WHERE task = rated.task AND at > rated.expired
    ORDER BY at, earlier LIMIT 1)"""
_NEWEST = """(SELECT {} FROM asyncjobs_starts WHERE task = rated.task
    ORDER BY at DESC, earlier DESC LIMIT 1)"""
_WINDOWS = f"""SELECT task, {_OLDEST.format("at")}, {_OLDEST.format("earlier")},
{_NEWEST.format("at")}, {_NEWEST.format("earlier + jobs")} FROM :rated AS rated"""
# A limit of N starts looks no further back than its window, nor than the last N starts. Each claim
# adds one row and deletes a few, so that no transaction has to delete a whole window.
_FORGET = f"""DELETE FROM asyncjobs_starts WHERE task = :task
AND at <= (SELECT max(at) FROM ({_STARTS} ORDER BY at, earlier LIMIT 20) AS oldest)
AND (+at <= :now - (SELECT longest_rate_window FROM asyncjobs_tasks WHERE id = :task)
    OR earlier + jobs <= :total - (SELECT largest_rate_count FROM asyncjobs_tasks WHERE id = :task)
)"""


class TaskLimits(NamedTuple):
    """What bounds the claims of one task, beyond the runner's free slots."""

    concurrency: int | None = None
    # So many starts in any window of this length.
    rate: tuple[int, int] | None = None
    # The runner's own quotas, by name. Each of the task's jobs uses one unit of each.
    quotas: tuple[str, ...] = ()
    has_groups: bool = False
    # As the first two, for each of its groups.
    group_concurrency: int | None = None
    group_rate: tuple[int, int] | None = None

    @property
    def limits_groups(self) -> bool:
        return bool(self.group_concurrency or self.group_rate)


class Window(NamedTuple):
    """The starts of a task within its rate's window."""

    # How many more it allows.
    room: int
    # When the oldest start leaves it.
    opens_at: int
    # The running total of starts, which each row keeps so that no claim has to add them up.
    total: int


class Room(NamedTuple):
    """How many more jobs each limited task may start."""

    jobs: dict[int, int]
    windows: dict[int, Window]


def room(tx: Transaction, tasks: Mapping[int, TaskLimits]) -> Operation[Room]:
    """What the limits of these tasks allow now. Takes the queue's lock if any has one."""
    found = Room({}, {})
    concurrent = {task: limits.concurrency for task, limits in tasks.items() if limits.concurrency}
    rated = {task: limits.rate for task, limits in tasks.items() if limits.rate}
    if concurrent or rated:
        yield from tx.lock_queue()
    if concurrent:
        running = dict(
            (
                yield Query(
                    f"SELECT task, count(*) FROM asyncjobs_jobs "
                    f"WHERE state = {RUNNING} AND task IN :tasks AND +awaits <> {ITS_KEY} "
                    "GROUP BY task",
                    tasks=list(concurrent),
                )
            )
        )
        found.jobs.update((task, most - running.get(task, 0)) for task, most in concurrent.items())
    if rated:
        found.windows.update((yield from _windows(tx, rated)))
    for task, window in found.windows.items():
        found.jobs[task] = min(window.room, found.jobs.get(task, window.room))
    return found


def still_closed(
    closed: Mapping[int, int], tasks: Mapping[int, TaskLimits], now: int
) -> dict[int, int]:
    """Those of these full windows that have not opened, even if the clock was set back."""
    return {
        task: opens_at
        for task, opens_at in closed.items()
        if now < opens_at <= now + (tasks[task].rate or (0, 0))[1]
    }


def record_starts(
    tx: Transaction, jobs: Sequence[JobRow], rated: Room
) -> Operation[dict[int, int]]:
    """Count the claimed jobs of tasks that have a rate limit. Returns when full windows open."""
    if not rated.windows:
        return {}
    counts = Counter(job.task for job in jobs if job.task in rated.windows)
    if counts:
        earlier = [rated.windows[task].total for task in counts]
        yield Deferred(
            "INSERT INTO asyncjobs_starts SELECT task, :now, earlier, jobs FROM :started AS fresh",
            rows=len(counts),
            matters_to=_TABLE,
            now=tx.now,
            started=Rows(task=list(counts), earlier=earlier, jobs=list(counts.values())),
        )
        for task, total in zip(counts, earlier, strict=True):
            yield Deferred(_FORGET, rows=0, matters_to=_TABLE, task=task, now=tx.now, total=total)
    return {
        task: window.opens_at
        for task, window in rated.windows.items()
        if window.room <= counts[task]
    }


def remember_rates() -> Operation[None]:
    """Keep the starts that the registered rate limits count, also once those are replaced."""
    for widest, registered in (
        ("largest_rate_count", "rate_count"),
        ("longest_rate_window", "rate_window"),
    ):
        yield Change(
            f"UPDATE asyncjobs_tasks SET {widest} = {registered} WHERE {widest} < {registered}"
        )


def _windows(tx: Transaction, rates: Mapping[int, tuple[int, int]]) -> Operation[dict[int, Window]]:
    expired = [tx.now - length for _, length in rates.values()]
    windows, ahead = {}, []
    for task, oldest, before, newest, total in (
        yield Query(_WINDOWS, rated=Rows(task=list(rates), expired=expired))
    ):
        most, length = rates[task]
        if oldest is None:
            windows[task] = Window(most, tx.now + length, total or 0)
            continue
        windows[task] = Window(most - (total - before), min(oldest, tx.now) + length, total)
        if newest > tx.now:
            ahead.append(task)
    if ahead:
        # Starts lie ahead when the clock was set back, and would close the window until then.
        yield Change(
            "UPDATE asyncjobs_starts SET at = :now WHERE task IN :tasks AND at > :now",
            tasks=ahead,
            now=tx.now,
        )
    return windows
