"""Small reads that only the dashboard's routes need."""

from typing import NamedTuple

from ...core.model import DELAYED, QUEUED, STATES
from ...core.schedule import ScheduleRow
from ..sql import Operation, Query, Transaction
from . import schedules


class Moment(NamedTuple):
    """A point in a queue's life: the store's time, and the newest job that it had then."""

    time: int
    last_id: int


def moment(tx: Transaction) -> Operation[Moment]:
    [[last_id]] = yield Query("SELECT max(id) FROM asyncjobs_jobs")
    return Moment(tx.now, last_id or 0)


def children_by_state(tx: Transaction, parent: int) -> Operation[dict[str, int]]:
    found = yield Query(
        f"""SELECT CASE WHEN state = {DELAYED} AND run_at <= :now THEN {QUEUED} ELSE state END,
        count(*) FROM asyncjobs_jobs WHERE parent = :parent GROUP BY 1""",
        parent=parent,
        now=tx.now,
    )
    counts = dict.fromkeys(STATES, 0)
    for state, number in found:
        counts[STATES[state]] += number
    return counts


def schedule_page(
    tx: Transaction, task: int | None, start: tuple[int, str] | None, limit: int, backwards: bool
) -> Operation[list[ScheduleRow]]:
    """Schedules in the order of their tasks and stored keys, going on from `start`."""
    beyond, direction = ("<", "DESC") if backwards else (">", "ASC")
    start_task, start_key = start or (0, "")
    if task is None:
        where = f"(task, schedule_key) {beyond} (:start_task, :start_key)"
    else:
        where = f"task = :task AND schedule_key {beyond} :start_key"
    return schedules.select(
        f"{where} ORDER BY task {direction}, schedule_key {direction} LIMIT :limit",
        task=task,
        start_task=start_task,
        start_key=start_key,
        limit=limit,
    )
