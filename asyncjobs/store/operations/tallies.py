"""Running counts of ended jobs, so that counting them takes no longer however many are kept."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...core.model import DONE, QUEUED, RUNNING
from ..sql import Deferred, Operation, Query, Rows, Transaction

# Transactions that hold the queue's lock count in shard 0. Runners count their successes in the
# others, so that they seldom wait for one another's row.
RUNNER_SHARDS = 16
# For statistics, two totals are kept under states in which no job ends: of attempts that ended in
# an error, and of jobs that were deleted before they had ended.
ERRORS = RUNNING
PURGED = QUEUED

_TABLE = "asyncjobs_tallies"
_ADD = f"""
INSERT INTO {_TABLE} AS tally (task, state, shard, stored, total, last_at, last_job)
SELECT task, state, :shard, stored, total, :at, last_job FROM :counted AS counted WHERE true
ON CONFLICT (task, state, shard) DO UPDATE SET
    stored = tally.stored + excluded.stored,
    total = tally.total + excluded.total,
    last_at = CASE WHEN excluded.total > 0 THEN excluded.last_at ELSE tally.last_at END,
    last_job = CASE WHEN excluded.total > 0 THEN excluded.last_job ELSE tally.last_job END
"""


class Tally(NamedTuple):
    """The jobs of one task that ended in one state: those still stored, and all there ever were."""

    stored: int = 0
    total: int = 0
    last_at: int = 0
    last_job: int = 0


def add(
    tx: Transaction, ended: Sequence[tuple[int, int, int]], runner: int | None = None
) -> Operation[None]:
    """Count jobs that have just ended, each given as its task, state and id."""
    if not ended:
        return
    by_kind: dict[tuple[int, int], list[int]] = {}
    for task, state, job_id in ended:
        by_kind.setdefault((task, state), []).append(job_id)
    # Sorted, so that two transactions lock rows in the same order.
    counted = sorted((*kind, len(ids), ids[-1]) for kind, ids in by_kind.items())
    tasks, states, counts, last_jobs = zip(*counted, strict=True)
    stored = [count * (state >= DONE) for _, state, count, _ in counted]
    yield Deferred(
        _ADD,
        rows=len(counted),
        matters_to=_TABLE,
        shard=0 if runner is None else 1 + runner % RUNNER_SHARDS,
        at=tx.now,
        counted=Rows(task=tasks, state=states, stored=stored, total=counts, last_job=last_jobs),
    )


def remove(gone: Sequence[tuple[int, int]]) -> Operation[None]:
    """Stop counting ended jobs that were deleted or retried, each given as its task and state."""
    if not gone:
        return
    counted = sorted((*kind, -count) for kind, count in Counter(gone).items())
    tasks, states, counts = zip(*counted, strict=True)
    zeros = [0] * len(counted)
    rows = Rows(task=tasks, state=states, stored=counts, total=zeros, last_job=zeros)
    yield Deferred(_ADD, rows=len(counted), matters_to=_TABLE, shard=0, at=0, counted=rows)


def load(tx: Transaction) -> Operation[dict[tuple[int, int], Tally]]:
    """Every tally, by task and state."""
    shards = yield Query(
        "SELECT task, state, stored, total, last_at, last_job FROM asyncjobs_tallies"
    )
    found: dict[tuple[int, int], Tally] = {}
    for task, state, stored, total, last_at, last_job in shards:
        known = found.get((task, state), Tally())
        latest = max((known.last_at, known.last_job), (last_at, last_job))
        found[task, state] = Tally(known.stored + stored, known.total + total, *latest)
    return found
