"""The claim's check of keys: one job holds a key at a time, and `in_order_by` keeps its order."""

from collections.abc import Mapping, Sequence
from functools import partial

from ....core import transitions
from ....core.model import DONE, IN_ORDER, ITS_TURN_IN_KEY, QUEUED, JobRow
from ...schema.tables import HOLDS_KEY, ID_IN_KEY, UNBLOCKED_IN_KEY
from ...sql import CHUNK, Operation, Query, Transaction
from .. import rows
from . import lines
from .lines import FIRST_IN_KEY, OF_KEY, Line

# The id of the job that every other job of `line` must wait for, if there is one. A job that
# the previous release has started comes before one that keeps the key between two runs.
OWNER = f"""coalesce(
    (SELECT id FROM asyncjobs_jobs WHERE {OF_KEY} AND {HOLDS_KEY}
        ORDER BY holds_key DESC NULLS FIRST LIMIT 1),
    CASE WHEN substr(line.unique_key, 1, 1) = '{IN_ORDER}' THEN ({FIRST_IN_KEY}) END
)"""
_FROM_FIRST = f"""{OF_KEY} AND {UNBLOCKED_IN_KEY} AND {ID_IN_KEY} >= line.first
ORDER BY {ID_IN_KEY} LIMIT :limit"""


def free_to_start(tx: Transaction, jobs: list[JobRow]) -> Operation[list[JobRow]]:
    """Those of these locked jobs that no other job of their key keeps back. It blocks the rest."""
    keyed = {(job.task, job.unique_key) for job in jobs if job.unique_key}
    if not keyed:
        return jobs
    found = yield Query(
        f"SELECT task, unique_key, {OWNER} FROM :lines AS line", lines=lines.as_keys(keyed)
    )
    owners = {(task, key): owner for task, key, owner in found if owner is not None}
    free: list[JobRow] = []
    behind: list[JobRow] = []
    for job in jobs:
        (free if owners.get((job.task, job.unique_key), job.id) == job.id else behind).append(job)
    if behind:
        yield from _block(tx, behind, owners)
    return free


def _block(tx: Transaction, jobs: Sequence[JobRow], owners: Mapping[Line, int]) -> Operation[None]:
    """Block these jobs, and a chunk of the queued ones behind them, which would be met next."""
    firsts = {(job.task, job.unique_key or ""): job.id for job in sorted(jobs, reverse=True)}
    found = yield Query(
        f"""SELECT id, task, group_key FROM asyncjobs_jobs WHERE id IN (
            SELECT found.id {tx.for_each_line(_FROM_FIRST)}
            AND +found.state = {QUEUED} AND found.id <> line.owner
        ) AND +state = {QUEUED} FOR UPDATE SKIP LOCKED""",
        lines=lines.as_keys(firsts, first=[*firsts.values()], owner=[owners[at] for at in firsts]),
        limit=max(CHUNK // len(firsts), 1),
    )
    blocked = [*found, *((job.id, job.task, job.group_key) for job in jobs)]
    yield from lines.block([job_id for job_id, _, _ in blocked], ITS_TURN_IN_KEY)
    yield from lines.advance_groups(tx, {(task, group) for _, task, group in blocked if group})
    # An owner that is locked here ends after this commit, and so sees the jobs that it must let go.
    locked = yield from rows.select(
        "id IN :ids FOR UPDATE SKIP LOCKED", rows.BRIEF_COLUMNS, ids=[owners[at] for at in firsts]
    )
    sure = {job.id for job in locked if _is_still_owner(job)}
    if unsure := [line for line in firsts if owners[line] not in sure]:
        tx.retry_later(partial(lines.advance_keys, lines=unsure))


def _is_still_owner(job: JobRow) -> bool:
    """Whether it will run and then advance its line. One that is itself blocked there will not."""
    is_next_in_order = transitions.is_in_order(job) and job.awaits != ITS_TURN_IN_KEY
    return transitions.holds_its_key(job) or (job.state < DONE and is_next_in_order)
