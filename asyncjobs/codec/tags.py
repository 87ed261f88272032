"""The stored format: its tags, and the standard library's types that need one."""

import base64
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from ..core.standard import with_standard_zone

# Quotes inside JSON strings are escaped, so text without this holds no tag.
TAG_OPENING = '{"$'
CLASS_TAG = "$class:"
PAIRS_TAG = "$dict"
UNSET_FIELDS = "$unset"
COLLECTION_TAGS: dict[type, str] = {tuple: "$tuple", set: "$set", frozenset: "$frozenset"}


def has_tag(text: str) -> bool:
    # One character is found many times as fast as three.
    return "$" in text and TAG_OPENING in text


class Refusal(Exception):
    """Why a value cannot be stored or restored, in words that never quote the value."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[object] = []  # Keys and indexes, innermost first.


class FieldNames(list[str]):
    """Names of a class's fields, which can be written without being checked."""


class Scalar(NamedTuple):
    """How one type becomes plain data, and comes back."""

    tag: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _dump_moment(moment: datetime | time) -> str:
    moment = with_standard_zone(moment)
    text, zone = moment.isoformat(), moment.tzinfo
    if isinstance(zone, ZoneInfo) and zone.key:
        text += f" {zone.key}"
    elif zone is not None and zone.utcoffset(None) is None:
        raise Refusal(
            f"has a time zone of type {type(zone).__name__}, whose rules would be lost; "
            "convert it with .astimezone(zoneinfo.ZoneInfo(name)), or to UTC"
        )
    return f"{text} fold" if moment.fold else text


def _load_moment(kind: type[datetime] | type[time], text: str) -> datetime | time:
    written, *notes = text.split(" ")
    moment = kind.fromisoformat(written)
    for note in notes:
        moment = moment.replace(fold=1) if note == "fold" else moment.replace(tzinfo=ZoneInfo(note))
    return moment


def _dump_zone(zone: ZoneInfo) -> str:
    if not zone.key:
        raise Refusal("is a time zone without a name; use zoneinfo.ZoneInfo(name)")
    return zone.key


def _dump_number(number: float | Decimal) -> str:
    if number.is_nan() if isinstance(number, Decimal) else math.isnan(number):
        raise Refusal("is NaN, which cannot come back equal; use None")
    return str(number)


SCALARS: dict[type, Scalar] = {
    datetime: Scalar("$datetime", _dump_moment, lambda text: _load_moment(datetime, text)),
    time: Scalar("$time", _dump_moment, lambda text: _load_moment(time, text)),
    date: Scalar("$date", date.isoformat, date.fromisoformat),
    timedelta: Scalar(
        "$timedelta",
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    ZoneInfo: Scalar("$zone", _dump_zone, ZoneInfo),
    timezone: Scalar(
        "$offset",
        lambda zone: zone.utcoffset(None).total_seconds(),
        lambda seconds: timezone(timedelta(seconds=seconds)),
    ),
    UUID: Scalar("$uuid", str, UUID),
    Decimal: Scalar("$decimal", _dump_number, Decimal),
    bytes: Scalar("$bytes", lambda data: base64.b64encode(data).decode(), base64.b64decode),
    type(Path()): Scalar("$path", str, Path),
    PurePosixPath: Scalar("$posixpath", str, PurePosixPath),
    PureWindowsPath: Scalar("$windowspath", str, PureWindowsPath),
    # Only for what JSON cannot hold: infinities, and more digits than Python agrees to parse.
    float: Scalar("$float", _dump_number, float),
    int: Scalar("$int", hex, lambda text: int(text, 16)),
}
