"""Storing a handler's job in the commit that fails another, in whichever process that happens."""

import json
from collections.abc import Sequence

from ...core import transitions
from ...core.model import JobRow, NewJob
from ...core.task_row import FailureHandler
from ..sql import Operation, Query, Transaction
from . import rows


def enqueue_handlers(tx: Transaction, failed: Sequence[JobRow]) -> Operation[None]:
    if not failed:
        return
    tasks = yield Query(
        "SELECT id, handle, aliases, on_failure FROM asyncjobs_tasks "
        "WHERE on_failure IS NOT NULL OR aliases IS NOT NULL OR +id IN :ids ORDER BY id",
        ids=list({job.task for job in failed}),
    )
    names = {task: {handle, *json.loads(aliases or "[]")} for task, handle, aliases, _ in tasks}
    # A former name may be stored as a task of its own, whose jobs the renamed one runs.
    renamed = {name: task for task, handle, *_ in tasks for name in names[task] - {handle}}
    owner = {task: renamed.get(handle, task) for task, handle, *_ in tasks}
    handlers = {task: FailureHandler(*json.loads(text)) for task, *_, text in tasks if text}
    calls = [
        NewJob(task, f'{{"job":{job.id}}}', handler.priority, handler.max_attempts, job.metadata)
        for job in failed
        if job.task not in handlers and owner[job.task] not in handlers
        for task, handler in handlers.items()
        if not handler.tasks or not names[owner[job.task]].isdisjoint(handler.tasks)
    ]
    yield from rows.insert([transitions.created(call, tx.now) for call in calls])
