"""Erasing the secret arguments of jobs, in the commit that marks them done."""

from collections.abc import Sequence

from ...core.model import DONE, JobRow
from ...core.task_row import SECRET_KEY_PREFIX
from ..sql import Operation, Transaction
from . import rows


def erase(tx: Transaction, erased: Sequence[tuple[JobRow, str]]) -> Operation[None]:
    """Give each job, as it was claimed, these arguments, if that claim has ended it `done`."""
    if not erased:
        return
    by_claim = {(job.id, job.claim): arguments for job, arguments in erased}
    changes = []
    for job in (yield from rows.lock([job.id for job, _ in erased])):
        if job.state == DONE and (arguments := by_claim.get((job.id, job.claim))):
            # Whoever reads the database could test guesses against a key that was made of them.
            key = None if (job.unique_key or "").startswith(SECRET_KEY_PREFIX) else job.unique_key
            changes.append((job, job._replace(arguments=arguments, unique_key=key)))
    yield from rows.update(tx, changes)
