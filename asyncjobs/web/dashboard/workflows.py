"""A workflow's steps, and sending it a signal."""

import json

from ...api.queue import JobQueue
from ...core.errors import InvalidValue
from ...core.model import optional_datetime, to_datetime
from ...core.steps import Kind, Status, StepRow
from ...store.operations.reports import viewing
from ...workflow import step_errors
from ..messages import Reply
from . import as_of, jobs, paging, texts
from .parameters import Parameters
from .replies import json_reply

STEPS_PARAMETERS = ("offset", "limit")
SIGNAL_PARAMETERS = ("name", "value", "as_of")
_LONGEST_RESULT = 2_000


async def steps(queue: JobQueue, given: Parameters, job_id: str) -> Reply:
    job = await jobs.existing(queue, job_id, brief=True)
    store = (await queue.engine.opened()).store
    limit = paging.limit_of(given, usual=paging.LARGEST_PAGE)
    page = await store.read(
        viewing.step_page, job.id, given.number("offset"), limit, _LONGEST_RESULT + 1
    )
    shown = [
        _step(step) | {"children_by_state": page.children.get(step.name)} for step in page.steps
    ]
    return json_reply({"steps": shown, "total": page.total, "offset": page.offset, "limit": limit})


async def signal(queue: JobQueue, given: Parameters, job_id: str) -> Reply:
    name, value, shown = given.text("name"), given.any_json("value"), as_of.quoted(given)
    if name is None:
        raise InvalidValue("say which signal, as in name=approved")
    job = await jobs.existing(queue, job_id, brief=True)
    store = (await queue.engine.opened()).store
    if shown is not None and await store.read(viewing.has_moved_on, job.id, shown.time):
        return json_reply({"sent": False})
    return json_reply({"sent": await job.signal(name, value)})


def _step(step: StepRow) -> dict[str, object]:
    signal = error = None
    result = step.result
    if result is not None and step.status == Status.FAILED:
        error, result = step_errors.summary(result), None
    elif step.status == Status.CANCELLED or step.kind == Kind.RUN_ALL:
        result = None
    elif result is not None and len(result) > _LONGEST_RESULT:
        result = f"{result[:_LONGEST_RESULT]}…"
    elif result is not None and step.kind == Kind.WAIT_FOR:
        signal, value = json.loads(result)
        result = json.dumps(value, ensure_ascii=False)
    else:
        result = texts.whole(result, indent=None)
    return {
        "name": step.label,
        "kind": step.kind,
        "status": step.status,
        "started_at": to_datetime(step.started_at),
        "finished_at": optional_datetime(step.finished_at),
        "due_at": optional_datetime(step.due_at),
        "signal": signal,
        "result": result,
        "error": error,
        "first_child": step.first_child,
        "last_child": step.last_child,
    }
