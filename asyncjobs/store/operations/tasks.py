"""The tasks table: registration and disabling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...core.model import DEFAULT_TIMEOUT, SECOND
from ...core.reenable import Actions
from ...core.schedule import Schedule, restarted
from ...core.task_row import TaskRow
from ..sql import Change, Operation, Query, Rows, Transaction
from . import limits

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
            last_tick = restarted(old.last_tick, old.next_tick, now)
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
