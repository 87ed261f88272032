"""Values of options, as people type them. Each reader raises `InvalidValue`."""

import re
from datetime import UTC, datetime

from ..api import criteria
from ..api.selection import job_id
from ..codec.durations import duration as duration
from ..core import options
from ..core.errors import InvalidValue
from ..core.model import STATES, from_datetime, state_code, to_datetime

_THOUSANDS = r"\d{1,3}(,\d{3})+"


def whole(text: str, least: int = 1, most: int = options.LARGEST_INTEGER) -> int:
    """A whole number, with or without separators of thousands."""
    typed = text.strip()
    try:
        number = int(typed.replace(",", "") if re.fullmatch(_THOUSANDS, typed) else typed)
    except ValueError:
        raise InvalidValue(options.expected("it", "a whole number", text)) from None
    return options.integer("it", number, least=least, most=most)


def limit(text: str) -> int:
    return options.LARGEST_INTEGER if text.strip().lower() == "all" else whole(text)


def moment(text: str) -> datetime:
    """Fixed now, so that `24h` does not move while a command waits for an answer."""
    return to_datetime(criteria.moment("it", text, from_datetime(datetime.now(UTC))))


def names(text: str) -> list[str]:
    """Words between commas or spaces. None at all is refused, or it would select everything."""
    found = text.replace(",", " ").split()
    if not found:
        raise InvalidValue("it is empty")
    return found


def states(text: str) -> list[str]:
    return [STATES[state_code(name, "a status")] for name in names(text)]


def job_ids(text: str) -> list[int]:
    if re.fullmatch(_THOUSANDS, text.strip()):
        raise InvalidValue(
            f"{text!r} could be one id or several: write {text.replace(',', '')} "
            f"or {text.replace(',', ' ')}"
        )
    ids = [name.removeprefix("#") for name in names(text)]
    if not all(re.fullmatch(r"\d{1,30}", each) for each in ids):
        what = "a number (choose a task's jobs with --type, and a state with --status)"
        raise InvalidValue(options.expected("a job's id", what, text))
    return [job_id(int(each)) for each in ids]


def one_job_id(text: str) -> int:
    first, *others = job_ids(
        text.replace(",", "") if re.fullmatch(_THOUSANDS, text.strip()) else text
    )
    if others:
        raise InvalidValue(options.expected("it", "the id of one job", text))
    return first
