"""Checks for what users pass as options. Each error names the option, the value and the fix."""

import reprlib
from collections.abc import Collection, Iterable
from datetime import timedelta
from decimal import Decimal

from .errors import InvalidType, InvalidValue, did_you_mean
from .standard import standard

Duration = float | timedelta

LARGEST_INTEGER = 2**31 - 1
LONGEST_SECONDS = 100 * 365 * 86400


def expected(option: str, what: str, value: object) -> str:
    """The one wording of an option error."""
    return f"{option} must be {what}, not {reprlib.repr(value)}"


def seconds(option: str, value: object, *, positive: bool = False) -> float:
    """A duration, given as a number of seconds or a `timedelta`."""
    number = standard(value)
    if isinstance(number, timedelta):
        number = number.total_seconds()
    elif isinstance(number, Decimal) and not number.is_snan():
        number = float(number)
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise InvalidType(expected(option, "a number of seconds or a timedelta", value))
    if not 0 <= number <= LONGEST_SECONDS or (positive and number == 0):
        least = "above 0" if positive else "0 or more"
        raise InvalidValue(expected(option, f"{least} seconds, and at most 100 years", number))
    return float(number)


def optional_seconds(option: str, value: object, *, positive: bool = False) -> float | None:
    """A duration for which `None` means no limit."""
    return None if value is None else seconds(option, value, positive=positive)


def integer(option: str, value: object, *, least: int = 1, most: int = LARGEST_INTEGER) -> int:
    """A whole number within bounds."""
    number = standard(value)
    if isinstance(number, bool) or not isinstance(number, int):
        raise InvalidType(expected(option, "a whole number", value))
    if not least <= number <= most:
        raise InvalidValue(expected(option, f"from {least} to {most}", value))
    return int(number)


def flag(option: str, value: object) -> bool:
    """`True` or `False`, so that the string "false" does not switch something on."""
    if not isinstance(value, bool):
        raise InvalidType(expected(option, "True or False", value))
    return value


def choice(option: str, value: object, choices: Collection[str]) -> str:
    """One of some lower-case words, whatever the letter case and the spaces around it."""
    word = str(value).strip().lower()
    if word not in choices:
        listed = "one of " + ", ".join(choices)
        raise InvalidValue(expected(option, listed, value) + did_you_mean(word, choices))
    return word


def not_blank(option: str, text: str) -> str:
    """For keys. An empty one is mostly an unset variable, and would merge unrelated jobs."""
    if not text.strip():
        raise InvalidValue(f"{option} is empty: give a value, or leave it out")
    return text


def names(option: str, value: object) -> tuple[str, ...]:
    """Strings, each once. A lone string is one name, and not its letters."""
    given = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(each, str) for each in given):
        raise InvalidType(expected(option, 'a list of names, as in ["one", "other"]', value))
    return tuple(dict.fromkeys(map(str.__str__, given)))


def callable_or_none(option: str, value: object, what: str) -> None:
    if value is not None and not callable(value):
        raise InvalidType(expected(option, what, value))


def refuse_unknown(call: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a misspelled option, which Python would report without the nearest spelling."""
    for name in given:
        if name not in known:
            raise InvalidType(
                f"{call} has no option {name!r}{did_you_mean(name, known)}; "
                f"it takes {', '.join(known) or 'none'}"
            )
