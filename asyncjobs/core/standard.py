"""The standard values that libraries' own stand for, such as `uuid.UUID` for asyncpg's UUID.

No library is imported: their classes are known by what they inherit from, or by name.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from inspect import ismemberdescriptor
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from .zones import standard_zone

Converter = Callable[[Any], Any]


def standard(value: object) -> Any:
    """The equal standard value, or `value` itself if it is one already or there is none."""
    convert = _remembered_converter(type(value))
    if convert is None:
        return value
    try:
        return convert(value)
    except Exception:  # Such as pandas' NaT, a datetime with no year.
        return value


def converter_for(cls: type) -> Converter | None:
    """What makes an instance standard, or raises if it holds more than a standard value does."""
    if cls in _COPIERS or cls is bool or _has_more_than_a_value(cls):
        return None
    for name in lineage(cls):
        if name in _BY_NAME:
            return _BY_NAME[name]
    for base in cls.__mro__:
        if base in _COPIERS:
            return partial(_equal, partial(_COPIERS[base], base))
    if issubclass(cls, tzinfo) and cls not in (timezone, ZoneInfo):
        return lambda zone: standard_zone(zone) or zone
    return None


_remembered_converter: Callable[[type], Converter | None] = lru_cache(512)(converter_for)


def lineage(cls: type) -> list[str]:
    """The class and its bases, each by its package and its name: `numpy.generic`."""
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__]


def with_standard_zone(moment: Any) -> Any:
    """A `datetime` or `time` with its zone made standard where that is possible."""
    zone = moment.tzinfo
    if zone is None or isinstance(zone, timezone) or (isinstance(zone, ZoneInfo) and zone.key):
        return moment
    same = standard_zone(zone)
    if (
        same is None
        and "dateutil.tzlocal" in lineage(type(zone))
        and moment.utcoffset() is not None
    ):
        # As the standard library gives local time.
        same = timezone(moment.utcoffset())
    if same is None:
        return moment
    # pytz keeps the offset in the zone, so the clock's reading alone may mean another instant.
    return moment.astimezone(same) if hasattr(moment, "astimezone") else moment.replace(tzinfo=same)


def _has_more_than_a_value(cls: type) -> bool:
    """Code reads a record by its fields, and tells the members of an enum apart with `is`."""
    if issubclass(cls, Enum):
        # Django itself hands out the plain value of a choice once it has been saved.
        return not {"django.Choices", "http.HTTPStatus", "http.HTTPMethod"} & {*lineage(cls)}
    # psycopg2's rows are lists, with their columns' names in `_index`.
    marks = ("_fields", "_index", "__dataclass_fields__", "__attrs_attrs__")
    return any(hasattr(cls, name) for name in marks)


def _equal(copy: Converter, value: Any) -> Any:
    plain = copy(value)
    own_classes = {*type(value).__mro__} - {*type(plain).__mro__}
    members = (vars(each).items() for each in own_classes if "__slots__" in vars(each))
    slots = [name for each in members for name, member in each if ismemberdescriptor(member)]
    attributes = [] if isinstance(value, Enum) else [*getattr(value, "__dict__", ()), *slots]
    # NaN is equal to nothing, and is refused as what it is.
    if not (value == plain or plain != plain) or any(name[0] != "_" for name in attributes):
        raise ValueError("it holds more than the standard value does")
    return plain


def _datetime(base: Any, value: Any) -> Any:
    plain = base.combine(base.date(value), base.timetz(value))
    # pendulum sets `fold` where it means nothing, which would give equal times different keys.
    unfolded = plain.replace(fold=0)
    return unfolded if unfolded.utcoffset() == plain.utcoffset() else plain


def _pendulum_duration(value: Any) -> Any:
    if value.years or value.months:
        raise ValueError("a month has no fixed length")
    return timedelta.__pos__(value)


def _numpy_scalar(value: Any) -> Any:
    same = value
    if value.dtype.kind in "mM" and isinstance(value.item(), int):
        # That is a count of nanoseconds, or of months.
        same = value.astype(f"{value.dtype.kind}8[us]", casting="same_kind")
        if same != value:
            raise ValueError("it is finer than a microsecond")
    plain = same.item()
    if plain is None or type(plain) is type(value):
        raise ValueError("Python has no such value")
    return plain


# Each is given its class, since tools that freeze time replace this module's name for it.
# They avoid the subclass's own conversions: `str()` of one may give anything.
_COPIERS: dict[type, Callable[[Any, Any], Any]] = {
    str: lambda base, value: base.__str__(value),
    int: lambda base, value: base.__int__(value),
    float: lambda base, value: base.__float__(value),
    bytes: lambda base, value: base(memoryview(value)),
    dict: lambda base, value: base(value.items()),
    datetime: _datetime,
    date: lambda base, value: base(value.year, value.month, value.day),
    time: lambda base, value: base(
        value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold
    ),
    timedelta: lambda base, value: base.__pos__(value),
    UUID: lambda base, value: base(int=value.int),
    **dict.fromkeys(
        (list, tuple, set, frozenset, Decimal, type(Path()), PurePosixPath, PureWindowsPath),
        lambda base, value: base(value),
    ),
}
_BY_NAME: dict[str, Converter] = {
    # What psycopg2 and Django give for a binary column.
    "builtins.memoryview": bytes,
    "builtins.bytearray": bytes,
    "arrow.Arrow": lambda value: value.datetime,
    # Text that is translated when it is read.
    "django.Promise": lambda value: standard(_equal(str, value)),
    "numpy.generic": _numpy_scalar,
    # Unlike a duration, an interval lies between two moments, and so has one length.
    "pendulum.Interval": timedelta.__pos__,
    "pendulum.Duration": _pendulum_duration,
    "sqlalchemy.RowMapping": dict,
}
