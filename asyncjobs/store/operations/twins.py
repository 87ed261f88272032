"""Unique keys: at most one job waits for each task and key."""

from collections.abc import Sequence

from ...core import transitions
from ...core.model import RUNNING, JobRow, NewJob
from ..schema.tables import WAITING_TWIN
from ..sql import Operation, Rows, Transaction, chunks
from . import effects, rows, steps
from .lines import lines
from .rows import Move

Key = tuple[int, str | None]

# The job that waits with the key of a row `wanted`.
ITS_TWIN = f"""SELECT id FROM asyncjobs_jobs
WHERE task = wanted.task AND unique_key = wanted.unique_key AND {WAITING_TWIN}"""


def insert_or_merge(
    tx: Transaction, calls: Sequence[NewJob], jobs: Sequence[JobRow]
) -> Operation[list[JobRow]]:
    """Store the new jobs of some calls. One whose twin waits, or comes earlier, is merged onto it.

    The unique index decides a race for a key, and the loser's transaction starts again.
    """
    yield from tx.wait_briefly()
    keys = [_key(job) if transitions.is_waiting_twin(job) else None for job in jobs]
    locked = yield from _twins([key for key in keys if key], "FOR UPDATE")
    # A twin may have been claimed while this waited for its lock.
    stored = {_key(twin): twin for twin in locked if transitions.is_waiting_twin(twin)}
    if len(stored) < len(locked):
        tx.took_needless_lock()
    merged = dict(stored)
    # Each job that needs a row of its own: by key, or by position when it has none.
    fresh: dict[Key | int, JobRow] = {}
    for position, (key, call, job) in enumerate(zip(keys, calls, jobs, strict=True)):
        longest_debounce = call.extras.longest_debounce if call.extras else None
        if key in stored:
            merged[key] = transitions.merged(merged[key], job, tx.now, longest_debounce)
        elif key in fresh:
            fresh[key] = transitions.merged(fresh[key], job, tx.now, longest_debounce)
        else:
            fresh[key or position] = job
    yield from effects.write(tx, [(stored[key], merged[key]) for key in stored])
    inserted = yield from rows.insert(lines.lined_up(list(fresh.values())))
    by_name = dict(zip(fresh, inserted, strict=True))
    return [merged[key] if key in stored else by_name[key or at] for at, key in enumerate(keys)]


def protect_begun(changes: Sequence[Move]) -> Operation[list[Move]]:
    """The same changes, except that a job which returns with work done keeps its key."""
    returning = {
        new.id: bool(new.children or new.checkpoint or transitions.is_in_order(new))
        for old, new in changes
        if new.unique_key and new.state < RUNNING <= old.state
    }
    if unknown := [job for job, has_begun in returning.items() if not has_begun]:
        returning |= dict.fromkeys((yield from steps.having_any(unknown)), True)
    return [
        (old, transitions.returned(new, returning[new.id]) if new.id in returning else new)
        for old, new in changes
    ]


def supersede(tx: Transaction, changes: Sequence[Move]) -> Operation[list[Move]]:
    """The same changes, except that a job returning to the queue gives way to its waiting twin."""
    returning = [
        new
        for old, new in changes
        if transitions.is_waiting_twin(new) and not transitions.is_waiting_twin(old)
    ]
    if not returning:
        return list(changes)
    by_id = {old.id: (old, new) for old, new in changes}
    waiting: dict[Key, int] = {}
    # Not locked, since an app may hold that lock. A twin that is claimed meanwhile does the work.
    for twin in (yield from _twins(list(map(_key, returning)))):
        if transitions.is_waiting_twin(by_id.setdefault(twin.id, (twin, twin))[1]):
            waiting[_key(twin)] = twin.id
    crashed: list[tuple[JobRow, int]] = []
    # Newest first: among several that return together, it has the latest arguments.
    for job in sorted(returning, reverse=True):
        twin_id = waiting.setdefault(_key(job), job.id)
        if twin_id != job.id:
            by_id[job.id] = (by_id[job.id][0], transitions.superseded(job, twin_id, tx.now))
            if job.crashes is not None:
                crashed.append((job, twin_id))
    if crashed:
        yield from _pass_on_crashes(crashed, by_id)
    return list(by_id.values())


def _pass_on_crashes(
    crashed: Sequence[tuple[JobRow, int]], changes: dict[int, Move]
) -> Operation[None]:
    """Give each twin its job's crashes, or a key that is enqueued often could crash for ever."""
    ids = [twin_id for _, twin_id in crashed]
    locked = set((yield from rows.select("id IN :ids FOR UPDATE SKIP LOCKED", ids=ids)))
    for job, twin_id in crashed:
        old, new = changes[twin_id]
        if old in locked:
            changes[twin_id] = old, transitions.superseding(new, job)


def _key(job: JobRow) -> Key:
    return job.task, job.unique_key


def _twins(keys: Sequence[Key], lock: str = "") -> Operation[list[JobRow]]:
    found: list[JobRow] = []
    for chunk in chunks(keys):
        tasks, texts = zip(*chunk, strict=True)
        found += yield from rows.select(
            f"id IN (SELECT ({ITS_TWIN}) FROM :wanted AS wanted) ORDER BY id {lock}",
            wanted=Rows(task=tasks, unique_key=texts),
        )
    return found
