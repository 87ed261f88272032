"""From a checked call and its options to the record that is stored."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import TypedDict
from uuid import UUID

from ..core import options
from ..core.errors import InvalidType, InvalidValue
from ..core.model import DEFAULT_DEADLINE, NewJob, from_datetime, micros
from ..core.options import Duration
from ..core.standard import standard
from ..runtime.blocked import now_on_callers_thread
from .catalog import Catalog
from .definition import Definition, check_priority
from .settings import Settings

LONGEST_METADATA = 16_384
# One call is one transaction, and other processes wait only so long for the write lock.
MOST_AT_ONCE = 250_000
MOST_BYTES_AT_ONCE = 64 * 2**20


class UsingOptions(TypedDict, total=False):
    """The options of `task.using(...)`. `None` leaves one as it was."""

    delay: Duration | None
    run_at: datetime | None
    priority: int | None
    unique_key: str | int | UUID | None
    connection: object
    after: "Iterable[Call] | None"
    deadline: Duration | None


@dataclass(frozen=True, slots=True)
class CallOptions:
    """What `using` was told, checked. Durations and times are in microseconds."""

    priority: int
    delay: int = 0
    run_at: int | None = None
    unique_key: str | None = None
    connection: object = None
    after: "tuple[Call, ...] | None" = None
    deadline: int | None = None

    def changed(self, defined: Mapping[str, Definition], given: UsingOptions) -> "CallOptions":
        options.refuse_unknown("using()", given, UsingOptions.__annotations__)
        delay, run_at = given.get("delay"), given.get("run_at")
        if delay is not None and run_at is not None:
            raise InvalidValue("a job has one due time: give delay= or run_at=, not both")
        new = self
        if delay is not None:
            new = replace(new, delay=micros(options.seconds("delay", delay)), run_at=None)
        if run_at is not None:
            new = replace(new, run_at=_moment(standard(run_at)))
        if (priority := given.get("priority")) is not None:
            new = replace(new, priority=check_priority(priority))
        if (key := given.get("unique_key")) is not None:
            new = replace(new, unique_key=_key(standard(key)))
        if (connection := given.get("connection")) is not None:
            new = replace(new, connection=connection)
        if (after := given.get("after")) is not None:
            new = replace(new, after=_children(defined, after))
        if (deadline := given.get("deadline")) is not None:
            if new.after is None:
                raise InvalidValue("deadline= bounds the wait for after=, which is missing")
            new = replace(new, deadline=micros(options.seconds("deadline", deadline)))
        return new


@dataclass(frozen=True, slots=True)
class Call:
    """A checked call of a task that is not stored yet, for `using(after=[...])`."""

    definition: Definition
    arguments: str = field(repr=False)
    options: CallOptions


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
    if children:
        check_size([job])
    return job


def check_size(calls: Sequence[NewJob]) -> None:
    """Refuse an all-or-nothing enqueue that would hold the write lock for too long."""
    jobs = [job for call in calls for job in (call, *(call.children or ()))]
    size = sum([len(job.arguments) + len(job.metadata or "") for job in jobs])
    if len(jobs) - len(calls) > MOST_AT_ONCE or size > MOST_BYTES_AT_ONCE:
        raise InvalidValue(
            f"these {len(jobs):,} jobs hold {size / 2**20:.0f} MiB of arguments and metadata, and "
            f"one call stores at most {MOST_AT_ONCE:,} children and "
            f"{MOST_BYTES_AT_ONCE // 2**20} MiB, so none was stored: "
            "enqueue them in parts"
        )


def bare_job(catalog: Catalog, definition: Definition, metadata: str | None = None) -> NewJob:
    """A call without arguments or options, as schedules and sequences make them."""
    arguments = definition.signature.encode_call((), {})
    return new_job(catalog, definition, arguments, CallOptions(definition.priority), metadata)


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


def _moment(run_at: object) -> int:
    if not isinstance(run_at, datetime):
        raise InvalidType(options.expected("run_at", "a datetime (delay= takes seconds)", run_at))
    if run_at.utcoffset() is None:
        raise InvalidValue(
            f"run_at={run_at.isoformat()} has no time zone, so it could be any of many moments: "
            "add one, as in datetime.now(UTC) or .astimezone()"
        )
    if not 1970 < run_at.year < 9999:
        raise InvalidValue(f"run_at must be in the years 1971 to 9998, not {run_at.year}")
    return from_datetime(run_at)


def _key(key: object) -> str:
    if isinstance(key, bool) or not isinstance(key, str | int | UUID):
        raise InvalidType(
            f"unique_key must be a string, an integer or a UUID, not {type(key).__name__}"
        )
    # Quoted, so that it is ASCII and differs from any key taken from arguments.
    text = json.dumps(str(key))
    return text if len(text) <= 64 else f'"{hashlib.sha256(text.encode()).hexdigest()}'


def _children(defined: Mapping[str, Definition], after: object) -> tuple[Call, ...]:
    what = "a list of calls, as in [resize.call(path)]"
    if not isinstance(after, Iterable):
        raise InvalidType(f"after must be {what}, not {type(after).__name__}")
    children = tuple(islice(after, MOST_AT_ONCE + 1))
    if len(children) > MOST_AT_ONCE:
        raise InvalidValue(f"after= takes at most {MOST_AT_ONCE:,} calls: give each more work")
    for child in children:
        if not isinstance(child, Call):
            raise InvalidType(f"after must be {what}, but it holds a {type(child).__name__}")
        handle = child.definition.handle
        if defined.get(handle) is not child.definition:
            raise InvalidValue(f"after= holds a call of {handle}, a task of another queue")
        if child.options.after is not None or child.definition.is_sequence:
            raise InvalidValue(
                f"after= holds a call of {handle} that has children: batches do not nest"
            )
        if child.options.connection is not None:
            raise InvalidValue(
                "children are stored with their parent: give connection= to the parent"
            )
    return children
