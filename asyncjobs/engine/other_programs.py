"""Enqueueing for a task whose code is in another program, from what that program stored of it.

The stored options make a definition again, so such a job is built by the same code as any other.
"""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..codec import encode_value
from ..core import json_text
from ..core.errors import InvalidValue, TaskNotFound
from ..core.model import SECOND
from ..core.task_row import TaskRow
from . import stored_parameters
from .definition import Definition, define
from .grouping import KeySource
from .stored_parameters import OwnersClass
from .task_signature import UNCONVERTED_TAG, TaskSignature

# No argument has this name.
_A_FUNCTION = "()"
_WITHOUT_OPTIONS = define(lambda: None, {"name": "plain"})


def _shaping_options(definition: Definition) -> dict[str, Any]:
    """The options that decide what a call is stored as: JSON that `define` takes back."""
    debounce, expires = definition.debounce, definition.expires
    return {
        "max_attempts": definition.max_attempts,
        "priority": definition.priority,
        "unique": definition.unique,
        "group_by": _argument_of(definition.group_by),
        "in_order_by": _argument_of(definition.in_order_by),
        "debounce": debounce and [each / SECOND for each in debounce],
        "expires": expires and expires / SECOND,
    }


def _argument_of(source: KeySource | None) -> str | None:
    if source is None:
        return None
    return source.given if isinstance(source.given, str) else _A_FUNCTION


def _needs_its_code(handle: str, option: str) -> Callable[[], str]:
    def refuse() -> str:
        instead = "give group= to this call, or " if option == "group_by" else ""
        raise InvalidValue(
            f"the {option} of {handle} is a function, which only its own program has: {instead}"
            f"have {option} name an argument"
        )

    return refuse


def stored_options(definition: Definition) -> str:
    """For `TaskRow.options`: its parameters, and the options that it gives."""
    usual = _shaping_options(_WITHOUT_OPTIONS)
    given = {
        name: value for name, value in _shaping_options(definition).items() if value != usual[name]
    }
    # Only keys and groups depend on the defaults.
    keyed_by = given.get("group_by"), given.get("in_order_by")
    parameters = stored_parameters.describe(
        definition.function,
        lambda name: (
            (definition.unique or name in keyed_by) and name not in definition.signature.secret
        ),
    )
    return json.dumps({"parameters": parameters, **given})


def stored_definition(task: TaskRow) -> Definition:
    """A definition that enqueues as the task's own does. Raises `TaskNotFound`."""
    if task.options is None:
        raise TaskNotFound(
            f"this program does not define the task {task.handle}, and the database does not know "
            "its arguments yet: import its module, or start its own program once with this version"
        )

    def function() -> None:
        """Only its signature is used."""

    options = json.loads(task.options)
    parameters = stored_parameters.rebuild(options.pop("parameters"))
    vars(function)["__signature__"] = inspect.Signature(parameters)
    for option in [option for option, value in options.items() if value == _A_FUNCTION]:
        options[option] = _needs_its_code(task.handle, option)
    definition = define(function, options | {"name": task.handle})
    signature = _ForeignSignature(function, task.handle, task.secret_names)
    return replace(definition, signature=signature)


class _ForeignSignature(TaskSignature):
    """Converts arguments to the standard types, and leaves those of other classes to the runner."""

    def encode_named(self, named: Mapping[str, Any]) -> str:
        if isinstance(named, Mapping):
            named = self.converted(json.loads(encode_value(dict(named), "the arguments")))
        stored = json.loads(super().encode_named(named))
        parameters = inspect.signature(self._function).parameters
        others = next((one for one in parameters.values() if one.kind is one.VAR_KEYWORD), None)
        for name, value in stored.items():
            parameter = parameters.get(name, others)
            if value is not None and parameter and parameter.annotation is OwnersClass:
                stored[name] = {UNCONVERTED_TAG: value}
        return json_text.dumps(stored)
