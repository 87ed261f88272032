"""Erasing the secret arguments of jobs, in the commit that marks them done."""

import json
from collections.abc import Sequence

from ...core.model import DONE, JobRow
from ...core.steps import Status
from ...core.task_row import SECRET_KEY_PREFIX
from ..sql import Change, Operation, Query, Rows, Transaction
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
    yield from _erase_step_errors([job.id for job, _ in changes])


def _erase_step_errors(jobs: list[int]) -> Operation[None]:
    """Keep only what is shown of each. The rest was for replays, and may quote a secret."""
    sql = "SELECT job, name, result FROM asyncjobs_steps WHERE job IN :ids AND status = :failed"
    if found := (yield Query(sql, ids=jobs, failed=str(Status.FAILED), bulky=True)):
        ids, names, errors = zip(*found, strict=True)
        kept = [json.dumps({"summary": json.loads(error)["summary"]}) for error in errors]
        yield Change(
            "UPDATE asyncjobs_steps SET result = kept.result FROM :kept AS kept "
            "WHERE asyncjobs_steps.job = kept.job AND asyncjobs_steps.name = kept.name",
            kept=Rows(job=ids, name=names, result=kept),
        )
