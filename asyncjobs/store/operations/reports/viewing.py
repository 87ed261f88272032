"""Small reads for showing jobs to an operator."""

import json
from typing import NamedTuple

from ....core.model import DELAYED, LARGEST_ID, QUEUED, STATES
from ....core.schedule import ScheduleRow
from ....core.steps import Kind, Status, StepRow
from ...sql import Operation, Query, Transaction
from .. import schedules

_MOST_SIGNAL_NAMES = 20


class Moment(NamedTuple):
    """A point in a queue's life: the store's time, and the newest job that it had then."""

    time: int
    last_id: int


def moment(tx: Transaction) -> Operation[Moment]:
    [[last_id]] = yield Query("SELECT max(id) FROM asyncjobs_jobs")
    return Moment(tx.now, last_id or 0)


def has_moved_on(tx: Transaction, job: int, since: int) -> Operation[bool]:
    """Whether a job was sent a signal after that time, or a wait of it for one has ended."""
    found = yield Query(
        f"""SELECT job FROM asyncjobs_signals WHERE job = :job AND sent_at > :since
        UNION ALL SELECT job FROM asyncjobs_steps
        WHERE job = :job AND kind = '{Kind.WAIT_FOR}' AND finished_at > :since LIMIT 1""",
        job=job,
        since=since,
    )
    return bool(found)


def children_by_state(
    tx: Transaction, parent: int, first: int = 0, last: int = LARGEST_ID
) -> Operation[dict[str, int]]:
    """How many of a job's children are in each state, or of those in a range of ids."""
    found = yield Query(
        f"""SELECT CASE WHEN state = {DELAYED} AND run_at <= :now THEN {QUEUED} ELSE state END,
        count(*) FROM asyncjobs_jobs WHERE parent = :parent AND +id BETWEEN :first AND :last
        GROUP BY 1""",
        parent=parent,
        first=first,
        last=last,
        now=tx.now,
    )
    counts = dict.fromkeys(STATES, 0)
    for state, number in found:
        counts[STATES[state]] += number
    return counts


class StepPage(NamedTuple):
    """Some of a job's steps, with the children of each `run_all` by its stored name."""

    steps: list[StepRow]
    children: dict[str, dict[str, int]]
    offset: int
    total: int


def step_page(
    tx: Transaction, job: int, offset: int | None, limit: int, longest: int
) -> Operation[StepPage]:
    """Steps in the order of beginning, by default the latest. Results are cut at `longest`."""
    [[total]] = yield Query("SELECT count(*) FROM asyncjobs_steps WHERE job = :job", job=job)
    if offset is None or offset >= total:
        offset = max(total - limit, 0)
    result = (
        f"CASE WHEN status = '{Status.FAILED}' THEN result ELSE substr(result, 1, {longest}) END"
    )
    columns = ", ".join(result if name == "result" else name for name in StepRow._fields)
    found = yield Query(
        f"""SELECT {columns} FROM asyncjobs_steps WHERE job = :job AND name IN (
            SELECT name FROM asyncjobs_steps WHERE job = :job
            ORDER BY started_at, name LIMIT :limit OFFSET :offset
        )""",
        job=job,
        limit=limit,
        offset=offset,
    )
    steps = sorted(map(StepRow._make, found), key=lambda step: (step.started_at, step.name))
    children = {}
    for step in steps:
        if step.kind == Kind.RUN_ALL and step.first_child and step.last_child:
            children[step.name] = yield from children_by_state(
                tx, job, step.first_child, step.last_child
            )
    return StepPage(steps, children, offset, total)


def unreceived_signals(tx: Transaction, job: int) -> Operation[dict[str, int]]:
    """The first few names of the signals that a job has yet to receive, and how many have each."""
    found = yield Query(
        "SELECT name, count(*) FROM asyncjobs_signals WHERE job = :job "
        "GROUP BY name ORDER BY min(number) LIMIT :limit",
        job=job,
        limit=_MOST_SIGNAL_NAMES,
    )
    return {json.loads(name): count for name, count in found}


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
