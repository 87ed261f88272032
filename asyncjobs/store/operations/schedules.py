"""The schedules that are made at run time. `ticks.py` enqueues their jobs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.schedule import Schedule, ScheduleRow, restarted
from .. import inserts
from ..sql import CHUNK, Change, Operation, Query, Rows, Transaction

_COLUMNS = ", ".join(ScheduleRow._fields)
_ADD = inserts.insert_if_new("asyncjobs_schedules", ScheduleRow._fields)
_SAVE = inserts.upsert("asyncjobs_schedules", ScheduleRow._fields)
_BY_KEY = "task = :task AND schedule_key = :key"

# In a query of asyncjobs_tasks, the earliest tick of a task's schedules that do not wait.
NEXT_TICK = """(SELECT next_tick FROM asyncjobs_schedules
WHERE task = asyncjobs_tasks.id AND waits = 0 ORDER BY next_tick LIMIT 1)"""


class Summary(NamedTuple):
    """How many schedules a task has, and when the next of those that do not wait is due."""

    total: int = 0
    next_tick: int | None = None


def select(where: str, /, **parameters: Any) -> Operation[list[ScheduleRow]]:
    """The schedules that the SQL after `WHERE` finds."""
    sql = f"SELECT {_COLUMNS} FROM asyncjobs_schedules WHERE {where}"
    return list(map(ScheduleRow._make, (yield Query(sql, **parameters))))


def save(rows: Sequence[ScheduleRow]) -> Operation[None]:
    """Write schedules that this transaction has locked."""
    if rows:
        yield Change(_SAVE, fresh=Rows.of(rows))


def put(
    tx: Transaction, tasks: Sequence[int], key: str, schedule: Schedule, arguments: str
) -> Operation[ScheduleRow]:
    """Store a schedule. One that replaces another goes on from its ticks and its last job.

    `tasks` are the ids of one task, as in `Registered`.
    """
    task, *superseded = tasks
    if superseded:
        yield from remove(tx, superseded, key)
    # With this lock, a write that meets an app's transaction is postponed and holds up no other.
    yield from tx.lock_queue()
    new = ScheduleRow(
        task, key, *schedule.timing, tx.now, schedule.next_tick(tx.now), arguments=arguments
    )
    # Another transaction may delete the row that was in the way before this one has locked it.
    while not (yield Change(_ADD, fresh=Rows.of([new]))):
        for old in (yield from select(f"{_BY_KEY} FOR UPDATE", task=task, key=key)):
            if old.timing == new.timing:
                new = old._replace(arguments=arguments)
            else:
                last_tick = restarted(old.last_tick, old.next_tick, tx.now)
                new = new._replace(
                    last_tick=last_tick,
                    next_tick=schedule.next_tick(last_tick),
                    scheduled_job=old.scheduled_job,
                )
            yield from save([] if new == old else [new])
            return new
    return new


def remove(tx: Transaction, tasks: Sequence[int], key: str) -> Operation[int]:
    """Returns how many schedules this deleted."""
    yield from tx.lock_queue()
    deleted: int = yield Change(
        "DELETE FROM asyncjobs_schedules WHERE task IN :tasks AND schedule_key = :key",
        tasks=list(tasks),
        key=key,
    )
    return deleted


def move(source: int, target: int) -> Operation[None]:
    """Give one task the schedules of another. Where both have a key, it keeps its own."""
    yield Change(
        """DELETE FROM asyncjobs_schedules AS moved WHERE task = :source AND EXISTS (
            SELECT 1 FROM asyncjobs_schedules
            WHERE task = :target AND schedule_key = moved.schedule_key
        )""",
        source=source,
        target=target,
    )
    sql = "UPDATE asyncjobs_schedules SET task = :target WHERE task = :source"
    yield Change(sql, source=source, target=target)


def find(tx: Transaction, task: int, key: str) -> Operation[list[ScheduleRow]]:
    return select(_BY_KEY, task=task, key=key)


def page(tx: Transaction, task: int, after: str) -> Operation[list[ScheduleRow]]:
    """The next of a task's schedules in the order of their stored keys."""
    return select(
        f"task = :task AND schedule_key > :after ORDER BY schedule_key LIMIT {CHUNK}",
        task=task,
        after=after,
    )


def summaries(tx: Transaction) -> Operation[dict[int, Summary]]:
    """For each task that has schedules."""
    found = yield Query(
        f"""SELECT id, total, {NEXT_TICK} FROM asyncjobs_tasks JOIN (
            SELECT task, count(*) AS total FROM asyncjobs_schedules GROUP BY task
        ) AS totals ON totals.task = id"""
    )
    return {task: Summary(*summary) for task, *summary in found}
