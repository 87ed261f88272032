"""Retrying jobs. A parent resumes, together with those of its children that it still needs."""

from collections.abc import Sequence

from ....core import transitions
from ....core.model import (
    CANCELLED,
    DONE,
    FAILED,
    ITS_CANCELLATION,
    NOTHING,
    RUNNING,
    JobFilter,
    JobRow,
)
from ....core.waits import Waits
from ...base import Store
from ...sql import Change, Operation, Query, Transaction, chunks
from .. import changes, children, rows, steps
from ..chunker import Chunker
from ..reports import searching
from . import bulk

# A child that was asked to stop may have succeeded meanwhile.
_UNSUCCESSFUL = JobFilter(states=(FAILED, CANCELLED))


async def retry(store: Store, wanted: JobFilter) -> int:
    """Returns how many of the wanted jobs it changed."""
    # A cancellation of children that is still under way would otherwise undo the retry.
    await children.finish_cancelling(store)
    chunker = Chunker(store)

    parents: set[int] = set()
    # The parents, and those of their descendants that they need, which no filter has to cover.
    needed: set[int] = set()

    def step(tx: Transaction, ids: Sequence[int]) -> Operation[list[JobRow]]:
        yield from tx.lock_queue()
        theirs = {job for job in ids if job in needed and job not in parents}
        jobs = yield from searching.lock(tx, wanted, [job for job in ids if job not in theirs])
        if theirs:
            jobs += yield from searching.lock(tx, _UNSUCCESSFUL, list(theirs))
        return (yield from _retry(tx, sorted(jobs)))

    async def retry_these(ids: Sequence[int]) -> list[JobRow]:
        return [job for chunk in await chunker.each(ids, step, deletes=True) for job in chunk]

    changed = 0
    # These may have failed again by the time that their parents are retried.
    retried_children: set[int] = set()
    async for ids in bulk.matching_ids(store, wanted):
        parents.update(await store.read(_ended_parents, ids))
        retried = await retry_these([job for job in ids if job not in parents])
        retried_children.update(job.id for job in retried if job.parent)
        changed += len(retried)
    needed.update(level := list(parents))
    while level:
        found = [await store.read(_needed_children, ids) for ids in chunks(level)]
        needed.update(level := [child for chunk in found for child in chunk])
    # Children have higher ids, and go first: a parent must not run before they are live again.
    for ids in chunks(sorted(needed - retried_children, reverse=True)):
        await store.write(_withdraw_cancellations, [job for job in ids if job not in parents])
        changed += sum(job.id in parents for job in await retry_these(ids))
    return changed


def _retry(tx: Transaction, jobs: list[JobRow]) -> Operation[list[JobRow]]:
    yield from rows.delete_records([job.id for job in jobs if transitions.starts_over(job)])
    firsts = yield from steps.first_children([job.id for job in jobs if job.children])
    moves = [(job, transitions.retried(job, tx.now, firsts.get(job.id))) for job in jobs]
    return (yield from changes.apply(tx, moves))


def _ended_parents(tx: Transaction, ids: Sequence[int]) -> Operation[list[int]]:
    sql = f"SELECT id FROM asyncjobs_jobs WHERE id IN :ids AND children > 0 AND +state >= {DONE}"
    return [job for (job,) in (yield Query(sql, ids=list(ids)))]


def _needed_children(tx: Transaction, ids: Sequence[int]) -> Operation[list[int]]:
    """The children that were cancelled with these jobs, or whose failure ended them."""
    jobs = yield from rows.select("id IN :ids AND children > 0", rows.BRIEF_COLUMNS, ids=list(ids))
    blamed = {
        (child, job.id)
        for job in jobs
        if job.state == FAILED and not transitions.starts_over(job)
        for child, _ in Waits.read(job.waits_for).children
    }
    failed = yield Query(
        f"SELECT id, parent FROM asyncjobs_jobs WHERE id IN :ids AND +state >= {FAILED}",
        ids=[child for child, _ in blamed],
    )
    cancelled = yield Query(
        f"""SELECT id FROM asyncjobs_jobs AS job WHERE parent IN :ids AND (
            state + 0 = {CANCELLED}
                AND +finished_at >= (SELECT finished_at FROM asyncjobs_jobs WHERE id = job.parent)
            OR state + 0 = {RUNNING} AND +awaits = {ITS_CANCELLATION}
        )""",
        ids=[job.id for job in jobs if job.state == CANCELLED],
    )
    needed = [child for child, parent in failed if (child, parent) in blamed]
    return needed + [child for (child,) in cancelled]


def _withdraw_cancellations(tx: Transaction, ids: list[int]) -> Operation[None]:
    """Let running children go on. One that its runner has stopped already is queued again."""
    yield Change(
        f"UPDATE asyncjobs_jobs SET awaits = {NOTHING} "
        f"WHERE id IN :ids AND +state = {RUNNING} AND +awaits = {ITS_CANCELLATION}",
        ids=ids,
    )
