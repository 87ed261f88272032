"""Cancelling the jobs that did not begin in time. A claim does it too, for those that it meets."""

from collections.abc import Sequence

from ...core import transitions
from ...core.model import RUNNING
from ..base import Store
from ..schema.tables import MAY_EXPIRE
from ..sql import CHUNK, Operation, Query, Transaction
from . import changes, rows
from .chunker import Chunker


async def expire_all(store: Store) -> bool:
    """Returns whether any had expired, which may have let others go."""
    chunker, found = Chunker(store), False
    while (ids := await store.read(_expired)) and sum(await chunker.each(ids, expire)):
        found = True
    return found


def expire(tx: Transaction, ids: Sequence[int]) -> Operation[int]:
    """Cancel those of these jobs that have expired. Returns how many."""
    if not ids:
        return 0
    yield from tx.lock_queue()
    moves = [
        (job, transitions.cancelled(job, transitions.EXPIRED, tx.now))
        for job in (yield from rows.select("id IN :ids FOR UPDATE SKIP LOCKED", ids=list(ids)))
        if job.state < RUNNING and transitions.has_expired(job, tx.now)
    ]
    return len((yield from changes.apply(tx, moves)))


def _expired(tx: Transaction) -> Operation[list[int]]:
    found = yield Query(
        f"SELECT id FROM asyncjobs_jobs WHERE {MAY_EXPIRE} AND expires_at < :now "
        f"ORDER BY expires_at LIMIT {CHUNK}",
        now=tx.now,
    )
    return [job_id for (job_id,) in found]
