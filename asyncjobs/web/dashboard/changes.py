"""The routes that change something."""

from typing import Any

from ...api.queue import JobQueue
from ...api.selection import any_definition
from ...core.model import JobRow
from ...core.reenable import parse
from ...runner import rescue
from ..messages import Reply
from . import as_of
from .parameters import Parameters
from .replies import json_reply

# The options of `using` that the run route takes, and how each is read.
_USING = {
    "delay": Parameters.seconds,
    "priority": Parameters.signed_number,
    "unique_key": Parameters.key,
    "idempotency_key": Parameters.key,
    "group": Parameters.key,
}
RUN_PARAMETERS = ("arguments", *_USING)
REENABLE_PARAMETERS = ("actions", "dry_run", "only_jobs", "only_tasks", "as_of")


async def run(queue: JobQueue, given: Parameters, task: str) -> Reply:
    session = await queue.engine.opened()
    definition = await any_definition(session.catalog, task)
    arguments = definition.signature.converted(given.mapping("arguments") or {})
    using: dict[str, Any] = {name: read(given, name) for name, read in _USING.items()}
    job = await queue.enqueue(definition.handle, arguments, **using)
    return json_reply({"id": job.id, "task": job.task, "state": job.state})


async def reenable(queue: JobQueue, given: Parameters) -> Reply:
    session = await queue.engine.opened()
    shown, dry_run = as_of.quoted(given), given.flag("dry_run")
    jobs, tasks = (given.numbers(name) for name in ("only_jobs", "only_tasks"))
    listed = None if jobs is None else set(jobs)

    def was_shown(job: JobRow) -> bool:
        is_listed = listed is None or job.id in listed
        return is_listed and (shown is None or as_of.is_unchanged(job, shown))

    moment = {"as_of": await as_of.now(session)} if dry_run else {}
    report = await rescue.reenable(
        session.store,
        None if given.actions is None else parse(given.actions),
        on_change=session.request_claim,
        dry_run=dry_run,
        may_take=was_shown,
        may_enable=lambda task: tasks is None or task in tasks,
    )
    return json_reply(vars(report) | moment)


async def disable(queue: JobQueue, given: Parameters, task: str) -> Reply:
    return json_reply({"changed": await queue.disable(task, group=given.text("group"))})


async def enable(queue: JobQueue, given: Parameters, task: str) -> Reply:
    return json_reply({"changed": await queue.enable(task, group=given.text("group"))})


async def forget(queue: JobQueue, given: Parameters, task: str) -> Reply:
    return json_reply({"deleted": await queue.forget(task)})
