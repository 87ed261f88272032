"""Writing changes of state together with all that follows, also for twins and children.

Callers hold the queue's lock.
"""

from collections.abc import Sequence

from ...core.model import CANCELLED, JobRow
from ..sql import Operation, Transaction
from . import children, effects, twins
from .rows import Move


def apply(tx: Transaction, changes: Sequence[Move]) -> Operation[list[JobRow]]:
    """Returns the jobs that changed."""
    given = {old.id for old, _ in changes}
    # This may add changes to their waiting twins.
    changes = yield from twins.supersede(tx, (yield from twins.protect_begun(changes)))
    changes = [(old, new) for old, new in changes if old != new]
    yield from effects.write(tx, changes)
    changed = [new for _, new in changes if new.id in given]
    yield from children.cancel(
        tx, [job for job in changed if job.children and job.state == CANCELLED]
    )
    return changed
