"""Writing a change of state together with what follows from it for twins and batches.

Whoever calls these has taken a turn, so that of two children that end at once, one sees the other.
"""

from collections.abc import Collection, Sequence

from .. import transitions
from ..model import CANCELLED, DONE, ITS_CHILDREN, JobRow
from . import rows, twins
from .sql import Operation, Query, Transaction, chunks


def apply(tx: Transaction, changes: Sequence[tuple[JobRow, JobRow]]) -> Operation[list[JobRow]]:
    """Write locked jobs, each given as it was and as it becomes. Returns those that changed."""
    changes = [(old, new) for old, new in (yield from twins.supersede(tx, changes)) if old != new]
    yield from rows.update(tx, changes)
    changed = [new for _, new in changes]
    for job in changed:
        if job.children and job.state == CANCELLED:
            yield from cancel_children(tx, job.id, f"its parent, job {job.id}, was cancelled")
    yield from release_parents(
        tx, {job.parent for job in changed if job.parent and job.state >= DONE}
    )
    return changed


def release_parents(tx: Transaction, parents: Collection[int]) -> Operation[None]:
    """Queue those of these parents that have no live child left."""
    if not parents:
        return
    ready = yield from rows.select(
        f"""id IN :ids AND awaits = {ITS_CHILDREN} AND (
            SELECT state FROM asyncjobs_jobs WHERE parent = job.id AND state < {DONE} LIMIT 1
        ) IS NULL FOR UPDATE""",
        ids=list(parents),
    )
    yield from rows.update(tx, [(job, transitions.released(job, tx.now)) for job in ready])


def cancel_children(tx: Transaction, parent: int, reason: str) -> Operation[None]:
    live = yield Query(
        f"SELECT id FROM asyncjobs_jobs WHERE parent = :parent AND state < {DONE}", parent=parent
    )
    for chunk in chunks([job_id for (job_id,) in live]):
        children = yield from rows.lock(chunk)
        yield from rows.update(
            tx, [(job, transitions.cancelled(job, reason, tx.now)) for job in children]
        )
