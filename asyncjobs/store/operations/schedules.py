"""The schedules that are made at run time. `ticks.py` enqueues their jobs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.schedule import Schedule, ScheduleRow, restarted
from .. import inserts
from ..sql import CHUNK, Change, Operation, Query, Rows, Transaction

_COLUMNS = ", ".join(ScheduleRow._fields)
_ADD = inserts.insert_if_new("asyncjobs_schedules", ScheduleRow._fields)
_SAVE = inserts.upsert("asyncjobs_schedules", ScheduleRow._fields)
_FOUND = ", ".join(f"found.{name}" for name in ScheduleRow._fields)
_LOCK_BY_KEY = "task = line.task AND schedule_key = line.schedule_key LIMIT 1 FOR UPDATE"

# In a query of asyncjobs_tasks, the earliest tick of a task's schedules that do not wait.
NEXT_TICK = """(SELECT next_tick FROM asyncjobs_schedules
WHERE task = asyncjobs_tasks.id AND waits = 0 ORDER BY next_tick LIMIT 1)"""


class Summary(NamedTuple):
    """How many schedules a task has, and when the next of those that do not wait is due."""

    total: int = 0
    next_tick: int | None = None


class Wanted(NamedTuple):
    """A schedule to store. `tasks` are the ids of one task, as in `Registered`."""

    tasks: Sequence[int]
    key: str
    schedule: Schedule
    arguments: str

    @property
    def name(self) -> tuple[int, str]:
        return self.tasks[0], self.key

    def as_new(self, now: int) -> ScheduleRow:
        tasks, key, schedule, arguments = self
        return ScheduleRow(
            tasks[0], key, *schedule.timing, now, schedule.next_tick(now), arguments=arguments
        )

    def in_place_of(self, old: ScheduleRow, now: int) -> ScheduleRow:
        if old.timing == self.schedule.timing:
            return old._replace(arguments=self.arguments)
        last_tick = restarted(old.last_tick, old.next_tick, now)
        return self.as_new(last_tick)._replace(scheduled_job=old.scheduled_job)


def select(where: str, /, **parameters: Any) -> Operation[list[ScheduleRow]]:
    """The schedules that the SQL after `WHERE` finds."""
    sql = f"SELECT {_COLUMNS} FROM asyncjobs_schedules WHERE {where}"
    return list(map(ScheduleRow._make, (yield Query(sql, **parameters))))


def save(rows: Sequence[ScheduleRow]) -> Operation[None]:
    """Write schedules that this transaction has locked."""
    if rows:
        yield Change(_SAVE, fresh=Rows.of(rows))


def put(tx: Transaction, wanted: Sequence[Wanted]) -> Operation[list[ScheduleRow]]:
    """Store schedules. One that replaces another goes on from its ticks and its last job."""
    # With this lock, a write that meets an app's transaction is postponed and holds up no other.
    yield from tx.lock_queue()
    for (_, *superseded), key, _, _ in wanted:
        if superseded:
            yield from remove(tx, superseded, key)
    firsts = {each.name: each.as_new(tx.now) for each in reversed(wanted)}
    stored: dict[tuple[int, str | None], ScheduleRow] = {}
    # Another transaction may delete a row that was in the way before this one has locked it.
    while missing := [row for name, row in firsts.items() if name not in stored]:
        fresh = Rows.of(missing)
        if (yield Change(_ADD, fresh=fresh)) < len(missing):
            keys = Rows(**{name: fresh.columns[name] for name in ("task", "schedule_key")})
            sql = f"SELECT {_FOUND} {tx.for_each_line(_LOCK_BY_KEY, 'asyncjobs_schedules')}"
            missing = list(map(ScheduleRow._make, (yield Query(sql, lines=keys))))
        stored |= {(row.task, row.schedule_key): row for row in missing}
    latest, answers = dict(stored), []
    for each in wanted:
        latest[each.name] = each.in_place_of(latest[each.name], tx.now)
        answers.append(latest[each.name])
    yield from save([row for name, row in latest.items() if row != stored[name]])
    return answers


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
    return select("task = :task AND schedule_key = :key", task=task, key=key)


def page(tx: Transaction, task: int, after: str) -> Operation[list[ScheduleRow]]:
    """The next of a task's schedules in the order of their stored keys."""
    return select(
        f"task = :task AND schedule_key > :after ORDER BY schedule_key LIMIT {CHUNK}",
        task=task,
        after=after,
    )


def tasks_with_any(tx: Transaction) -> Operation[list[int]]:
    found = yield Query(
        """SELECT id FROM asyncjobs_tasks WHERE (
            SELECT task FROM asyncjobs_schedules WHERE task = asyncjobs_tasks.id LIMIT 1
        ) IS NOT NULL ORDER BY id"""
    )
    return [task for (task,) in found]


def summaries(tx: Transaction) -> Operation[dict[int, Summary]]:
    """For each task that has schedules."""
    found = yield Query(
        f"""SELECT id, total, {NEXT_TICK} FROM asyncjobs_tasks JOIN (
            SELECT task, count(*) AS total FROM asyncjobs_schedules GROUP BY task
        ) AS totals ON totals.task = id"""
    )
    return {task: Summary(*summary) for task, *summary in found}
