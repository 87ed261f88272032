"""Cancelling, purging and pruning, a chunk at a time so that enqueues can go on."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace
from operator import itemgetter
from time import monotonic

from ....core import transitions
from ....core.model import DONE, FAILED, RUNNING, SECOND, JobFilter
from ...base import Store
from ...schema.tables import CANCELS_CHILDREN, EXPIRING
from ...sql import CHUNK, Operation, Query, Transaction, chunks
from .. import changes, children, rows, tallies, waking
from ..chunker import Chunker
from ..lines import lines
from ..recovery import stuck
from ..reports import inspection, searching
from ..rows import Deleted

# The mark on a parent is the only record that its children are still to be cancelled.
_DELETABLE = f"NOT {CANCELS_CHILDREN}"
_PARENT = "(SELECT id FROM asyncjobs_jobs WHERE id = job.parent {})"
_PRUNABLE = f"{_DELETABLE} AND (parent IS NULL OR {_PARENT.format('')} IS NULL)"
# Until a parent is done, it may yet read its ended children.
_UNNEEDED = (
    f"(parent IS NULL OR +state < {DONE} OR {_PARENT.format(f'AND +state <> {DONE}')} IS NULL)"
)
# A commit may come this long after the time that it gave its jobs.
_LATE_COMMITS = 10 * SECOND
_PRUNE_ALL_EVERY = 3600.0


async def cancel(store: Store, wanted: JobFilter) -> int:
    census: stuck.Census | None = None
    abandoned: Collection[tuple[int, int]] = ()

    def step(tx: Transaction, ids: Sequence[int]) -> Operation[tuple[int, bool]]:
        """Returns how many it changed, and whether any of the jobs has children."""
        yield from tx.lock_queue()
        moves = [
            (
                job,
                transitions.cancelled(
                    job,
                    transitions.CANCEL_REQUESTED,
                    tx.now,
                    stuck=(job.id, job.claim) in abandoned,
                ),
            )
            for job in (yield from searching.lock(tx, wanted, ids))
        ]
        return len((yield from changes.apply(tx, moves))), any(job.children for job, _ in moves)

    chunker, changed = Chunker(store), 0
    async for found in searching.scan(store, wanted):
        if census is None and any(state == RUNNING for _, _, state in found):
            census = await stuck.census(store)
            abandoned = {(job.id, job.claim) for job in census.running if census.is_stuck(job)}
        ids = [job for job, _, _ in found]
        # Checking a search again reads large arguments, which then count as they do for a delete.
        done = await chunker.each(ids, step, deletes=wanted.content is not None)
        changed += sum(count for count, _ in done)
        if any(has_children for _, has_children in done):
            await children.finish_cancelling(store, since=ids[0])
    return changed


async def purge(store: Store, wanted: JobFilter) -> int:
    """Delete the wanted jobs, and say how many.

    Their ended children go too, but the failed ones only if that state is wanted.
    """

    def step(tx: Transaction, ids: Sequence[int]) -> Operation[list[Deleted]]:
        yield from tx.lock_queue()
        if wanted.content is not None:
            ids = [job.id for job in (yield from searching.lock(tx, wanted, ids))]
        where, parameters = inspection.matching(tx, replace(wanted, content=None))
        deleted: list[Deleted] = []
        # One level at a time, since a child is free to go once its parent has gone.
        while level := (
            yield from rows.delete(
                f"id IN :chunk AND {where} AND {_UNNEEDED} AND {_DELETABLE} ORDER BY id FOR UPDATE",
                chunk=list(ids),
                **parameters,
            )
        ):
            deleted += level
            if not any(job.children for job in level):
                break
        live = [job for job in deleted if job.state < DONE]
        yield from tallies.add(tx, [(job.task, tallies.PURGED, job.id) for job in live])
        yield from lines.advance(tx, live)
        yield from waking.wake_parents(tx, {job.parent for job in live if job.parent})
        return deleted

    await children.finish_cancelling(store)
    chunker, parents, count = Chunker(store), [], 0
    async for ids in matching_ids(store, wanted):
        for deleted in await chunker.each(ids, step, deletes=True):
            count += len(deleted)
            parents += [job.id for job in deleted if job.children]
    takes_failed = wanted.states is None or FAILED in wanted.states
    await _delete_children(store, parents, f"+state >= {DONE}" if takes_failed else f"+{EXPIRING}")
    return count


async def count_purgeable(store: Store, wanted: JobFilter) -> int:
    def among(tx: Transaction, ids: Sequence[int]) -> Operation[list[Sequence[int]]]:
        found: list[Sequence[int]] = yield Query(
            f"SELECT id, parent, children, {_UNNEEDED} FROM asyncjobs_jobs AS job WHERE id IN :ids",
            ids=list(ids),
        )
        return sorted(found, key=itemgetter(0))

    count, purged_parents = 0, set()
    async for ids in matching_ids(store, wanted):
        for job, parent, its_children, is_unneeded in await store.read(among, ids):
            if is_unneeded or parent in purged_parents:
                count += 1
                if its_children:
                    purged_parents.add(job)
    return count


class Pruner:
    """Deletes done and cancelled jobs older than `keep`. Children go with their parents."""

    def __init__(self, store: Store, keep: int) -> None:
        self._store = store
        self._keep = keep
        # It goes on from here, so as not to pass over the children of waiting jobs every time.
        self._since = 0
        self._start_again_at = 0.0

    async def prune(self) -> None:
        store, chunker = self._store, Chunker(self._store)
        if monotonic() > self._start_again_at or self._since > store.clock():
            self._since, self._start_again_at = 0, monotonic() + _PRUNE_ALL_EVERY
        while True:
            before = store.clock() - self._keep
            found = await store.read(_old_jobs, self._since, before)
            done = await chunker.each([job for job, _ in found], self._delete, deletes=True)
            deleted = [job for chunk in done for job in chunk]
            parents = [job.id for job in deleted if job.children]
            await _delete_children(store, parents, f"+{EXPIRING}")
            if len(deleted) < len(found):
                return
            if len(found) < CHUNK:
                self._since = max(self._since, before - _LATE_COMMITS)
                return
            self._since = found[-1][1]

    def _delete(self, tx: Transaction, ids: Sequence[int]) -> Operation[list[Deleted]]:
        return rows.delete(
            f"id IN :ids AND +{EXPIRING} AND +finished_at < :before AND {_PRUNABLE} "
            "FOR UPDATE SKIP LOCKED",
            ids=list(ids),
            before=tx.now - self._keep,
        )


async def matching_ids(store: Store, wanted: JobFilter) -> AsyncIterator[Sequence[int]]:
    """The ids of the wanted jobs in chunks, each read when it is asked for."""
    async for found in searching.scan(store, wanted):
        yield [job for job, _, _ in found]


async def _delete_children(store: Store, parents: Sequence[int], which: str) -> None:
    """Delete the descendants of deleted jobs, as far as the SQL `which` is true of them."""

    def find(tx: Transaction, ids: Sequence[int]) -> Operation[list[int]]:
        sql = f"SELECT id FROM asyncjobs_jobs WHERE parent IN :ids AND {which}"
        return [job for (job,) in (yield Query(sql, ids=list(ids)))]

    def delete(tx: Transaction, ids: Sequence[int]) -> Operation[list[int]]:
        where = f"id IN :ids AND {which} AND {_DELETABLE} FOR UPDATE SKIP LOCKED"
        return [job.id for job in (yield from rows.delete(where, ids=list(ids))) if job.children]

    for ids in chunks(parents):
        found = await Chunker(store).each(await store.read(find, ids), delete, deletes=True)
        await _delete_children(store, [job for chunk in found for job in chunk], which)


def _old_jobs(tx: Transaction, since: int, before: int) -> Operation[list[tuple[int, int]]]:
    found: list[tuple[int, int]] = yield Query(
        f"SELECT id, finished_at FROM asyncjobs_jobs AS job WHERE {EXPIRING} "
        f"AND finished_at >= :since AND finished_at < :before AND {_PRUNABLE} "
        f"ORDER BY finished_at LIMIT {CHUNK}",
        since=since,
        before=before,
    )
    return found
