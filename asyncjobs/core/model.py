"""The records that cross layers.

Times and durations here are whole microseconds, since the Unix epoch for times. Records on the
hot path are named tuples, which are as immutable as frozen dataclasses and far cheaper to build.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import partial
from typing import Any, Final, Literal, NamedTuple, cast

from . import options
from .waits import Waits

SECOND: Final = 1_000_000
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)

QUEUED: Final = 0
DELAYED: Final = 1
RUNNING: Final = 2
DONE: Final = 3
FAILED: Final = 4
CANCELLED: Final = 5
# Ready, but behind another job of its key or group, and so out of the claim's way. As an index of
# `STATES` it gives "queued", which is what users see, also in processes of the previous release.
BLOCKED: Final = -6
State = Literal["queued", "delayed", "running", "done", "failed", "cancelled"]
STATES: Final = ("queued", "delayed", "running", "done", "failed", "cancelled")
_STATE_SYNONYMS = {
    "unclaimed": "queued",
    "claimed": "running",
    "active": "running",
    "abandoned": "failed",
    "canceled": "cancelled",
}

# The values of `JobRow.awaits`: what a live job is waiting for, other than a free runner.
NOTHING: Final = 0
ITS_CANCELLATION: Final = 1
ITS_CHILDREN: Final = 2
# It was in several crashes, and starts again after a pause: see `blame.py`.
ITS_RESTART: Final = 3
# Its arguments did not fit the function that the last runner had for its task.
A_FITTING_RUNNER: Final = 4
# Its attempt is over, but an app's open transaction holds the key that it needs to return.
ITS_KEY: Final = 5
# These two say in which line a `BLOCKED` job stands.
ITS_TURN_IN_KEY: Final = 6
ITS_TURN_IN_GROUP: Final = 7
# Like `ITS_CHILDREN`, but its `run_at` is no deadline for them.
ITS_CHILDREN_OR_TIME: Final = 8
FOR_CHILDREN: Final = (ITS_CHILDREN, ITS_CHILDREN_OR_TIME)

# The `run_at` of a job that waits with no timeout: the start of the year 9999.
NEVER: Final = 253_370_764_800 * SECOND
LARGEST_ID: Final = 2**63 - 1
# Begins the `unique_key` of a job of `in_order_by`. No other key begins so.
IN_ORDER: Final = ">"

DEFAULT_DEADLINE: Final = 86400 * SECOND
DEFAULT_TIMEOUT: Final = 3600


def state_code(name: object, option: str = "state") -> int:
    """The stored form of a state as people type it, MediaWiki's words included."""
    word = str(name).strip().lower()
    return STATES.index(options.choice(option, _STATE_SYNONYMS.get(word, name), STATES))


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


def to_datetime(time: int) -> datetime:
    return _EPOCH + time * _MICROSECOND


def optional_datetime(time: int | None) -> datetime | None:
    return None if time is None else to_datetime(time)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


class Extras(NamedTuple):
    """What few new jobs have, kept apart so that the others do not pay for it."""

    group_key: str | None = None
    idempotency_key: str | None = None
    # How long after it is due it may still begin.
    expires: int | None = None
    # For a debounced call: how long after its first enqueue a twin may be put off to.
    longest_debounce: int | None = None


class NewJob(NamedTuple):
    """A call to be stored. `run_at` and `delay` are resolved against the store's clock."""

    task: int
    arguments: str
    priority: int
    max_attempts: int
    metadata: str | None = None
    unique_key: str | None = None
    delay: int = 0
    run_at: int | None = None
    children: "tuple[NewJob, ...] | None" = None
    deadline: int = DEFAULT_DEADLINE
    extras: Extras | None = None

    def descendants(self) -> "list[NewJob]":
        """Its children, and theirs."""
        found = list(self.children or ())
        for job in found:
            if job.children:
                found += job.children
        return found


class JobRow(NamedTuple):
    """A stored job. Every text is JSON, spelled as `json_text.py` says."""

    id: int
    task: int
    state: int
    priority: int
    run_at: int
    enqueued_at: int
    max_attempts: int
    # Empty until loaded when the arguments are large, and so stored apart.
    arguments: str
    metadata: str | None = None
    unique_key: str | None = None
    parent: int | None = None
    # How many children it has had. Any number, also 0, keeps twins from merging with it.
    children: int | None = None
    awaits: int = NOTHING
    attempt: int = 0
    # How often it was taken back from a runner.
    rescues: int = 0
    # Counts claims and is never refunded, so that it can fence outcomes.
    claim: int = 0
    runner: int | None = None
    started_at: int | None = None
    finished_at: int | None = None
    successor: int | None = None
    progress: float | None = None
    checkpoint: str | None = None
    history: str | None = None
    result: str | None = None
    # What is known of the crashes that it may have caused: see `blame.py`.
    crashes: str | None = None
    # What it waits for while it sleeps: see `waits.py`.
    waits_for: str | None = None
    # 1 from the claim of a keyed job, for as long as it keeps its key.
    holds_key: int | None = None
    progress_message: str | None = None
    idempotency_key: str | None = None
    group_key: str | None = None
    # When it became due, if `run_at` has since been moved to its group's turn.
    due_at: int | None = None
    expires_at: int | None = None


# `JobRow._make` without its call of Python code, since every job passes through this three times.
as_job = cast(Callable[[Iterable[Any]], JobRow], partial(tuple.__new__, JobRow))


class Ending(StrEnum):
    """How an attempt ended."""

    DONE = "done"
    ERROR = "error"
    FAILED = "failed"
    SNOOZED = "snoozed"
    WAITING = "waiting"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    UNSTARTED = "unstarted"
    LOST = "lost"
    # Its arguments do not fit this runner's function, so none of its code ran.
    UNFIT = "unfit"


class Outcome(NamedTuple):
    """What the holder of a claim reports. `job` is the row as it was claimed."""

    job: JobRow
    ending: Ending
    result: str | None = None
    error: str | None = None
    traceback: str | None = None
    delay: int = 0
    # With `Ending.WAITING`, what it waits for. With `Ending.FAILED`, what a retry must repeat.
    waits: Waits | None = None
    # With `Ending.SNOOZED`: whether the delay is for every job of its group.
    whole_group: bool = False
    # With `Ending.DONE`: its arguments without the secret ones, if it has any.
    erased: str | None = None


class RunnerRow(NamedTuple):
    """A registered runner. `seen_at` and `seen_steady` are when its event loop last reported."""

    id: int
    host: str
    pid: int
    # See `Store.liveness_token`.
    liveness_token: str
    started_at: int
    seen_at: int
    seen_steady: int
    report: str

    def parsed_report(self) -> "RunnerReport":
        # A newer runner may report more than this version knows.
        told = json.loads(self.report)
        return RunnerReport(
            **{key: told[key] for key in told.keys() & RunnerReport.__annotations__}
        )


@dataclass(frozen=True)
class RunnerReport:
    """What a runner says of itself, so that `doctor` can explain a wait from any shell."""

    # `loop`, `internal` or `sync` inside an app; otherwise `run` or `serve`.
    mode: str = "run"
    # Jobs for each page, or `None` when it runs whatever is ready.
    run_rate: float | None = None
    max_wait: float | None = None
    # Why the internal connection is down.
    outage: str | None = None
    tasks: list[int] = field(default_factory=list)
    # Those that its program defines and it does not take, such as manual ones.
    other_tasks: list[int] = field(default_factory=list)
    concurrency: int = 0
    threads: int = 0
    # Pages that earned credit and jobs that the process enqueued, in about the last minute.
    pages: int = 0
    enqueued: int = 0
    # The longest that each task held the event loop lately, in seconds, by handle.
    blockers: dict[str, float] = field(default_factory=dict)
    # Whether it has begun a clean shutdown, so that its jobs are not to blame if it is killed.
    stopping: bool = False
    # How many seconds its reports have lately taken to be stored, if that is not negligible.
    lag: float = 0.0


@dataclass(frozen=True)
class Content:
    """What a search asks of a job's texts: see `content.py`. A job must meet every part."""

    search: str | None = None
    # Arguments by name, each with the untagged values that it may have.
    where: tuple[tuple[str, tuple[Any, ...]], ...] = ()
    metadata: tuple[tuple[str, str], ...] = ()
    key: str | None = None

    @property
    def reads_arguments(self) -> bool:
        return self.search is not None or bool(self.where)


@dataclass(frozen=True)
class JobFilter:
    """Which jobs a listing or a bulk change covers. `None` does not narrow."""

    ids: tuple[int, ...] | None = None
    task: int | None = None
    states: tuple[int, ...] | None = None
    parent: int | None = None
    up_to: int | None = None
    group_key: str | None = None
    # When it was enqueued: at or after the one, and before the other.
    since: int | None = None
    until: int | None = None
    content: Content | None = None
