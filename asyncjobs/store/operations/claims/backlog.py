"""What is waiting, found by index seeks that take no longer behind a million jobs."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ....core.model import (
    DELAYED,
    ITS_CHILDREN,
    ITS_CHILDREN_OR_TIME,
    ITS_RESTART,
    NOTHING,
    QUEUED,
    SECOND,
)
from ...schema.tables import CANCELS_CHILDREN, DELAYED_BY_PRIORITY
from ...sql import CHUNK, Change, Operation, Query, Rows, Transaction
from .. import children
from ..chunking import first_chunk
from ..lines import groups

_NEXT_TASK = f"(SELECT task FROM asyncjobs_jobs WHERE state = {QUEUED} {{}} ORDER BY task LIMIT 1)"

# No task has these ids, so their rows carry times.
_NEXT_JOB, _NEXT_GROUP = 0, -1
_TIMES = f"""SELECT {_NEXT_JOB},
    (SELECT run_at FROM asyncjobs_jobs WHERE state = {DELAYED} ORDER BY run_at LIMIT 1)
UNION ALL SELECT {_NEXT_GROUP},
    (SELECT wake_at FROM asyncjobs_groups WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1)"""

# Steps from one task with queued jobs to the next, so that idle tasks cost nothing.
_SURVEY = f"""
WITH RECURSIVE backlogged (task) AS (
    SELECT {_NEXT_TASK.format("")}
    UNION ALL
    SELECT {_NEXT_TASK.format("AND task > backlogged.task")} FROM backlogged WHERE task IS NOT NULL
)
{_TIMES} UNION ALL
SELECT task, (SELECT disabled FROM asyncjobs_tasks WHERE id = task)
FROM backlogged WHERE task IS NOT NULL
"""
_SURVEY_OF_SOME = f"""{_TIMES} UNION ALL SELECT id, disabled FROM asyncjobs_tasks AS known
WHERE id IN :tasks AND {_NEXT_TASK.format("AND task = known.id")} IS NOT NULL"""

_NEXT_PRIORITY = """(
    SELECT priority FROM asyncjobs_jobs WHERE {{waiting}} AND task = {}
    ORDER BY priority DESC LIMIT 1
)"""

# Steps from each priority of a task to the next, among the jobs that are `waiting`.
_HEADS = f"""
WITH RECURSIVE level (task, priority) AS (
    SELECT id, {_NEXT_PRIORITY.format("asyncjobs_tasks.id")} FROM asyncjobs_tasks WHERE {{tasks}}
    UNION ALL
    SELECT task, {_NEXT_PRIORITY.format("level.task AND priority < level.priority")}
    FROM level WHERE priority IS NOT NULL
)
SELECT task, priority, (
    SELECT run_at FROM asyncjobs_jobs
    WHERE {{waiting}} AND task = level.task AND priority = level.priority
    ORDER BY run_at LIMIT 1
) FROM level WHERE priority IS NOT NULL
"""
_QUEUED_HEADS = _HEADS.format(waiting=f"state = {QUEUED}", tasks="id IN :tasks")
# The limit bounds the transaction. What it cuts off are each task's lowest priorities.
_DELAYED_HEADS = _HEADS.format(waiting=DELAYED_BY_PRIORITY, tasks="true") + f"LIMIT {CHUNK}"
# How many priorities one commit serves, at a query each.
_PRIORITIES_PER_COMMIT = 100

# A parent is passed over while its children are being cancelled.
_DUE = f"""{{}} AND run_at <= :now AND NOT {CANCELS_CHILDREN}
ORDER BY run_at LIMIT :limit FOR UPDATE SKIP LOCKED"""
_OLDEST_DUE = f"SELECT id, awaits FROM asyncjobs_jobs WHERE {_DUE.format(f'state = {DELAYED}')}"


class Survey(NamedTuple):
    """The enabled tasks that have queued jobs, and when a job or a group is next due."""

    tasks: list[int]
    next_due: int | None


class Head(NamedTuple):
    """Since when the oldest waiting job of one task and priority has been ready."""

    task: int
    priority: int
    ready_since: int


class _Due(NamedTuple):
    """A delayed job whose time has come."""

    id: int
    task: int
    awaits: int


def survey(tx: Transaction, among: list[int] | None = None) -> Operation[Survey]:
    """Queue what is due, and say what waits, of all tasks or `among` some."""
    query = Query(_SURVEY) if among is None else Query(_SURVEY_OF_SOME, tasks=among)
    found = dict((yield query))
    due = [at is not None and at <= tx.now for at in (found[_NEXT_JOB], found[_NEXT_GROUP])]
    moved = (yield from _queue_due_jobs(tx)) if due[0] else 0
    moved += (yield from groups.wake(tx)) if due[1] else 0
    if any(due):
        found = dict((yield query))
    times = [at for at in (found.pop(_NEXT_JOB), found.pop(_NEXT_GROUP)) if at is not None]
    next_due = min(times, default=None)
    if any(due) and not moved and next_due is not None:
        # What is due waits for its children or for another transaction: do not spin on it.
        next_due = max(next_due, tx.now + SECOND // 20)
    return Survey([task for task, disabled in found.items() if not disabled], next_due)


def heads(tx: Transaction, tasks: Collection[int]) -> Operation[list[Head]]:
    """The oldest queued job of each priority of these tasks."""
    return list(map(Head._make, (yield Query(_QUEUED_HEADS, tasks=list(tasks)))))


def _queue_due_jobs(tx: Transaction) -> Operation[int]:
    """Queue a chunk of the jobs that are due. Returns how many."""
    awaits = dict((yield Query(_OLDEST_DUE, now=tx.now, limit=CHUNK + 1)))
    ids = yield from first_chunk(list(awaits))
    if len(ids) < len(awaits):
        awaits = (yield from _most_urgent(tx)) | awaits
        ids = yield from first_chunk(list(awaits))
    released = yield from children.time_is_up(
        tx, [job for job in ids if awaits[job] == ITS_CHILDREN]
    )
    # A job that was held back after crashes gets its place in the queue back.
    queued: int = yield Change(
        f"""UPDATE asyncjobs_jobs SET state = {QUEUED},
            awaits = CASE WHEN awaits = {ITS_CHILDREN_OR_TIME} THEN {NOTHING} ELSE awaits END,
            run_at = CASE WHEN awaits = {ITS_RESTART} THEN enqueued_at ELSE run_at END
        WHERE id IN :ids AND +state = {DELAYED}""",
        ids=[job for job in ids if awaits[job] != ITS_CHILDREN],
    )
    return released + queued


def _most_urgent(tx: Transaction) -> Operation[dict[int, int]]:
    """The due jobs to queue first when they do not all fit, each with what it awaits.

    Half a chunk goes to the highest priorities. The tasks share the other half, since the jobs of
    one may be of no use to a runner, or be held up by its limits.
    """
    delayed = map(Head._make, (yield Query(_DELAYED_HEADS)))
    due = [head for head in delayed if head.ready_since <= tx.now]
    due.sort(key=lambda head: (-head.priority, head.ready_since))
    room = CHUNK // 2
    urgent: list[_Due] = []
    for task, priority, _ in due[:_PRIORITIES_PER_COMMIT]:
        if len(urgent) < room:
            urgent += yield from _due_of(tx, {task: priority}, room - len(urgent))
    highest = {head.task: head.priority for head in reversed(due)}
    shares = (yield from _due_of(tx, highest, max(1, room // len(highest)))) if due else []
    # Large jobs make a short chunk, which should still serve every task.
    firsts = {job.task: job for job in reversed(shares)}
    return {job.id: job.awaits for job in (*reversed(firsts.values()), *urgent, *shares)}


def _due_of(tx: Transaction, priorities: Mapping[int, int], most: int) -> Operation[list[_Due]]:
    """Lock so many due jobs of each task at its priority here. The most urgent come first."""
    search = _DUE.format(f"{DELAYED_BY_PRIORITY} AND task = line.task AND priority = line.priority")
    found = yield Query(
        f"SELECT found.id, found.task, found.awaits {tx.for_each_line(search)} "
        "ORDER BY found.priority DESC, found.run_at, found.id",
        lines=Rows(task=list(priorities), priority=list(priorities.values())),
        now=tx.now,
        limit=most,
    )
    return list(map(_Due._make, found))
