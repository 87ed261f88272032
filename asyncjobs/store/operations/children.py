"""Cancelling the descendants of a parent that was cancelled or has reached its deadline.

The first chunk is cancelled together with the parent. If children are left, the parent is marked
in `cancels_children`, so that any process can finish the work after a crash. Until then,
a claim cancels the children that it meets, so none of them starts.
"""

from collections.abc import Collection, Sequence
from functools import partial

from ...core import transitions
from ...core.model import CANCELLED, DONE, ITS_CANCELLATION, RUNNING, JobRow
from ...core.waits import WhenDue
from ..base import Store
from ..schema.tables import CANCELS_CHILDREN
from ..sql import CHUNK, Change, Operation, Query, Transaction
from . import effects, rows, waking
from .chunker import Chunker
from .chunking import first_chunk

# A running child that has been asked to stop is left to its runner.
_UNCANCELLED = f"state < {DONE} AND awaits <> {ITS_CANCELLATION}"


def cancel(tx: Transaction, parents: Sequence[JobRow], share: float = 1.0) -> Operation[set[int]]:
    """Cancel a chunk of the descendants of locked parents. Returns the parents that have more."""
    if not parents:
        return set()
    ids = [parent.id for parent in parents]
    live = yield Query(
        f"SELECT id FROM asyncjobs_jobs WHERE parent IN :parents AND {_UNCANCELLED} "
        f"LIMIT {CHUNK + 1}",
        parents=ids,
    )
    chunk = yield from first_chunk([job_id for (job_id,) in live], share)
    deeper = yield from _cancel(tx, chunk, parents, share - len(chunk) / CHUNK)
    if len(chunk) == len(live):
        return deeper
    found = yield Query(
        f"""SELECT id FROM asyncjobs_jobs AS job WHERE id IN :parents AND (
            SELECT state FROM asyncjobs_jobs WHERE parent = job.id AND {_UNCANCELLED} LIMIT 1
        ) IS NOT NULL""",
        parents=ids,
    )
    unfinished = [parent for (parent,) in found]
    yield from _mark(unfinished, 1)
    return deeper.union(unfinished)


def time_is_up(tx: Transaction, ids: Sequence[int]) -> Operation[int]:
    """Deal with parents that are due while they wait for children. Returns how many moved on."""
    if not ids:
        return 0
    yield from tx.lock_queue()
    late = [job for job in (yield from rows.lock(ids)) if _wants_no_children(job, tx.now)]
    unfinished = yield from cancel(tx, late)
    if patient := [job for job in late if _when_due(job) == WhenDue.ABANDON_CHILDREN]:
        running = yield Query(
            f"SELECT id FROM asyncjobs_jobs WHERE parent IN :parents AND state + 0 = {RUNNING}",
            parents=[job.id for job in patient],
        )
        yield from _cancel(tx, [job for (job,) in running], patient, 0, stuck=True)
    moved = [job for job in ids if job not in unfinished]
    yield from waking.wake_parents(tx, moved)
    asleep = [job for job in (yield from rows.lock(moved)) if transitions.waits_of(job)]
    yield from rows.update(tx, [(job, transitions.due(job, tx.now)) for job in asleep])
    return len(moved)


def still_wanted(tx: Transaction, jobs: list[JobRow]) -> Operation[list[JobRow]]:
    """Those of these locked jobs that may start. The others are cancelled."""
    if not any(job.parent for job in jobs):
        return jobs
    marked = yield from rows.select(CANCELS_CHILDREN, rows.BRIEF_COLUMNS)
    parents = {parent.id: parent for parent in marked if _wants_no_children(parent, tx.now)}
    if unwanted := [job.id for job in jobs if job.parent in parents]:
        yield from tx.lock_queue()
        yield from _cancel(tx, unwanted, parents.values(), 0)
    return [job for job in jobs if job.parent not in parents]


async def finish_cancelling(store: Store, since: int = 0) -> bool:
    """Cancel the children that are left of the parents from that id on. Says if any were."""
    parents = [parent for parent in await store.read(_marked) if parent >= since]
    found, chunker = bool(parents), Chunker(store)
    while parents:
        parents = await chunker.write(partial(_cancel_next_chunk, ids=parents))
    return found


def _marked(tx: Transaction) -> Operation[list[int]]:
    found = yield Query(f"SELECT id FROM asyncjobs_jobs WHERE {CANCELS_CHILDREN}")
    return [parent for (parent,) in found]


def _cancel_next_chunk(tx: Transaction, share: float, ids: list[int]) -> Operation[list[int]]:
    yield from tx.lock_queue()
    chunk = yield from first_chunk(ids, share)
    parents = [job for job in (yield from rows.lock(chunk)) if _wants_no_children(job, tx.now)]
    unfinished = yield from cancel(tx, parents, share)
    yield from _mark([parent for parent in chunk if parent not in unfinished], None)
    return [*unfinished, *ids[len(chunk) :]]


def _wants_no_children(parent: JobRow, now: int) -> bool:
    """Whether it is cancelled or past its deadline.

    Its mark does not prove that: it may have run since, and have a new child.
    """
    return parent.state == CANCELLED or (parent.run_at <= now and _when_due(parent) != WhenDue.WAKE)


def _when_due(parent: JobRow) -> int:
    waits = transitions.waits_of(parent)
    return WhenDue.WAKE if waits is None else waits.when_due


def _cancel(
    tx: Transaction,
    ids: Sequence[int],
    parents: Collection[JobRow],
    share: float,
    stuck: bool = False,
) -> Operation[set[int]]:
    """Cancel these children, and `share` of a chunk of theirs. Returns those that have more."""
    reasons = {parent.id: _reason(parent) for parent in parents}
    moves = [
        (job, transitions.cancelled(job, reasons[job.parent or 0], tx.now, stuck=stuck))
        for job in (yield from rows.lock(ids))
    ]
    yield from effects.write(tx, moves)
    with_children = [new for old, new in moves if new.children and new.state != old.state]
    if share * CHUNK >= 1:
        return (yield from cancel(tx, with_children, share))
    yield from _mark([job.id for job in with_children], 1)
    return {job.id for job in with_children}


def _mark(parents: list[int], mark: int | None) -> Operation[None]:
    if parents:
        yield Change(
            "UPDATE asyncjobs_jobs SET cancels_children = :mark WHERE id IN :ids",
            mark=mark,
            ids=parents,
        )


def _reason(parent: JobRow) -> str:
    if parent.state == CANCELLED:
        return f"its parent, job {parent.id}, was cancelled"
    return f"the deadline of its parent, job {parent.id}, passed"
