"""What `@jobs.task` was told about a function, checked once."""

import inspect
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, TypedDict

from ..codec import Signature
from ..codec.parameters import refuse_method
from ..core import options
from ..core.errors import InvalidType, InvalidValue
from ..core.model import DEFAULT_TIMEOUT, micros
from ..core.options import Duration
from ..core.reenable import check_handle
from ..core.schedule import Schedule, from_options
from ..core.task_row import TaskRow, stored_names
from . import secret_arguments
from .origins import Origin, origin_of
from .task_signature import TaskSignature


class TaskOptions(TypedDict, total=False):
    """The options of `@jobs.task(...)`."""

    name: str
    max_attempts: int
    backoff: Duration | Callable[[int], Duration] | None
    timeout: Duration | None
    priority: int
    unique: bool
    concurrency: int | None
    rate_limit: tuple[int, Duration] | None
    cron: str | None
    timezone: str | tzinfo
    every: Duration | None
    manual: bool
    process: bool
    aliases: str | Iterable[str]
    secret: str | Iterable[str]


def default_backoff(attempt: int) -> float:
    """About 1 s, then growing so that the nine waits between ten attempts exceed an hour."""
    return min(2.7 ** min(attempt - 1, 10), 3600.0) * random.uniform(0.85, 1.15)


@dataclass(frozen=True, slots=True)
class Definition:
    """A task's function with its checked options.

    `define` below reads each option. `as_row` gives those that other processes must know.
    """

    handle: str
    function: Callable[..., Any]
    signature: TaskSignature
    # A plain `def` runs in a thread, or with an origin in a child process.
    is_plain: bool
    threaded: bool
    origin: Origin | None
    max_attempts: int
    backoff: Callable[[int], Duration]
    timeout: float | None
    priority: int
    unique: bool
    concurrency: int | None
    # So many starts in so many microseconds.
    rate_limit: tuple[int, int] | None
    schedule: Schedule | None
    manual: bool
    aliases: tuple[str, ...]
    is_sequence: bool = False

    def as_row(self) -> TaskRow:
        """What is stored of it, without an id."""
        rate_count, rate_window = self.rate_limit or (None, None)
        return TaskRow(
            0,
            self.handle,
            None if self.timeout is None else micros(self.timeout),
            self.concurrency,
            rate_count,
            rate_window,
            manual=int(self.manual),
            schedule=None if self.schedule is None else str(self.schedule),
            aliases=stored_names(self.aliases),
            secrets=stored_names(self.signature.secret),
        )


def define(function: Callable[..., Any], given: TaskOptions) -> Definition:
    options.refuse_unknown("task()", given, TaskOptions.__annotations__)
    refuse_method(function)
    if not callable(function):
        what = 'a function (write @jobs.task(name="...") to name one)'
        raise InvalidType(options.expected("a task", what, function))
    handle = check_handle(given.get("name", getattr(function, "__name__", None)))
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidType(f"task {handle} is a generator, so calling it would run none of its code")
    secret = secret_arguments.checked_names(function, handle, given.get("secret", ()))
    signature = TaskSignature(function, handle, secret)
    schedule = from_options(given.get("cron"), given.get("every"), given.get("timezone"))
    if schedule is not None:
        check_takes_no_arguments(signature, "a scheduled task")
    concurrency = given.get("concurrency")
    is_plain = not inspect.iscoroutinefunction(function)
    in_process = options.flag("process", given.get("process", False))
    return Definition(
        handle=handle,
        function=function,
        signature=signature,
        is_plain=is_plain,
        threaded=is_plain and not in_process,
        origin=origin_of(function, handle) if in_process else None,
        max_attempts=options.integer("max_attempts", given.get("max_attempts", 10)),
        backoff=_backoff(given.get("backoff")),
        timeout=options.optional_seconds(
            "timeout", given.get("timeout", DEFAULT_TIMEOUT), positive=True
        ),
        priority=check_priority(given.get("priority", 0)),
        unique=options.flag("unique", given.get("unique", False)),
        concurrency=None if concurrency is None else options.integer("concurrency", concurrency),
        rate_limit=_rate_limit(given.get("rate_limit")),
        schedule=schedule,
        manual=options.flag("manual", given.get("manual", False)),
        aliases=_aliases(handle, given.get("aliases", ())),
    )


def check_takes_no_arguments(signature: Signature, role: str) -> None:
    try:
        signature.encode_call((), {})
    except InvalidType as error:
        raise InvalidType(f"{role} is called without arguments, but {error}") from None


def check_priority(value: object) -> int:
    return options.integer("priority", value, least=-options.LARGEST_INTEGER)


def _backoff(value: Duration | Callable[[int], Duration] | None) -> Callable[[int], Duration]:
    if value is None:
        return default_backoff
    if callable(value):
        return value
    seconds = options.seconds("backoff", value)
    return lambda attempt: seconds


def _rate_limit(value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) != 2:
        what = "a pair (jobs, seconds), such as (100, 60)"
        raise InvalidType(options.expected("rate_limit", what, value))
    window = options.seconds("the window of rate_limit", value[1], positive=True)
    return options.integer("the jobs of rate_limit", value[0]), max(micros(window), 1)


def _aliases(handle: str, value: object) -> tuple[str, ...]:
    aliases = tuple(map(check_handle, options.names("aliases", value)))
    if handle in aliases:
        raise InvalidValue(f"aliases= lists the names that {handle} had before, not its own")
    return aliases
