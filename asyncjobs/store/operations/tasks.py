"""The tasks table: registration, disabling, and the ticks of schedules."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...core.model import DEFAULT_TIMEOUT, DONE, SECOND, NewJob
from ...core.reenable import Actions
from ...core.schedule import Schedule
from ...core.task_row import TaskRow
from ..sql import Change, Operation, Query, Rows, Transaction
from . import enqueueing, limits

_COLUMNS = ", ".join(TaskRow._fields)
_CHANGEABLE = [name for name in TaskRow._fields if name not in ("id", "handle")]
_SAVE = f"""
INSERT INTO asyncjobs_tasks ({_COLUMNS}) SELECT {_COLUMNS} FROM :tasks AS task WHERE true
ON CONFLICT (id) DO UPDATE
SET {", ".join(f"{name} = excluded.{name}" for name in _CHANGEABLE)}
"""

# What a task's options are stored as when it is given none.
_NO_OPTIONS = TaskRow(0, "", timeout=DEFAULT_TIMEOUT * SECOND)
_OPTIONS = ("timeout", "concurrency", "rate_count", "rate_window", "manual", "schedule")


class Registration(NamedTuple):
    """A task as this process defines it. The id in its row is not known yet."""

    row: TaskRow
    schedule: Schedule | None
    # Whether this process runs its jobs. If not, it may have only a stub of another's task.
    is_run_here: bool


def load(tx: Transaction) -> Operation[dict[int, TaskRow]]:
    found = yield Query(f"SELECT {_COLUMNS} FROM asyncjobs_tasks ORDER BY id")
    return {task.id: task for task in map(TaskRow._make, found)}


def save(tasks: Sequence[TaskRow]) -> Operation[None]:
    """Write tasks that this transaction loaded under the queue's lock."""
    if tasks:
        columns = zip(TaskRow._fields, zip(*tasks, strict=True), strict=True)
        yield Change(_SAVE, tasks=Rows(**dict(columns)))


def as_registered(
    stored: Mapping[int, TaskRow],
    defined: Sequence[Registration],
    actions: Actions | None,
    now: int,
) -> dict[int, TaskRow]:
    """Every task as it is once `defined` are registered under the configured re-enable list."""
    tasks = dict(stored)
    by_handle = {task.handle: task for task in stored.values()}
    next_id = max(stored, default=0) + 1
    ours = []
    for row, schedule, is_run_here in defined:
        old = by_handle.get(row.handle)
        if old is None:
            old, next_id = _NO_OPTIONS._replace(id=next_id, handle=row.handle), next_id + 1
        # Only a process that runs the task may take an option away by not giving it.
        options = {
            name: getattr(row, name)
            for name in _OPTIONS
            if is_run_here or getattr(row, name) != getattr(_NO_OPTIONS, name)
        }
        if options.get("schedule", old.schedule) != old.schedule:
            # A due tick stays due, since this may be only a command from another release.
            is_due = old.next_tick is not None and old.next_tick <= now
            last_tick = (old.last_tick or now) if is_due else now
            next_tick = schedule.next_tick(last_tick) if schedule else None
            old = old._replace(last_tick=last_tick, next_tick=next_tick)
        tasks[old.id] = old._replace(**options)
        ours.append(old.id)
    if actions is not None:
        verdicts = actions.select({task.id: task.handle for task in tasks.values()}).verdicts
        for task in ours:
            tasks[task] = tasks[task]._replace(
                verdict=verdicts[task].value, logging=actions.logging.value
            )
    return tasks


def register(
    tx: Transaction, defined: Sequence[Registration], actions: Actions | None
) -> Operation[dict[int, TaskRow]]:
    """Store this process's definitions. Returns every task, by id."""
    yield from tx.lock_queue()
    stored = yield from load(tx)
    tasks = as_registered(stored, defined, actions, tx.now)
    yield from save([task for task in tasks.values() if task != stored.get(task.id)])
    yield from limits.remember_rates()
    return tasks


def set_disabled(tx: Transaction, tasks: Sequence[int], disabled: bool) -> Operation[int]:
    """Returns how many tasks this changed."""
    yield from tx.lock_queue()
    changed: int = yield Change(
        "UPDATE asyncjobs_tasks SET disabled = :disabled "
        "WHERE id IN :ids AND disabled <> :disabled",
        ids=list(tasks),
        disabled=int(disabled),
    )
    return changed


def fire_schedules(
    tx: Transaction, schedules: Mapping[int, tuple[Schedule, NewJob]]
) -> Operation[int | None]:
    """Enqueue one job for each schedule that is due. Returns how long until the next tick.

    A tick stays due while its task is disabled, its previous job is live or its key is held.
    """
    yield from tx.lock_queue()
    stored = yield from load(tx)
    live = yield Query(
        f"SELECT id FROM asyncjobs_jobs WHERE id IN :ids AND +state < {DONE}",
        ids=[stored[task].scheduled_job or 0 for task in schedules],
    )
    unfinished = {job_id for (job_id,) in live}
    changed, waits = [], []
    for task_id, (schedule, call) in schedules.items():
        task = stored[task_id]
        last_tick = task.last_tick or tx.now
        if schedule.next_tick(last_tick) <= tx.now:
            if task.disabled or task.scheduled_job in unfinished:
                continue
            jobs, _, _ = yield from tx.around_locks([call], partial(enqueueing.enqueue, tx))
            if not jobs:
                continue
            task = task._replace(scheduled_job=jobs[0].id)
            last_tick = schedule.caught_up(last_tick, tx.now)
        elif last_tick > tx.now:
            last_tick = schedule.caught_up(last_tick, tx.now)
        next_tick = schedule.next_tick(last_tick)
        if last_tick != task.last_tick:
            changed.append(task._replace(last_tick=last_tick, next_tick=next_tick))
        waits.append(next_tick - tx.now)
    yield from save(changed)
    return min(waits, default=None)
