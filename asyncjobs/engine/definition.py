"""What `@jobs.task` was told about a function, checked once."""

import inspect
import json
import random
from collections.abc import Callable, Iterable, Mapping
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
from ..core.task_row import FailureHandler, TaskRow, stored_names
from . import secret_arguments
from .grouping import KeyBy, KeySource, key_source
from .origins import Origin, origin_of
from .task_signature import TaskSignature
from .timing import checked_debounce, checked_expires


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
    group_by: KeyBy | None
    group_concurrency: int | None
    group_rate_limit: tuple[int, Duration] | None
    in_order_by: KeyBy | None
    debounce: Duration | tuple[Duration, Duration] | None
    expires: Duration | None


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
    group_by: KeySource | None
    group_concurrency: int | None
    group_rate_limit: tuple[int, int] | None
    in_order_by: KeySource | None
    # In microseconds: see `grouping.py`.
    debounce: tuple[int, int] | None
    expires: int | None
    # Whether any of the options above gives its jobs `Extras`.
    has_extras: bool
    # For a failure handler: the handles of the tasks that it is for, or none for all.
    handles_failures: tuple[str, ...] | None = None

    def as_row(self) -> TaskRow:
        """What is stored of it, without an id."""
        rate_count, rate_window = self.rate_limit or (None, None)
        tasks = self.handles_failures
        handler = None if tasks is None else FailureHandler(tasks, self.priority, self.max_attempts)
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
            on_failure=handler and json.dumps(handler),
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
        if given.get("debounce") and not given.get("unique"):
            raise InvalidValue(
                f"debounce needs a key, which the scheduled jobs of {handle} would lack: "
                "add unique=True"
            )
    _check_combination(given)
    debounce, expires = given.get("debounce"), given.get("expires")
    extras = (given.get("group_by"), given.get("in_order_by"), debounce, expires)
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
        concurrency=_concurrency("concurrency", given.get("concurrency")),
        rate_limit=_rate_limit("rate_limit", given.get("rate_limit")),
        schedule=schedule,
        manual=options.flag("manual", given.get("manual", False)),
        aliases=_aliases(handle, given.get("aliases", ())),
        group_by=key_source("group_by", given.get("group_by"), function, handle, secret),
        group_concurrency=_concurrency("group_concurrency", given.get("group_concurrency")),
        group_rate_limit=_rate_limit("group_rate_limit", given.get("group_rate_limit")),
        in_order_by=key_source("in_order_by", given.get("in_order_by"), function, handle, secret),
        debounce=None if debounce is None else checked_debounce(debounce),
        expires=None if expires is None else checked_expires(expires),
        has_extras=any(each is not None for each in extras),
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


def _check_combination(given: Mapping[str, object]) -> None:
    for limit in ("group_concurrency", "group_rate_limit"):
        if given.get(limit) is not None and given.get("group_by") is None:
            raise InvalidValue(
                f'{limit} is for each group, but the task has none: add group_by="customer", or '
                f"limit the whole task with {limit.removeprefix('group_')}="
            )
    for merging in ("unique", "debounce"):
        if given.get(merging) and given.get("in_order_by") is not None:
            raise InvalidValue(
                f"in_order_by runs every job, and {merging} merges them: give one or the other"
            )


def _concurrency(option: str, value: object) -> int | None:
    return None if value is None else options.integer(option, value)


def _rate_limit(option: str, value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) != 2:
        what = "a pair (jobs, seconds), such as (100, 60)"
        raise InvalidType(options.expected(option, what, value))
    window = options.seconds(f"the window of {option}", value[1], positive=True)
    return options.integer(f"the jobs of {option}", value[0]), max(micros(window), 1)


def _aliases(handle: str, value: object) -> tuple[str, ...]:
    aliases = tuple(map(check_handle, options.names("aliases", value)))
    if handle in aliases:
        raise InvalidValue(f"aliases= lists the names that {handle} had before, not its own")
    return aliases
