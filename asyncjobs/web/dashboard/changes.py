"""The routes that change something."""

from typing import Any

from ...api.queue import JobQueue
from ...api.selection import any_definition
from ...core.errors import InvalidValue
from ..messages import Reply
from .parameters import Parameters
from .replies import json_reply

# The options of `using` that the run route takes, and how each is read.
_USING = {
    "delay": Parameters.seconds,
    "priority": Parameters.signed_number,
    "unique_key": Parameters.key,
}
RUN_PARAMETERS = ("arguments", *_USING)


class Changes:
    """Answers the POST routes, each by calling the queue's method for it."""

    def __init__(self, jobs: JobQueue) -> None:
        self._jobs = jobs

    async def run(self, given: Parameters, task: str) -> Reply:
        session = await self._jobs.engine.opened()
        definition = await any_definition(session.catalog, task)
        arguments = definition.signature.converted(given.mapping("arguments") or {})
        using: dict[str, Any] = {name: read(given, name) for name, read in _USING.items()}
        job = await self._jobs.enqueue(definition.handle, arguments, **using)
        return json_reply({"id": job.id, "task": job.task, "state": job.state})

    async def reenable(self, given: Parameters) -> Reply:
        return json_reply(await self._jobs.reenable(given.actions, dry_run=given.flag("dry_run")))

    async def disable(self, given: Parameters, task: str) -> Reply:
        return json_reply({"changed": await self._jobs.disable(task)})

    async def enable(self, given: Parameters, task: str) -> Reply:
        return json_reply({"changed": await self._jobs.enable(task)})

    async def retry(self, given: Parameters) -> Reply:
        return json_reply({"changed": await self._jobs.retry(**_selection(given))})

    async def cancel(self, given: Parameters) -> Reply:
        return json_reply({"changed": await self._jobs.cancel(**_selection(given))})


def _selection(given: Parameters) -> dict[str, Any]:
    if not given.names:
        raise InvalidValue("say which jobs, with ids, task or state")
    return {"ids": given.numbers("ids"), "task": given.text("task"), "state": given.listed("state")}
