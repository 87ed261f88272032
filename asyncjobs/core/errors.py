"""Every exception that asyncjobs raises, and the two that a job may raise to it."""

import difflib
from collections.abc import Iterable
from datetime import timedelta


class Error(Exception):
    """The base of every error that asyncjobs raises."""


class InvalidValue(Error, ValueError):
    """An option or an input has a value that cannot be used."""


class InvalidType(Error, TypeError):
    """An option has the wrong type, or arguments do not fit a task's signature."""


class NotStorable(Error, TypeError, ValueError):
    """An argument, result or checkpoint would not come back as it was given.

    Like the errors of `json.dumps`, it can be about a type or about a value.
    """


class UsageError(Error, RuntimeError):
    """A call was made where it cannot work, such as on a queue that is not open."""


class StoreError(Error):
    """The database cannot be used: it is missing, locked, full, away or too new."""


class TaskNotFound(Error, LookupError):
    """No task has this handle or id."""


class JobNotFound(Error, LookupError):
    """No job has this id: it was purged or pruned, or never existed."""


class ResultTimeout(Error, TimeoutError):
    """The job had not ended when the wait for its result ran out. It carries on."""


class JobFailed(Error):
    """The job whose result was awaited ended `failed` or `cancelled`."""

    def __init__(self, job_id: int, task: str, state: str, error: str) -> None:
        super().__init__(job_id, task, state, error)
        self.job_id = job_id
        self.task = task
        self.state = state
        self.error = error

    def __str__(self) -> str:
        return f"job {self.job_id} ({self.task}) ended {self.state}: {self.error}"


class SignalTimeout(Error, TimeoutError):
    """No signal came before the timeout of `job.wait_for`."""


class Fail(Exception):
    """Raise `Fail(reason)` in a job to end it `failed` with no retry."""


class Snooze(Exception):
    """Raise `Snooze(seconds)` in a job to run it again later, with no attempt used.

    With `whole_group`, no other job of its group starts for so long either.
    """

    def __init__(self, seconds: float | timedelta, *, whole_group: bool = False) -> None:
        super().__init__(seconds)
        self.seconds = seconds
        self.whole_group = whole_group


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """The end of an error message that names the nearest spelling, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(given.strip().casefold(), by_folded, n=1)
    return f" (did you mean {by_folded[nearest[0]]!r}?)" if nearest else ""


def for_operators(error: Error) -> str:
    """The error's message, without advice for code that waits for its own transaction."""
    cause, is_locked, _ = str(error).partition(". If the calling code ")
    if is_locked:
        return f"{cause}. Try again, or end the transaction or the stopped process that holds it"
    return cause
