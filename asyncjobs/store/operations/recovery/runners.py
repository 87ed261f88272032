"""The runners table: who runs jobs, where, and what each last reported."""

from collections.abc import Collection

from ....core.model import RUNNING, RunnerRow
from ...schema.tables import columns_of
from ...sql import Change, Operation, Query, Transaction

_COLUMNS = ", ".join(columns_of(RunnerRow._fields))


def load(tx: Transaction) -> Operation[dict[int, RunnerRow]]:
    found = yield Query(f"SELECT {_COLUMNS} FROM asyncjobs_runners ORDER BY started_at")
    return {runner.id: runner for runner in map(RunnerRow._make, found)}


def report(
    tx: Transaction, runner: int, host: str, pid: int, liveness_token: str, text: str
) -> Operation[None]:
    """Register a runner, or renew it. One that was taken for dead comes back this way too."""
    yield Change(
        f"""INSERT INTO asyncjobs_runners ({_COLUMNS})
        VALUES (:id, :host, :pid, :place, :now, :now, :steady, :report)
        ON CONFLICT (id) DO UPDATE SET place = excluded.place, seen_at = excluded.seen_at,
            seen_steady = excluded.seen_steady, report = excluded.report""",
        id=runner,
        host=host,
        pid=pid,
        place=liveness_token,
        now=tx.now,
        steady=tx.steady,
        report=text,
    )


def remove(tx: Transaction, runners: Collection[int]) -> Operation[None]:
    """Forget runners that hold no job."""
    yield Change(
        f"""DELETE FROM asyncjobs_runners WHERE id IN :ids AND id NOT IN (
            SELECT runner FROM asyncjobs_jobs WHERE state = {RUNNING} AND runner IS NOT NULL
        )""",
        ids=list(runners),
    )


def silence(runner: RunnerRow, now: int, steady: int) -> int:
    """How long ago a runner's loop reported. Either clock alone can overstate that."""
    return min(now - runner.seen_at, abs(steady - runner.seen_steady))
