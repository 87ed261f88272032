"""Jobs that pause after crashes, or wait for a runner that their arguments fit."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....core import transitions
from ....core.model import DELAYED, ITS_RESTART, RUNNING
from ...base import Store
from ...schema.tables import HELD_BACK
from ...sql import Operation, Query, Transaction
from .. import effects, rows
from ..chunker import Chunker


class HeldBack(NamedTuple):
    """The jobs of one task that wait for the same thing."""

    awaits: int
    task: int
    jobs: int
    first_job: int
    last_due: int


def summary(tx: Transaction) -> Operation[list[HeldBack]]:
    found = yield Query(
        f"""SELECT awaits, task, count(*), min(id), max(run_at)
        FROM asyncjobs_jobs WHERE {HELD_BACK} GROUP BY awaits, task"""
    )
    return list(map(HeldBack._make, found))


def next_restart_in(tx: Transaction, tasks: Collection[int]) -> Operation[int | None]:
    """How long until the first job of these tasks that pauses after crashes is due."""
    [[due]] = yield Query(
        f"""SELECT min(+run_at) FROM asyncjobs_jobs
        WHERE {HELD_BACK} AND awaits = {ITS_RESTART} AND task IN :tasks AND +state = {DELAYED}""",
        tasks=list(tasks),
    )
    return None if due is None else int(due - tx.now)


async def note_other_crash(store: Store, end_long_pause: bool) -> None:
    """Tell the jobs that are pausing that a process crashed without them."""

    def step(tx: Transaction, ids: Sequence[int]) -> Operation[None]:
        yield from tx.lock_queue()
        moves = [
            (job, transitions.after_other_crash(job, tx.now, end_long_pause=end_long_pause))
            for job in (yield from rows.lock(ids))
            if job.awaits == ITS_RESTART and job.state < RUNNING
        ]
        yield from effects.write(tx, [(old, new) for old, new in moves if old != new])

    await Chunker(store).each(await store.read(_pausing), step)


def _pausing(tx: Transaction) -> Operation[list[int]]:
    found = yield Query(
        f"SELECT id FROM asyncjobs_jobs WHERE {HELD_BACK} AND awaits = {ITS_RESTART}"
    )
    return sorted(job_id for (job_id,) in found)
