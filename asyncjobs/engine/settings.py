"""What `JobQueue(...)` was told, checked once."""

import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core import options
from ..core.errors import InvalidType, InvalidValue
from ..core.reenable import Actions, parse

REENABLE_VARIABLE = "JOBS_JOB_REENABLE"

# The first argument is the running job.
Middleware = Callable[[Any, Callable[[], Awaitable[Any]]], Awaitable[Any]]


@dataclass(frozen=True)
class Settings:
    """The checked options of `JobQueue(...)`, with durations in seconds."""

    concurrency: int
    threads: int
    processes: int
    reenable: Actions | None
    durability: str
    keep_done: float | None
    grace: float
    middlewares: tuple[Middleware, ...]
    metadata: Callable[[], Mapping[str, str] | None] | None
    # Whether this is one of the processes of `run --procs`.
    has_siblings: bool = False

    def reenable_actions(self) -> Actions | None:
        """The re-enable list that a queue opened now is configured with."""
        if self.reenable is not None:
            return self.reenable
        text = os.environ.get(REENABLE_VARIABLE, "")
        return parse_reenable(REENABLE_VARIABLE, text) if text.strip() else None


def parse_reenable(source: str, actions: str | Iterable[str]) -> Actions:
    try:
        parsed = parse(actions)
    except InvalidValue as error:
        raise InvalidValue(f"{source}: {error}") from None
    if not parsed.names_tasks:
        raise InvalidValue(
            f"{source} is {actions!r}, which names no task, so no stuck job would ever come back. "
            "Start it with `all`, or write `-all` if that is what you mean."
        )
    return parsed


def check_middlewares(value: Iterable[Middleware]) -> tuple[Middleware, ...]:
    found = tuple(value) if isinstance(value, Iterable) else None
    if found is None or not all(map(callable, found)):
        what = "a list of functions such as `async def wrap(job, call)`"
        raise InvalidType(options.expected("middlewares", what, value))
    return found


def check_processes(value: int | None) -> int:
    """By default one for each core that this process may use."""
    if value is not None:
        return options.integer("processes", value)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
