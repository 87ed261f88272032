"""The options of `task.using(...)`, and the calls that `task.call(...)` makes with them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import Any, Generic, TypedDict, TypeVar

from ..core import options
from ..core.errors import InvalidType, InvalidValue
from ..core.keys import stored_key
from ..core.model import micros
from ..core.options import Duration
from ..core.standard import standard
from ..core.steps import MOST_LEVELS
from .definition import Definition, check_priority
from .grouping import Key, key_text, stored_group
from .timing import checked_debounce, checked_expires, checked_moment

R_co = TypeVar("R_co", covariant=True)

NO_DEBOUNCE = (0, 0)
# One call is one transaction, and other processes wait only so long for the write lock.
MOST_AT_ONCE = 250_000


class UsingOptions(TypedDict, total=False):
    """The options of `task.using(...)`. `None` leaves one as it was."""

    delay: Duration | None
    run_at: datetime | None
    priority: int | None
    unique_key: Key | None
    idempotency_key: Key | None
    group: Key | None
    debounce: Duration | tuple[Duration, Duration] | None
    expires: Duration | None
    connection: object
    after: "Iterable[Call[Any]] | None"
    deadline: Duration | None


@dataclass(frozen=True, slots=True)
class CallOptions:
    """What `using` was told, checked. Durations and times are in microseconds."""

    priority: int
    delay: int = 0
    run_at: int | None = None
    unique_key: str | None = None
    connection: object = None
    after: "tuple[Call[Any], ...] | None" = None
    deadline: int | None = None
    # Each of these is `None` unless it replaces the task's own.
    idempotency_key: str | None = None
    group_key: str | None = None
    debounce: tuple[int, int] | None = None
    expires: int | None = None
    has_extras: bool = False

    def changed(self, defined: Mapping[str, Definition], given: UsingOptions) -> "CallOptions":
        options.refuse_unknown("using()", given, UsingOptions.__annotations__)
        delay, run_at, debounce = given.get("delay"), given.get("run_at"), given.get("debounce")
        if [delay, run_at, debounce].count(None) < 2:
            raise InvalidValue(
                "a job has one due time: give delay=, run_at= or debounce=, not two of them"
            )
        new = self
        # A due time that is given with the call takes the place of a debounce.
        if delay is not None:
            new = replace(
                new,
                delay=micros(options.seconds("delay", delay)),
                run_at=None,
                debounce=NO_DEBOUNCE,
            )
        if run_at is not None:
            moment = checked_moment("run_at", standard(run_at))
            new = replace(new, run_at=moment, debounce=NO_DEBOUNCE)
        if debounce is not None:
            times = checked_debounce(debounce)
            new = replace(new, delay=0, run_at=None, debounce=times, has_extras=True)
        if (priority := given.get("priority")) is not None:
            new = replace(new, priority=check_priority(priority))
        if (key := given.get("unique_key")) is not None:
            new = replace(new, unique_key=stored_key(key_text("unique_key", key)))
        if (key := given.get("idempotency_key")) is not None:
            key = stored_key(key_text("idempotency_key", key))
            new = replace(new, idempotency_key=key, has_extras=True)
        if (group := given.get("group")) is not None:
            new = replace(new, group_key=stored_group(group), has_extras=True)
        if (expires := given.get("expires")) is not None:
            new = replace(new, expires=checked_expires(expires), has_extras=True)
        if (connection := given.get("connection")) is not None:
            new = replace(new, connection=connection)
        if (after := given.get("after")) is not None:
            new = replace(new, after=checked_children(defined, after, "after="))
            if max((call.levels for call in new.after or ()), default=0) > MOST_LEVELS:
                raise InvalidValue(f"after= may nest at most {MOST_LEVELS} levels of children")
        if (deadline := given.get("deadline")) is not None:
            if new.after is None:
                raise InvalidValue("deadline= bounds the wait for after=, which is missing")
            new = replace(new, deadline=micros(options.seconds("deadline", deadline)))
        return new


@dataclass(frozen=True, slots=True)
class Call(Generic[R_co]):
    """A checked call of a task that is not stored yet, for `job.run` or `using(after=[...])`."""

    definition: Definition
    arguments: str = field(repr=False)
    options: CallOptions

    @property
    def levels(self) -> int:
        """How many levels of jobs it makes."""
        after = self.options.after
        return 1 + max(call.levels for call in after) if after else 1


def checked_children(
    defined: Mapping[str, Definition], calls: object, given_to: str
) -> tuple[Call[Any], ...]:
    what = f"{given_to} takes a list of calls, as in [resize.call(path)]"
    if not isinstance(calls, Iterable):
        raise InvalidType(f"{what}, not a {type(calls).__name__}")
    children = tuple(islice(calls, MOST_AT_ONCE + 1))
    if len(children) > MOST_AT_ONCE:
        raise InvalidValue(f"{given_to} takes at most {MOST_AT_ONCE:,} calls: give each more work")
    for child in children:
        if not isinstance(child, Call):
            raise InvalidType(f"{what}, but it holds a {type(child).__name__}")
        handle = child.definition.handle
        if defined.get(handle) is not child.definition:
            raise InvalidValue(f"{given_to} was given a call of {handle}, a task of another queue")
        if child.options.connection is not None:
            raise InvalidValue(
                "children are stored with their parent: give connection= to the parent"
            )
        if child.options.idempotency_key is not None:
            raise InvalidValue(
                "a child is stored once for its parent, so it takes no idempotency_key: give that "
                "to the parent"
            )
    return children
