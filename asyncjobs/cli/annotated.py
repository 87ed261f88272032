"""From JSON's few types to those that a task's annotations name."""

import dataclasses
import enum
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Any
from uuid import UUID

from ..codec.classes import globals_of, signature_of
from ..codec.shapes import is_model
from ..errors import InvalidValue
from ..options import expected
from . import values

# How a type is read from text, and how to describe that text.
_FROM_TEXT: dict[type, tuple[Callable[[str], object], str]] = {
    datetime: (datetime.fromisoformat, "a time such as 2027-01-31T09:30:00+01:00"),
    date: (date.fromisoformat, "a date such as 2027-01-31"),
    time: (time.fromisoformat, "a time of day such as 09:30"),
    timedelta: (lambda text: timedelta(seconds=values.duration(text)), "a duration such as 1.5h"),
    UUID: (UUID, "a UUID"),
    Decimal: (Decimal, "a number such as 19.99"),
    Path: (Path, "a path"),
}
_OF_JSON = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    NoneType: "null",
}
_COLLECTIONS = {list: list, tuple: tuple, set: set, frozenset: frozenset, abc.Sequence: list}


def hints_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The annotations of single parameters, without those that only a type checker can read."""
    hints = {}
    namespace = globals_of(function)
    for name, parameter in signature_of(function).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            # One at a time, since `get_type_hints` gives nothing if any of them fails.
            alone = SimpleNamespace(__annotations__={name: parameter.annotation})
            with suppress(NameError, AttributeError, SyntaxError, TypeError):
                hints.update(typing.get_type_hints(alone, namespace))
    return hints


def wants_text(hint: Any) -> bool:
    """Whether text such as `007` or `1.10` would lose something by being read as a number."""
    return any(each in (str, Decimal, Path, date, UUID) for each in _alternatives(hint))


def fit(value: Any, hint: Any, name: str) -> Any:
    """`value` as the type that `hint` names, or as it is for a hint of another kind.

    Raises `InvalidValue`.
    """
    alternatives = _alternatives(hint)
    if type(value) in alternatives:
        return value
    problems = []
    for alternative in alternatives:
        try:
            return _fit_one(value, alternative, name)
        except InvalidValue as problem:
            problems.append(problem)
    raise problems[0]


def _alternatives(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _fit_one(value: Any, hint: Any, name: str) -> Any:
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if not isinstance(kind, type):
        return value
    if kind in _OF_JSON:
        if kind in (int, float) and type(value) in (str, int, float):
            # Exports write 12 as "12" or 12.0, but 12.5 must not become 12.
            with suppress(ValueError, OverflowError):
                number = kind(value)
                if isinstance(value, str) or number == value:
                    return number
        raise InvalidValue(expected(name, _OF_JSON[kind], value))
    if kind in _FROM_TEXT and not isinstance(value, kind):
        read, what = _FROM_TEXT[kind]
        if type(value) in (str, int, float):
            with suppress(ValueError, ArithmeticError):
                return read(str(value).strip())
        raise InvalidValue(expected(name, what, value))
    if kind in _COLLECTIONS:
        return _collection(value, _COLLECTIONS[kind], inner, name)
    if kind in (dict, abc.Mapping):
        of_keys, of_items = inner or (None, None)
        return {
            fit(key, of_keys, f"a key of {name}"): fit(item, of_items, f"{name}[{key!r}]")
            for key, item in _object(value, name).items()
        }
    if issubclass(kind, enum.Enum) and not isinstance(value, kind):
        return _member(value, kind, name)
    if (is_model(kind) or dataclasses.is_dataclass(kind)) and not isinstance(value, kind):
        return _instance(_object(value, name), kind, name)
    return value


def _collection(value: Any, build: Any, inner: tuple[Any, ...], name: str) -> Any:
    if not isinstance(value, list | tuple | set | frozenset):
        raise InvalidValue(expected(name, "a list in [brackets]", value))
    hints = inner
    if build is not tuple or not inner or inner[-1] is ...:
        hints = (inner[:1] or (None,)) * len(value)
    if len(hints) != len(value):
        raise InvalidValue(expected(name, f"a list of {len(hints)}", value))
    items = enumerate(zip(value, hints, strict=True))
    try:
        return build(fit(item, hint, f"{name}[{index}]") for index, (item, hint) in items)
    except TypeError:
        raise InvalidValue(expected(name, "a list of what a set can hold", value)) from None


def _object(value: Any, name: str) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise InvalidValue(expected(name, "an object in {braces}", value))
    return value


def _member(value: Any, kind: type[enum.Enum], name: str) -> enum.Enum:
    with suppress(ValueError):
        return kind(value)
    members = kind.__members__
    by_folded = {known.casefold(): member for known, member in members.items()}
    member = members.get(str(value), by_folded.get(str(value).strip().casefold()))
    if member is None:
        raise InvalidValue(expected(name, f"one of {', '.join(members)}", value))
    return member


def _instance(fields: dict[str, Any], kind: Any, name: str) -> Any:
    if not is_model(kind):
        hints = hints_of(kind)
        fields = {key: fit(item, hints.get(key), f"{name}.{key}") for key, item in fields.items()}
    try:
        return kind.model_validate(fields) if is_model(kind) else kind(**fields)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InvalidValue(f"{name} does not make a {kind.__name__}: {cause}") from None
