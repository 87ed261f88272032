"""A task's parameters as JSON, and back as those of a function that only has their signature.

Each is stored under its name, with the stars of `*args` and `**kwargs`. Its `type` is a list of
alternatives, each a type's name followed by its arguments: `[["list", [["int"]]], ["NoneType"]]`.
"""

from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from types import GenericAlias, NoneType
from typing import Any, Union

from ..codec import decode_value, encode_value
from ..codec.annotations import ANY, Annotation, of_function
from ..codec.parameters import is_placeholder, parameters_of
from ..codec.tags import SCALARS
from ..core.errors import NotStorable

_CONTAINERS = (list, tuple, set, frozenset, dict, abc.Sequence, abc.Mapping)
_STANDARD: tuple[type, ...] = (object, str, bool, NoneType, Path, *SCALARS, *_CONTAINERS)
_TYPES: dict[str, Any] = {"...": ..., **{kind.__name__: kind for kind in _STANDARD}}
_STARS: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


class OwnersClass:
    """The annotation of a parameter whose classes only the task's own program has."""


def describe(
    function: Callable[..., Any], with_default: Callable[[str], bool]
) -> dict[str, dict[str, Any]]:
    """`with_default` says, by its name, whether a parameter's default is stored."""
    listed, supplied, _ = parameters_of(function)
    annotations = of_function(function)
    described = {}
    for each in listed:
        entry: dict[str, Any] = {}
        with suppress(LookupError):
            entry["type"] = _describe_type(annotations.get(each.name, ANY), ())
        has_default = each.default is not Parameter.empty and not is_placeholder(each.default)
        if has_default or each.name in supplied:
            entry["optional"] = True
        if each.default is None or (has_default and with_default(each.name)):
            with suppress(NotStorable):
                entry["default"] = encode_value(each.default, "the default")
        described[_STARS.get(each.kind, "") + each.name] = entry
    return described


def rebuild(described: Mapping[str, Mapping[str, Any]]) -> list[Parameter]:
    """Parameters that take the same arguments by name."""
    kinds = {stars: kind for kind, stars in _STARS.items()}
    rebuilt = []
    for starred, entry in described.items():
        name = starred.lstrip("*")
        kind = kinds.get(starred.removesuffix(name), Parameter.KEYWORD_ONLY)
        # No call can equal `...`, which stands for a default that is not stored.
        default = ... if entry.get("optional") and starred == name else Parameter.empty
        if "default" in entry:
            default = decode_value(entry["default"])
        hint = _rebuild_type(entry["type"]) if "type" in entry else OwnersClass
        rebuilt.append(Parameter(name, kind, default=default, annotation=hint))
    return sorted(rebuilt, key=lambda each: each.kind)


def _describe_type(annotation: Annotation, enclosing: tuple[object, ...]) -> list[list[Any]]:
    """Raises `LookupError` if it names itself, or a class that not every program has."""
    if annotation.hint in enclosing:
        raise LookupError(annotation.hint)
    enclosing += (annotation.hint,)
    described: list[list[Any]] = []
    for each in annotation.alternatives():
        kind = each.kind
        if kind is ...:
            described.append(["..."])
        elif kind in (Any, Parameter.empty) or not isinstance(kind, type):
            described.append(["object"])
        elif _TYPES[kind.__name__] is not kind:
            raise LookupError(kind)
        else:
            inner = each.arguments if kind in _CONTAINERS else ()
            described.append([kind.__name__, *(_describe_type(one, enclosing) for one in inner)])
    return described


def _rebuild_type(described: list[list[Any]]) -> Any:
    hints = tuple(
        GenericAlias(_TYPES[name], tuple(map(_rebuild_type, inner))) if inner else _TYPES[name]
        for name, *inner in described
    )
    return hints[0] if len(hints) == 1 else Union[hints]  # noqa: UP007 - not known until now
