"""Deleting what is stored about a task that was removed from the code."""

from ....core.task_row import FORGOTTEN
from ...schema.tables import TABLES
from ...sql import CHUNK, Change, Operation, Transaction
from .. import tasks

_ABOUT_TASKS = [
    name for name, table in TABLES.items() if "task" in table.columns and name != "asyncjobs_jobs"
]


def stop_making_jobs(tx: Transaction, task: int) -> Operation[None]:
    """Take away its schedule, and its role as a failure handler."""
    yield from tx.lock_queue()
    yield Change(
        """UPDATE asyncjobs_tasks SET schedule = NULL, last_tick = NULL, next_tick = NULL,
        scheduled_job = NULL, on_failure = NULL WHERE id = :task""",
        task=task,
    )


def delete_some_schedules(tx: Transaction, task: int) -> Operation[int]:
    deleted: int = yield Change(
        f"""DELETE FROM asyncjobs_schedules WHERE task = :task AND schedule_key IN (
            SELECT schedule_key FROM asyncjobs_schedules WHERE task = :task
            ORDER BY schedule_key LIMIT {CHUNK}
        )""",
        task=task,
    )
    return deleted


def finish(tx: Transaction, task: int) -> Operation[bool]:
    """Delete the rest and hide the task, unless it has a job. Returns whether it did."""
    yield from tx.lock_queue()
    if (yield from tasks.has_jobs(task)):
        return False
    for table in _ABOUT_TASKS:
        yield Change(f"DELETE FROM {table} WHERE task = :task", task=task)
    yield Change(
        "UPDATE asyncjobs_tasks SET options = :forgotten, aliases = NULL, disabled = 0 "
        "WHERE id = :task",
        forgotten=FORGOTTEN,
        task=task,
    )
    return True
