"""The filters that speak of a job's texts and times, as programs give them or people type them."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from enum import Enum
from typing import Any

from ..codec import encode_value
from ..codec.conversion import json_object, json_value
from ..codec.durations import duration
from ..core import options
from ..core.content import untagged
from ..core.errors import InvalidType, InvalidValue, NotStorable
from ..core.model import SECOND, Content, micros, to_datetime
from ..core.options import Duration
from ..engine.grouping import key_text
from ..engine.timing import checked_moment

# A mapping; or as typed: `name=value`, a JSON object, or several of those.
Pairs = Mapping[str, Any] | str | Iterable[str]
# A time, how long ago it was, or either as typed.
When = datetime | Duration | str

# These keep a statement within what both stores take.
_LONGEST_TEXT = 2000
_MOST_PAIRS = 20
_LONGEST_AGO = 10 * 366 * 86400
_DAYS_AGO = {"today": 0, "yesterday": 1}


def content(search: object, where: object, metadata: object, key: object) -> Content | None:
    """Raises `InvalidValue` or `InvalidType`."""
    if search is None and where is None and metadata is None and key is None:
        return None
    return Content(
        None if search is None else _search(search),
        () if where is None else tuple(_where(where)),
        () if metadata is None else tuple(_metadata(metadata)),
        None if key is None else options.not_blank("key", key_text("key", key)),
    )


def moment(option: str, given: object, now: int) -> int:
    """`since` or `until` as a stored time. Raises `InvalidValue` or `InvalidType`."""
    if isinstance(given, str):
        given = _typed_moment(option, given, now)
    if isinstance(given, datetime):
        return checked_moment(option, given)
    try:
        seconds = options.seconds(option, given)
    except InvalidType:
        what = "a datetime, or how long ago as seconds or a timedelta"
        raise InvalidType(options.expected(option, what, given)) from None
    if seconds > _LONGEST_AGO:
        raise InvalidValue(
            f"{option} is {seconds / 86400 / 365:.0f} years ago: a number says how many seconds "
            "ago, so give a Unix time as a date and time instead"
        )
    return now - micros(seconds)


def _typed_moment(option: str, text: str, now: int) -> datetime | float:
    typed = text.strip().lower()
    if typed == "now":
        return 0
    if typed in _DAYS_AGO:
        day = datetime.fromtimestamp(now / SECOND) - timedelta(days=_DAYS_AGO[typed])
        return day.replace(hour=0, minute=0, second=0, microsecond=0).astimezone()
    if re.fullmatch(r"20\d\d|\d{8,}", typed):
        raise InvalidValue(
            f"{option} is {text!r}, which could be a date or seconds ago: write {typed}s, or a "
            f"date such as {to_datetime(now):%Y-%m-%d}"
        )
    with suppress(InvalidValue):
        return duration(typed.removeprefix("-").removesuffix("ago"))
    with suppress(ValueError, OverflowError):
        # Without a zone it is local time, which is what the commands print.
        return datetime.fromisoformat(re.sub(r" ?UTC$", "Z", typed.upper())).astimezone()
    what = "how long ago, such as 90m, 24h or 7d, or a time, such as 2027-01-31 or 2027-01-31 09:30"
    raise InvalidValue(options.expected(option, what, text))


def _search(given: object) -> str:
    text = options.not_blank("search", key_text("search", given)).strip()
    return _short("search", text)


def _where(given: object) -> Iterable[tuple[str, tuple[Any, ...]]]:
    for name, value, is_typed in _pairs("where", given, "order=4711"):
        values = _readings(value) if is_typed else (_as_stored(name, value),)
        _short(f"where's {name!r}", json.dumps(values[0], ensure_ascii=False))
        yield name, values


def _readings(text: str) -> tuple[Any, ...]:
    """Typed text stands for itself, and for what it is as JSON: 4711 may be stored as either."""
    is_constant = text.lower() in ("true", "false", "null", "none")
    with suppress(InvalidValue):
        spelled = text.lower().replace("none", "null") if is_constant else text
        return text, untagged(json_value("it", spelled))
    return (text,)


def _as_stored(name: str, value: object) -> Any:
    if isinstance(value, Enum):
        return value.name
    try:
        return untagged(json.loads(encode_value(value, name)))
    except NotStorable as error:
        if isinstance(value, float):
            raise InvalidValue(f"no job can match where's {name!r}: {error}") from None
        raise InvalidType(
            f"where cannot compare {name!r} with this {type(value).__name__}: give plain data, and "
            "for an instance a dict of its fields"
        ) from None


def _metadata(given: object) -> Iterable[tuple[str, str]]:
    for name, value, _ in _pairs("metadata", given, "request=8f3a"):
        what = f"metadata's {name!r}"
        yield name, _short(what, key_text(what, value))


def _pairs(option: str, given: object, example: str) -> list[tuple[str, Any, bool]]:
    """Each name and value, and whether the value is text that has yet to be read."""
    what = f"NAME=VALUE, such as {example}, or a JSON object"
    pairs: list[tuple[str, Any, bool]] = []
    is_several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    for each in given if isinstance(given, Iterable) and is_several else [given]:
        if isinstance(each, str) and each.lstrip().startswith("{"):
            # Tags are as `as_dict` writes them.
            named = json_object(option, each)
            pairs += [(name, untagged(value), False) for name, value in named.items()]
        elif isinstance(each, str):
            name, equals, value = (part.strip() for part in each.partition("="))
            if not (name and equals) or name[-1] in "!<>" or value.startswith("="):
                raise InvalidValue(options.expected(option, what, each))
            pairs.append((name, value, True))
        elif isinstance(each, Mapping) and all(isinstance(name, str) for name in each):
            pairs += [(name, value, False) for name, value in each.items()]
        else:
            raise InvalidType(options.expected(option, "a dict of names and values", each))
    names = [_short(f"a name in {option}", name) for name, _, _ in pairs]
    if not names:
        raise InvalidValue(f"{option} is empty: give a name and a value, or leave it out")
    if len(names) > _MOST_PAIRS:
        raise InvalidValue(f"{option} takes at most {_MOST_PAIRS} names, not {len(names)}")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InvalidValue(f"{option} gives {twice!r} twice, and a job must meet all: give it once")
    return pairs


def _short(what: str, text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise InvalidValue(
            f"{what} has {len(text):,} characters, and the limit is {_LONGEST_TEXT:,}: search for "
            "a part of it"
        )
    return text
