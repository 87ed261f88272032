"""The tasks table: registration and disabling."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

from ...core.model import DEFAULT_TIMEOUT, QUEUED, RUNNING, SECOND
from ...core.reenable import Actions
from ...core.schedule import Schedule, restarted
from ...core.task_row import FORGOTTEN, TaskRow, stored_names
from .. import inserts
from ..schema.tables import BEHIND_GROUP, BEHIND_KEY, DELAYED_BY_PRIORITY
from ..sql import Change, Operation, Query, Rows, Transaction
from . import schedules
from .claims import limits

_COLUMNS = ", ".join(TaskRow._fields)
_SAVE = inserts.upsert("asyncjobs_tasks", TaskRow._fields)
# Each condition is that of an index that begins with the task.
_LIVE = (f"state = {QUEUED}", DELAYED_BY_PRIORITY, f"state = {RUNNING}", BEHIND_KEY, BEHIND_GROUP)
_HAS_JOBS = " OR ".join(
    [
        *(
            f"(SELECT 1 FROM asyncjobs_jobs WHERE task = known.id AND {which} LIMIT 1) IS NOT NULL"
            for which in _LIVE
        ),
        "(SELECT sum(stored) FROM asyncjobs_tallies WHERE task = known.id) > 0",
    ]
)

# What a task's options are stored as when it is given none.
_NO_OPTIONS = TaskRow(0, "", timeout=DEFAULT_TIMEOUT * SECOND)
_OPTIONS = (
    "timeout",
    "concurrency",
    "rate_count",
    "rate_window",
    "manual",
    "schedule",
    "aliases",
    "on_failure",
)


class Registration(NamedTuple):
    """A task as this process defines it. The id in its row is not known yet."""

    row: TaskRow
    schedule: Schedule | None
    # Whether this process runs its jobs. If not, it may have only a stub of another's task.
    is_run_here: bool


class Registered(NamedTuple):
    """Every task by id, and the ids of each of this process's definitions by its handle.

    The first id is the task's. There are more if its former names are stored as tasks of their
    own, as when `aliases` came a deploy later than the new name.
    """

    tasks: dict[int, TaskRow]
    ids: dict[str, list[int]]


def load(tx: Transaction, *, with_forgotten: bool = False) -> Operation[dict[int, TaskRow]]:
    """Every task. One that was forgotten counts only while it has a job again."""
    shown = "true" if with_forgotten else f"coalesce(options, '') <> '{FORGOTTEN}' OR {_HAS_JOBS}"
    found = yield Query(
        f"SELECT {_COLUMNS} FROM asyncjobs_tasks AS known WHERE {shown} ORDER BY id"
    )
    return {
        task.id: task._replace(options=None) if task.options == FORGOTTEN else task
        for task in map(TaskRow._make, found)
    }


def has_jobs(task: int) -> Operation[bool]:
    sql = f"SELECT id FROM asyncjobs_tasks AS known WHERE id = :task AND ({_HAS_JOBS})"
    return bool((yield Query(sql, task=task)))


def save(tasks: Sequence[TaskRow]) -> Operation[None]:
    """Write tasks that this transaction loaded under the queue's lock."""
    if tasks:
        yield Change(_SAVE, fresh=Rows.of(tasks))


def as_registered(
    stored: Mapping[int, TaskRow],
    defined: Sequence[Registration],
    actions: Actions | None,
    now: int,
) -> Registered:
    """Every task as it is once `defined` are registered under the configured re-enable list."""
    tasks, ours = dict(stored), _find_ids(stored, [each.row for each in defined])
    for registration in defined:
        handle = registration.row.handle
        task, *superseded = ours[handle]
        old = stored.get(task) or _NO_OPTIONS._replace(id=task, handle=handle)
        tasks[task] = _updated(old, registration, now)
        for other in superseded:
            row = registration.row._replace(
                handle=stored[other].handle, schedule=None, aliases=None, on_failure=None
            )
            tasks[other] = _updated(stored[other], Registration(row, None, True), now)
    if actions is not None:
        verdicts = actions.select({task.id: task.handle for task in tasks.values()}).verdicts
        for ids in ours.values():
            for task in ids:
                tasks[task] = tasks[task]._replace(
                    verdict=verdicts[ids[0]].value, logging=actions.logging.value
                )
    return Registered(tasks, ours)


def register(
    tx: Transaction, defined: Sequence[Registration], actions: Actions | None
) -> Operation[Registered]:
    """Store this process's definitions."""
    yield from tx.lock_queue()
    stored = yield from load(tx, with_forgotten=True)
    registered = as_registered(stored, defined, actions, tx.now)
    yield from save([task for task in registered.tasks.values() if task != stored.get(task.id)])
    yield from limits.remember_rates()
    for task, *superseded in registered.ids.values():
        for other in superseded:
            yield from schedules.move(other, task)
    return registered._replace(tasks=(yield from load(tx)))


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


def _find_ids(stored: Mapping[int, TaskRow], defined: Sequence[TaskRow]) -> dict[str, list[int]]:
    by_handle = {task.handle: task.id for task in stored.values()}
    found = {
        row.handle: [
            by_handle[name] for name in (row.handle, *sorted(row.alias_names)) if name in by_handle
        ]
        for row in defined
    }
    taken = {task for ids in found.values() for task in ids}
    # A release from before a rename finds its task under the new name.
    by_alias = {name: task.id for task in stored.values() for name in task.alias_names}
    unused = count(max(stored, default=0) + 1)
    for handle, ids in found.items():
        if not ids:
            task = by_alias.get(handle)
            ids.append(next(unused) if task is None or task in taken else task)
            taken.update(ids)
    return found


def _updated(old: TaskRow, registration: Registration, now: int) -> TaskRow:
    row, schedule, is_run_here = registration
    # Only a process that runs the task may take an option away by not giving it.
    given = {
        name: getattr(row, name)
        for name in _OPTIONS
        if is_run_here or getattr(row, name) != getattr(_NO_OPTIONS, name)
    }
    new = old._replace(
        **given,
        options=row.options if is_run_here else _merged_options(old.options, row.options),
        # Stored jobs may hold these whatever the code says now, so no name is ever dropped.
        secrets=stored_names(old.secret_names | row.secret_names),
    )
    if old.handle != row.handle and (is_run_here or old.handle in row.alias_names):
        aliases = (old.alias_names | row.alias_names | {old.handle}) - {row.handle}
        new = new._replace(handle=row.handle, aliases=stored_names(aliases))
    if new.schedule != old.schedule:
        # A due tick stays due, since this may be only a command from another release.
        last_tick = restarted(old.last_tick, old.next_tick, now)
        next_tick = schedule.next_tick(last_tick) if schedule else None
        new = new._replace(last_tick=last_tick, next_tick=next_tick)
    return new


def _merged_options(stored: str | None, given: str | None) -> str | None:
    """A stub adds the options that it gives, but its parameters may be only some of the task's."""
    if stored is None or given is None:
        return stored or given
    old = json.loads(stored)
    new = old | json.loads(given) | {"parameters": old["parameters"]}
    return stored if new == old else json.dumps(new)
