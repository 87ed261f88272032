"""From a checked call and its options to the record that is stored."""

import json
from collections.abc import Container, Mapping, Sequence

from ..core import json_text
from ..core.errors import InvalidType, InvalidValue
from ..core.keys import stored_key
from ..core.model import DEFAULT_DEADLINE, IN_ORDER, Extras, NewJob
from ..runtime.blocked import now_on_callers_thread
from .catalog import Catalog
from .definition import Definition
from .grouping import arguments_for, stored_group
from .settings import Settings
from .using import MOST_AT_ONCE, NO_DEBOUNCE, CallOptions

LONGEST_METADATA = 16_384
# One call is one transaction, and other processes wait only so long for the write lock.
MOST_BYTES_AT_ONCE = 64 * 2**20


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
        if definition.in_order_by is not None:
            check_keys(children, {(job.task, job.unique_key)})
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
    debounce, longest_debounce = given.debounce or definition.debounce or NO_DEBOUNCE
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


def check_keys(children: Sequence[NewJob], held: Container[tuple[int, str | None]]) -> None:
    """Refuse children that would wait for a task's key, which a job above them holds."""
    for child in children:
        if child.unique_key and (child.task, child.unique_key) in held:
            raise InvalidValue(
                "a child has the task and the key of its parent or of a job above that, so each "
                "would wait for the other"
            )
        check_keys(child.children or (), held)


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
