"""What the dashboard asks about one task."""

import inspect

from ...api.queue import JobQueue
from ...api.selection import any_definition
from ...codec.parameters import parameters_of
from ...engine import stored_parameters
from ...engine.stored_parameters import OwnersClass
from ..messages import Reply
from .parameters import Parameters
from .replies import json_reply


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
