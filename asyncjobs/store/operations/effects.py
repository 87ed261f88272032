"""Writing changed jobs with what follows for their lines, their parents and failure handlers.

A caller that ends jobs holds the queue's lock, so that of two children that end at once, one sees
the other.
"""

from collections.abc import Sequence

from ...core import transitions
from ...core.model import DELAYED, DONE, FAILED, JobRow
from ..sql import Operation, Transaction
from . import failures, rows, waking
from .lines import lines
from .rows import Move


def write(tx: Transaction, changes: Sequence[Move]) -> Operation[None]:
    if not changes:
        return
    yield from rows.update(tx, changes)
    moved = [(old, new) for old, new in changes if old.state != new.state]
    in_lines = [(old, new) for old, new in changes if old.unique_key or old.group_key]
    yield from lines.advance(tx, [left for move in in_lines if (left := _lines_left(*move))])
    yield from failures.enqueue_handlers(tx, [new for _, new in moved if new.state == FAILED])
    # What a job waits for may have come while it was being put to sleep.
    yield from waking.wake_if_ready(
        tx, [new for _, new in moved if new.state == DELAYED and new.waits_for]
    )
    yield from waking.wake_parents(
        tx, {new.parent for _, new in moved if new.parent and new.state >= DONE}
    )


def _lines_left(old: JobRow, new: JobRow) -> JobRow | None:
    """The job with only the key and the group in which it has made room."""
    if old.state >= DONE or (old.state, old.group_key) == (new.state, new.group_key):
        return None
    return old._replace(unique_key=None) if transitions.holds_its_key(new) else old
