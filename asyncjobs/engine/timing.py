"""Checking the options that say when a job is due, and how long it may wait."""

from datetime import datetime

from ..core import options
from ..core.errors import InvalidType, InvalidValue
from ..core.model import from_datetime, micros

_DEBOUNCES_AT_MOST = 10


def checked_moment(option: str, moment: object) -> int:
    if not isinstance(moment, datetime):
        raise InvalidType(options.expected(option, "a datetime (delay= takes seconds)", moment))
    if moment.utcoffset() is None:
        raise InvalidValue(
            f"{option} has no time zone, so {moment.isoformat()} could be any of many moments: "
            "add one, as in datetime.now(UTC) or .astimezone()"
        )
    if not 1970 < moment.year < 9999:
        raise InvalidValue(f"{option} must be in the years 1971 to 9998, not {moment.year}")
    return from_datetime(moment)


def checked_debounce(value: object) -> tuple[int, int]:
    """How long after its last enqueue a job is due, and at most how long after its first."""
    if not isinstance(value, tuple | list):
        delay = micros(options.seconds("debounce", value))
        return delay, delay * _DEBOUNCES_AT_MOST
    if len(value) != 2:
        what = "seconds, or a pair (after the last enqueue, at most after the first)"
        raise InvalidType(options.expected("debounce", what, value))
    delay, longest = (micros(options.seconds("debounce", each)) for each in value)
    if longest < delay:
        raise InvalidValue(
            f"debounce={value!r} would be due sooner after its first enqueue than after its last: "
            "give the shorter time first"
        )
    return delay, longest


def checked_expires(value: object) -> int:
    return micros(options.seconds("expires", value, positive=True))
