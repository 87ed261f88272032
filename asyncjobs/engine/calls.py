"""From a checked call and its options to the record that is stored."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import Any, Generic, TypedDict, TypeVar

from ..core import json_text, options
from ..core.errors import InvalidType, InvalidValue
from ..core.keys import stored_key
from ..core.model import DEFAULT_DEADLINE, IN_ORDER, Extras, NewJob, from_datetime, micros
from ..core.options import Duration
from ..core.standard import standard
from ..core.steps import MOST_LEVELS
from ..runtime.blocked import now_on_callers_thread
from .catalog import Catalog
from .definition import Definition, check_priority
from .grouping import Key, arguments_for, checked_debounce, checked_expires, key_text, stored_group
from .settings import Settings

R_co = TypeVar("R_co", covariant=True)

_NO_DEBOUNCE = (0, 0)
LONGEST_METADATA = 16_384
# One call is one transaction, and other processes wait only so long for the write lock.
MOST_AT_ONCE = 250_000
MOST_BYTES_AT_ONCE = 64 * 2**20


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
                debounce=_NO_DEBOUNCE,
            )
        if run_at is not None:
            moment = checked_moment("run_at", standard(run_at))
            new = replace(new, run_at=moment, debounce=_NO_DEBOUNCE)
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


def new_job(
    catalog: Catalog,
    definition: Definition,
    arguments: str,
    given: CallOptions,
    metadata: str | None,
) -> NewJob:
    key = given.unique_key
    if key is None and definition.unique:
        key = catalog.key_of(definition, arguments)
    children = None
    if given.after is not None:
        children = tuple(
            new_job(catalog, child.definition, child.arguments, child.options, metadata)
            for child in given.after
        )
    job = NewJob(
        catalog.ids[definition.handle],
        arguments,
        given.priority,
        definition.max_attempts,
        metadata,
        key,
        given.delay,
        given.run_at,
        children,
        DEFAULT_DEADLINE if given.deadline is None else given.deadline,
    )
    if definition.has_extras or given.has_extras:
        job = _with_extras(job, definition, given)
    if children:
        check_size([job])
    return job


def _with_extras(job: NewJob, definition: Definition, given: CallOptions) -> NewJob:
    handle, key, delay = definition.handle, job.unique_key, job.delay
    group_by, in_order_by = None if given.group_key else definition.group_by, definition.in_order_by
    named = arguments_for([group_by, in_order_by], job.arguments, definition.signature)
    if in_order_by is not None:
        if key is not None:
            raise InvalidValue(
                f"{handle} runs every job in order, and unique_key would merge them: to store a "
                "call only once, give idempotency_key= instead"
            )
        key = IN_ORDER + stored_key(in_order_by.key(named))
    debounce, longest_debounce = given.debounce or definition.debounce or _NO_DEBOUNCE
    if debounce:
        if job.unique_key is None:
            raise InvalidValue(
                f"debounce puts off the job with the same key, but this call of {handle} has none: "
                "give the task unique=True, or the call using(unique_key=...)"
            )
        delay = debounce
    extras = Extras(
        given.group_key if group_by is None else stored_group(group_by.key(named)),
        given.idempotency_key,
        given.expires or definition.expires,
        longest_debounce if debounce else None,
    )
    return job._replace(unique_key=key, delay=delay, extras=extras)


def check_size(calls: Sequence[NewJob]) -> None:
    """Refuse an all-or-nothing enqueue that would hold the write lock for too long."""
    jobs = [*calls, *(job for call in calls if call.children for job in call.descendants())]
    size = sum(json_text.sizes([job.arguments for job in jobs]))
    size += sum([len(job.metadata) for job in jobs if job.metadata])
    if len(jobs) - len(calls) > MOST_AT_ONCE or size > MOST_BYTES_AT_ONCE:
        raise InvalidValue(
            f"these {len(jobs):,} jobs hold {size / 2**20:.0f} MiB of arguments and metadata, and "
            f"one call stores at most {MOST_AT_ONCE:,} children and "
            f"{MOST_BYTES_AT_ONCE // 2**20} MiB, so none was stored: "
            "enqueue them in parts"
        )


def current_metadata(settings: Settings) -> str | None:
    """What the queue's `metadata()` says in the caller's context, ready to store."""
    source = settings.metadata
    found = None if source is None else now_on_callers_thread(source)
    if found is None:
        return None
    if not isinstance(found, Mapping) or not all(
        isinstance(text, str) for pair in found.items() for text in pair
    ):
        raise InvalidType("metadata() must return a dict whose keys and values are strings")
    text = json.dumps(dict(found))
    if len(text) > LONGEST_METADATA:
        raise InvalidValue(
            f"metadata() returned {len(text)} bytes; the limit is {LONGEST_METADATA}"
        )
    return text if found else None


def checked_moment(option: str, moment: object) -> int:
    if not isinstance(moment, datetime):
        raise InvalidType(options.expected(option, "a datetime (delay= takes seconds)", moment))
    if moment.utcoffset() is None:
        raise InvalidValue(
            f"{option}={moment.isoformat()} has no time zone, so it could be any of many moments: "
            "add one, as in datetime.now(UTC) or .astimezone()"
        )
    if not 1970 < moment.year < 9999:
        raise InvalidValue(f"{option} must be in the years 1971 to 9998, not {moment.year}")
    return from_datetime(moment)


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
