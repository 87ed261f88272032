"""What is waiting, found by index seeks that take no longer behind a million jobs."""

from collections.abc import Collection
from typing import NamedTuple

from .. import transitions
from ..model import DELAYED, ITS_CHILDREN, QUEUED, SECOND
from . import changes, rows
from .sql import CHUNK, Change, Operation, Query, Transaction

_NEXT_TASK = f"(SELECT task FROM asyncjobs_jobs WHERE state = {QUEUED} {{}} ORDER BY task LIMIT 1)"

# Steps from one task with queued jobs to the next, so that idle tasks cost nothing.
_SURVEY = f"""
WITH RECURSIVE backlogged (task) AS (
    SELECT {_NEXT_TASK.format("")}
    UNION ALL
    SELECT {_NEXT_TASK.format("AND task > backlogged.task")} FROM backlogged WHERE task IS NOT NULL
)
SELECT 0, (SELECT run_at FROM asyncjobs_jobs WHERE state = {DELAYED} ORDER BY run_at LIMIT 1)
UNION ALL
SELECT task, (SELECT disabled FROM asyncjobs_tasks WHERE id = task)
FROM backlogged WHERE task IS NOT NULL
"""

_NEXT_PRIORITY = f"""(
    SELECT priority FROM asyncjobs_jobs WHERE state = {QUEUED} AND task = {{}}
    ORDER BY priority DESC LIMIT 1
)"""

_HEADS = f"""
WITH RECURSIVE level (task, priority) AS (
    SELECT id, {_NEXT_PRIORITY.format("asyncjobs_tasks.id")} FROM asyncjobs_tasks WHERE id IN :tasks
    UNION ALL
    SELECT task, {_NEXT_PRIORITY.format("level.task AND priority < level.priority")}
    FROM level WHERE priority IS NOT NULL
)
SELECT task, priority, (
    SELECT run_at FROM asyncjobs_jobs
    WHERE state = {QUEUED} AND task = level.task AND priority = level.priority
    ORDER BY run_at LIMIT 1
) FROM level WHERE priority IS NOT NULL
"""


class Survey(NamedTuple):
    """The enabled tasks that have queued jobs, and when the first delayed job is due."""

    tasks: list[int]
    next_due: int | None


class Head(NamedTuple):
    """Since when the oldest queued job of one task and priority has been ready."""

    task: int
    priority: int
    ready_since: int


def survey(tx: Transaction) -> Operation[Survey]:
    """Queue the delayed jobs that are due, and say what waits."""
    found = yield from _look()
    if found.next_due is not None and found.next_due <= tx.now:
        moved = yield from _queue_due_jobs(tx)
        found = yield from _look()
        if not moved and found.next_due is not None:
            # What is due is locked, perhaps by an app's long transaction: do not spin on it.
            found = found._replace(next_due=max(found.next_due, tx.now + SECOND // 20))
    return found


def heads(tx: Transaction, tasks: Collection[int]) -> Operation[list[Head]]:
    return list(map(Head._make, (yield Query(_HEADS, tasks=list(tasks)))))


def _look() -> Operation[Survey]:
    found = dict((yield Query(_SURVEY)))
    next_due = found.pop(0)
    return Survey([task for task, disabled in found.items() if not disabled], next_due)


def _queue_due_jobs(tx: Transaction) -> Operation[int]:
    yield from tx.take_turn()
    due = yield Query(
        f"SELECT id, awaits FROM asyncjobs_jobs WHERE state = {DELAYED} AND run_at <= :now "
        f"ORDER BY run_at LIMIT {CHUNK} FOR UPDATE SKIP LOCKED",
        now=tx.now,
    )
    late_parents = [job_id for job_id, awaits in due if awaits == ITS_CHILDREN]
    if late_parents:
        parents = yield from rows.lock(late_parents)
        yield from rows.update(tx, [(job, transitions.released(job, tx.now)) for job in parents])
        for parent in late_parents:
            reason = f"the deadline of its parent, job {parent}, passed"
            yield from changes.cancel_children(tx, parent, reason)
    yield Change(
        f"UPDATE asyncjobs_jobs SET state = {QUEUED} WHERE id IN :ids AND +state = {DELAYED}",
        ids=[job_id for job_id, _ in due],
    )
    return len(due)
