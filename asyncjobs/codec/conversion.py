"""Arguments that an operator gives as JSON or text, converted to what the annotations name."""

import enum
import json
from collections import abc
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import GenericAlias, NoneType
from typing import Any
from uuid import UUID

from ..core.errors import InvalidType, InvalidValue
from ..core.options import expected
from .annotations import ANY, Annotation, of_fields, of_function
from .durations import duration
from .parameters import parameters_of
from .shapes import has_fields, is_model, is_typed_dict, shape_of
from .signature import Signature
from .tags import TAG_OPENING

# How a type is read from text, and how to describe that text.
_FROM_TEXT: dict[type, tuple[Callable[[str], object], str]] = {
    datetime: (datetime.fromisoformat, "a time such as 2027-01-31T09:30:00+01:00"),
    date: (date.fromisoformat, "a date such as 2027-01-31"),
    time: (time.fromisoformat, "a time of day such as 09:30"),
    timedelta: (lambda text: timedelta(seconds=duration(text)), "a duration such as 1.5h"),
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


class _Rounded(float):
    """A number of JSON that had more digits than a float holds."""


def _number(text: str) -> float:
    number = float(text)
    # From 2**53 on, a float's shortest spelling is not the whole number that it stands for.
    is_kept = Decimal(number if abs(number) >= 2**53 else repr(number)) == Decimal(text)
    return number if is_kept else _Rounded(number)


def json_value(name: str, text: str | bytes) -> Any:
    """JSON in which no key comes twice. Raises `InvalidValue`."""
    try:
        return json.loads(
            text, parse_float=_number, object_pairs_hook=lambda pairs: _once_each(name, pairs)
        )
    except InvalidValue:
        raise
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidValue(f"{name} must be valid JSON: {error}") from None


def json_object(name: str, text: str | bytes) -> dict[str, Any]:
    """The same, if it is an object. Raises `InvalidValue` or `InvalidType`."""
    value = json_value(name, text)
    if not isinstance(value, dict):
        raise InvalidType(expected(name, 'a JSON object such as {"name": "value"}', value))
    return value


def read_pairs(function: Callable[..., Any], pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The values of NAME=VALUE pairs: each is JSON, unless it is none or the task wants text."""
    annotations = of_function(function)
    values = ((name, _read_text(text, annotations.get(name, ANY))) for name, text in pairs)
    return _once_each("the arguments", values)


def convert_arguments(
    function: Callable[..., Any], signature: Signature, named: Mapping[str, Any]
) -> dict[str, Any]:
    """JSON's values as those that `function` takes. Any other annotation leaves its value alone.

    Raises `InvalidValue`, `InvalidType` or `NotStorable`, naming the argument.
    """
    # Refuses unknown and missing names, before any value is converted.
    signature.encode_named(named)
    if TAG_OPENING in (text := json.dumps(named)):
        try:
            # Unlike `decode_arguments`, this does not pass over a tag that it cannot read.
            signature.decode_call(text)
        except InvalidType as error:
            cause = str(error).partition(": ")[2]
            raise InvalidValue(f'cannot read a {{"$tag": ...}} in the arguments: {cause}') from None
        named = signature.decode_arguments(text)
    annotations, of_other_keywords = {}, ANY
    declared = of_function(function)
    for parameter in parameters_of(function).listed:
        # A decorator may have added the parameter.
        name = parameter.name
        hint, namespace = annotation = declared.get(name, ANY)
        if parameter.kind is parameter.VAR_KEYWORD:
            of_other_keywords = annotation
        elif parameter.kind is parameter.VAR_POSITIONAL:
            annotations[name] = Annotation(GenericAlias(list, hint), namespace)
        elif parameter.default is None and named.get(name) is None:
            # `limit: int = None` is a common way to write an optional parameter.
            annotations[name] = ANY
        else:
            annotations[name] = annotation
    return {
        name: _fit(value, annotations.get(name, of_other_keywords), name)
        for name, value in named.items()
    }


def _once_each(name: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, value in pairs:
        if key in named:
            raise InvalidValue(f"{name} must not give {key!r} twice")
        named[key] = value
    return named


def _read_text(text: str, annotation: Annotation) -> object:
    kinds = [each.kind for each in annotation.alternatives()]
    if text == "null" and NoneType in kinds and str not in kinds:
        return None
    # Text such as `007` or `1.10` would lose something by being read as a number.
    if not any(kind in (str, Decimal, Path, date, UUID) for kind in kinds):
        with suppress(ValueError, ArithmeticError, RecursionError):
            return json.loads(
                text.lower() if text.lower() in ("true", "false") else text, parse_float=_number
            )
    return text


def _fit(value: Any, annotation: Annotation, name: str) -> Any:
    alternatives = annotation.alternatives()
    if any(each.hint is type(value) for each in alternatives):
        return value
    problems = []
    for alternative in alternatives:
        try:
            return _fit_one(value, alternative, name)
        except InvalidValue as problem:
            problems.append(problem)
    raise problems[0]


def _fit_one(value: Any, annotation: Annotation, name: str) -> Any:
    kind, inner = annotation.kind, annotation.arguments
    if not isinstance(kind, type):
        return value
    if type(value) is _Rounded:
        if kind in (int, Decimal):
            raise InvalidValue(f"{name} has more digits than a JSON number keeps: put it in quotes")
        value = float(value)
    if kind in _OF_JSON:
        if kind in (int, float) and type(value) in (str, int, float):
            # Exports write 12 as "12" or 12.0, but 12.5 must not become 12.
            with suppress(ValueError, OverflowError):
                number = kind(value)
                if isinstance(value, str) or number == value:
                    return number
        if kind is bool and isinstance(value, str) and value.lower() in ("true", "false"):
            return value.lower() == "true"
        raise InvalidValue(expected(name, _OF_JSON[kind], value))
    base = next((each for each in kind.__mro__ if each in _FROM_TEXT), None)
    if base and not isinstance(value, base) and not issubclass(kind, enum.Enum):
        read, what = _FROM_TEXT[base]
        if type(value) in (str, int, float):
            with suppress(ValueError, ArithmeticError):
                plain, shape = read(str(value).strip()), shape_of(kind)
                # A library's own kind, such as pendulum's DateTime, is made from the standard one.
                return shape.load(plain) if shape else plain
        raise InvalidValue(expected(name, what, value))
    if kind in _COLLECTIONS:
        return _collection(value, _COLLECTIONS[kind], inner, name)
    if kind in (dict, abc.Mapping):
        of_keys, of_items = inner or (ANY, ANY)
        return {
            _fit(key, of_keys, f"a key of {name}"): _fit(item, of_items, f"{name}[{key!r}]")
            for key, item in _object(value, name).items()
        }
    if issubclass(kind, enum.Enum) and not isinstance(value, kind):
        return _member(value, kind, name)
    in_order = getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()
    if in_order and type(value) is list and len(value) <= len(in_order):
        value = dict(zip(in_order, value, strict=False))
    if is_typed_dict(kind) or (has_fields(shape_of(kind)) and not isinstance(value, kind)):
        return _instance(_object(value, name), kind, name)
    return value


def _collection(value: Any, build: Any, inner: list[Annotation], name: str) -> Any:
    if not isinstance(value, list | tuple | set | frozenset):
        raise InvalidValue(expected(name, "a list in [brackets]", value))
    annotations = inner
    if build is not tuple or not inner or inner[-1].hint is ...:
        annotations = (inner[:1] or [ANY]) * len(value)
    if len(annotations) != len(value):
        raise InvalidValue(expected(name, f"a list of {len(annotations)}", value))
    items = enumerate(zip(value, annotations, strict=True))
    try:
        return build(_fit(item, each, f"{name}[{index}]") for index, (item, each) in items)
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
    by_folded = {str(member.value).casefold(): member for member in members.values()} | by_folded
    member = members.get(str(value), by_folded.get(str(value).strip().casefold()))
    if member is None:
        raise InvalidValue(expected(name, f"one of {', '.join(members)}", value))
    return member


def _instance(fields: dict[str, Any], kind: Any, name: str) -> Any:
    if not is_model(kind):
        annotations = dict(of_fields(kind))
        fields = {
            key: _fit(item, annotations.get(key, ANY), f"{name}.{key}")
            for key, item in fields.items()
        }
    try:
        return kind.model_validate(fields) if is_model(kind) else kind(**fields)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InvalidValue(f"{name} does not make a {kind.__name__}: {cause}") from None
