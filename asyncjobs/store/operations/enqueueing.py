"""Storing new jobs."""

from collections.abc import Sequence

from ...core import transitions
from ...core.model import JobRow, NewJob
from ..sql import Operation, Rows, Transaction, chunks
from . import rows, twins
from .lines import lines

# The job that has the idempotency key of a row `wanted`.
WITH_ITS_IDEMPOTENCY_KEY = """SELECT id FROM asyncjobs_jobs
WHERE task = wanted.task AND idempotency_key = wanted.idempotency_key"""


def enqueue(
    tx: Transaction, calls: Sequence[NewJob], is_all: bool = False
) -> Operation[list[JobRow]]:
    """Store calls with their children. Returns a job for each call, in order.

    `is_all` says that the transaction does nothing else.
    """
    now = tx.now
    if not any([call.unique_key or call.extras or call.children for call in calls]):  # noqa: C419 - a list is faster on this hot path
        stored: list[JobRow] = []
        # A chunk at a time, so that the garbage collector never meets most of these rows.
        for chunk in chunks(calls):
            jobs = [transitions.created(call, now) for call in chunk]
            stored += yield from rows.insert(jobs, is_all=is_all and len(calls) == len(chunk))
        return stored
    jobs = [transitions.created(call, now) for call in calls]
    is_all = is_all and not any(call.children for call in calls)
    twin_keys = [(job.task, job.unique_key) for job in jobs if transitions.is_waiting_twin(job)]
    once_keys = [(job.task, job.idempotency_key) for job in jobs if job.idempotency_key]
    if is_all and (keys := twin_keys + once_keys) and _may_insert_at_once(tx, keys):
        return (yield from rows.insert(lines.lined_up(jobs), is_all=True))
    if once_keys:
        return (yield from _enqueue_once(tx, calls, jobs))
    return (yield from _store(tx, calls, jobs, is_all))


def add_children(
    tx: Transaction, children: Sequence[tuple[int, NewJob]]
) -> Operation[list[JobRow]]:
    """Store jobs, each given with its parent's id, and their own children."""
    if not children:
        return []
    jobs = [transitions.created(call, tx.now, parent) for parent, call in children]
    return (yield from _store(tx, [call for _, call in children], jobs))


def _may_insert_at_once(tx: Transaction, keys: Sequence[object]) -> bool:
    return len(set(keys)) == len(keys) and tx.assume_keys_are_free()


def _store(
    tx: Transaction, calls: Sequence[NewJob], jobs: Sequence[JobRow], is_all: bool = False
) -> Operation[list[JobRow]]:
    if any(map(transitions.is_waiting_twin, jobs)):
        stored = yield from twins.insert_or_merge(tx, calls, jobs)
    else:
        stored = yield from rows.insert(lines.lined_up(jobs), is_all=is_all)
    children = [
        (job.id, child)
        for call, job in zip(calls, stored, strict=True)
        if call.children
        for child in transitions.children_of(call, tx.now)
    ]
    yield from add_children(tx, children)
    return stored


def _enqueue_once(
    tx: Transaction, calls: Sequence[NewJob], jobs: Sequence[JobRow]
) -> Operation[list[JobRow]]:
    """Store those whose idempotency key is new. The others are answered with the earlier job."""
    yield from tx.wait_briefly()
    known: dict[object, JobRow] = {}
    for chunk in chunks([job for job in jobs if job.idempotency_key]):
        found = yield from rows.select(
            f"id IN (SELECT ({WITH_ITS_IDEMPOTENCY_KEY}) FROM :wanted AS wanted)",
            wanted=Rows(
                task=[job.task for job in chunk],
                idempotency_key=[job.idempotency_key for job in chunk],
            ),
        )
        for job in (yield from rows.with_arguments(found)):
            known[job.task, job.idempotency_key] = job
    # Each job by its key, or by its position when it has none.
    names = [(job.task, job.idempotency_key or at) for at, job in enumerate(jobs)]
    fresh: dict[object, int] = {}
    for at, name in enumerate(names):
        if name not in known:
            fresh.setdefault(name, at)
    positions = fresh.values()
    stored = yield from _store(tx, [calls[at] for at in positions], [jobs[at] for at in positions])
    known.update(zip(fresh, stored, strict=True))
    return [known[name] for name in names]
