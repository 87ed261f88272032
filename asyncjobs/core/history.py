"""A job's history: how each of its attempts ended, and what operators did to it."""

import json
from dataclasses import dataclass
from datetime import datetime

from .model import DONE, RUNNING, Ending, JobRow, to_datetime

KEPT_EVENTS = 20
LONGEST_ERROR = 2_000
LONGEST_TRACEBACK = 8_000
# These can repeat without limit, and would push the errors out.
_KEPT_ONCE_IN_A_ROW = (Ending.SNOOZED, Ending.UNFIT)


@dataclass(frozen=True)
class Event:
    """One entry of `Job.history`.

    `outcome` is `done`, `error`, `failed`, `snoozed`, `unfit`, `lost`, `interrupted`,
    `cancel-requested`, `cancelled` or `retried`.
    `started_at` is `None` for what happened while the job was not running.
    """

    outcome: str
    attempt: int
    started_at: datetime | None
    at: datetime
    error: str | None = None
    traceback: str | None = None


def extended(
    job: JobRow, outcome: str, now: int, error: str | None = None, traceback: str | None = None
) -> str:
    """The stored history of `job` with one more event."""
    started_at = job.started_at if job.state == RUNNING else None
    event = [
        outcome,
        job.attempt,
        started_at,
        now,
        error and error[:LONGEST_ERROR],
        traceback and traceback[-LONGEST_TRACEBACK:],
    ]
    earlier = json.loads(job.history or "[]")
    if earlier and earlier[-1][0] == outcome and outcome in _KEPT_ONCE_IN_A_ROW:
        earlier.pop()
    return json.dumps([*earlier, event][-KEPT_EVENTS:])


def events(job: JobRow) -> list[Event]:
    """The history of `job`, oldest first."""
    stored = json.loads(job.history or "[]")
    if job.state == DONE:
        # The row already says this, so the common case writes no history at all.
        stored.append(["done", job.attempt, job.started_at, job.finished_at])
    return [
        Event(outcome, attempt, started and to_datetime(started), to_datetime(at), *texts)
        for outcome, attempt, started, at, *texts in stored
    ]


def last_error(job: JobRow) -> str | None:
    """Why the job last went wrong, unless it has succeeded since."""
    return error_in(job.history, job.state)


def error_in(stored: str | None, state: int) -> str | None:
    """`last_error`, from a job's stored history and its state."""
    if state == DONE or stored is None:
        return None
    return next((error for *_, error, _ in reversed(json.loads(stored)) if error), None)
