"""What the dashboard asks about tasks, beyond the overview."""

import inspect

from ...api.queue import JobQueue
from ...api.selection import any_definition, optional_task
from ...codec.parameters import parameters_of
from ...engine import stored_parameters
from ...engine.stored_parameters import OwnersClass
from ..messages import Reply
from .parameters import Parameters
from .replies import json_reply

STATS_PARAMETERS = ("task", "since", "interval")
_DAY = 86400


async def stats(queue: JobQueue, given: Parameters) -> Reply:
    catalog, name = (await queue.engine.opened()).catalog, given.text("task")
    task = await optional_task(catalog, name)
    since = given.text("since")
    found = await queue.stats(
        task, _DAY if since is None else since, interval=given.seconds("interval")
    )
    return json_reply(vars(found) | {"task": task and catalog.handles[task]})


async def parameters(queue: JobQueue, given: Parameters, task: str) -> Reply:
    catalog = (await queue.engine.opened()).catalog
    function = (await any_definition(catalog, task)).function
    # No default is shown, since it may be a secret.
    described = stored_parameters.describe(function, with_default=lambda name: False)
    listed = zip(described.items(), parameters_of(function).listed, strict=True)
    return json_reply(
        {
            "parameters": [
                {
                    "name": name,
                    "type": _type_name(parameter.annotation),
                    "optional": "optional" in entry or name.startswith("*"),
                }
                for (name, entry), parameter in listed
            ]
        }
    )


def _type_name(annotation: object) -> str | None:
    if annotation in (inspect.Parameter.empty, OwnersClass, object):
        return None
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
