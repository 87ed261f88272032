"""Tasks and runners as an operator sees them."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from datetime import datetime

from ..core.model import (
    CANCELLED,
    DONE,
    FAILED,
    QUEUED,
    SECOND,
    STATES,
    JobFilter,
    JobRow,
    RunnerReport,
    to_datetime,
)
from ..core.task_row import TaskRow
from ..store.base import Store
from ..store.operations import schedules, tallies, tasks
from ..store.operations.claims import backlog
from ..store.operations.lines import oldest_lines
from ..store.operations.lines.oldest_lines import GroupLine, KeyLine
from ..store.operations.recovery import stuck
from ..store.operations.recovery.stuck import Census
from ..store.operations.reports import inspection
from ..store.sql import Operation, Transaction


@dataclass(frozen=True)
class RunnerInfo:
    """A runner, alive or dead. `silent_for` is the seconds since a live one's loop reported."""

    id: int
    host: str
    pid: int
    started_at: datetime
    alive: bool
    silent_for: float | None
    running: int
    report: RunnerReport


@dataclass(frozen=True)
class ClaimInfo:
    """A running job. `runner` is `None` when that has shut down."""

    job_id: int
    since: datetime
    runner: RunnerInfo | None
    stuck: bool


@dataclass(frozen=True)
class TaskInfo:
    """A stored task.

    `status` is `DISABLED`, `RUNNING` or `ENABLED`. `verdict` is what the sweep does with its stuck
    jobs: `rescue`, `force` or `leave`. `last_result` is the state in which its last job ended.
    `counts` are of stored jobs, and `totals` of all that ever ended, by state. `schedule` is its
    own, `schedules` counts those made at run time, and `next_run` is the earliest of them all.
    """

    id: int
    handle: str
    status: str
    verdict: str
    manual: bool
    concurrency: int | None
    rate_limit: tuple[int, float] | None
    schedule: str | None
    schedules: int
    next_run: datetime | None
    last_run: datetime | None
    last_result: str | None
    last_job: int | None
    counts: dict[str, int]
    totals: dict[str, int]
    running: tuple[ClaimInfo, ...]


@dataclass(frozen=True)
class Status:
    """A queue at one moment of its store's clock."""

    now: datetime
    tasks: list[TaskInfo]
    runners: list[RunnerInfo]


async def counts(store: Store) -> dict[str, dict[str, int]]:
    by_task = await store.read(inspection.counts)
    return {
        task.handle: _by_state(by_task.get(task.id))
        for task in (await store.read(tasks.load)).values()
    }


async def status(store: Store) -> Status:
    by_task, ended = await store.read(_counted)
    scheduled = await store.read(schedules.summaries)
    census = await stuck.census(store, everything=True)
    runners = _runners(census)
    claims: dict[int, list[ClaimInfo]] = {}
    for job in census.running:
        claims.setdefault(job.task, []).append(_claim(job, census, runners))
    infos = [
        _task(
            task,
            by_task.get(task.id),
            ended,
            tuple(claims.get(task.id, ())),
            scheduled.get(task.id, schedules.Summary()),
        )
        for task in census.tasks.values()
    ]
    return Status(to_datetime(census.now), infos, list(runners.values()))


async def oldest_waits(
    store: Store,
    status: Status,
    attended: Set[int],
    lines: oldest_lines.Lines,
    counts: Callable[[GroupLine | KeyLine], bool] = lambda line: True,
) -> dict[int, float]:
    """For how many seconds each task's oldest queued job has been ready.

    A blocked job is left out unless its line `counts`. Delayed jobs that fell due count only for
    the `attended` tasks, since finding them is slower.
    """
    read = store.read
    backlogged = {task.id for task in status.tasks if task.counts["queued"]}
    heads = await read(backlog.heads, backlogged) if backlogged else []
    blocked: list[GroupLine | KeyLine] = [*lines.groups, *lines.keys]
    ready = [(head.ready_since, head.task) for head in heads]
    ready += [(line.ready_since, line.task) for line in blocked if counts(line)]
    seen = {head.task for head in heads} | {line.task for line in blocked}
    # Such a job is stored as delayed until the next claim, and a full runner makes no claim.
    for task in (backlogged & attended) - seen:
        due = await read(inspection.find, JobFilter(task=task, states=(QUEUED,)), 1, brief=True)
        ready += [(job.run_at, task) for job in due]
    return {
        task: (status.now - to_datetime(since)).total_seconds()
        for since, task in sorted(ready, reverse=True)
    }


def _counted(
    tx: Transaction,
) -> Operation[tuple[dict[int, list[int]], dict[tuple[int, int], tallies.Tally]]]:
    """On one snapshot, or a job that ended in between would count both as live and as ended."""
    return (yield from inspection.counts(tx)), (yield from tallies.load(tx))


def _by_state(numbers: list[int] | None) -> dict[str, int]:
    return dict(zip(STATES, numbers or [0] * len(STATES), strict=True))


def _runners(census: Census) -> dict[int, RunnerInfo]:
    found = {}
    for runner in census.runners.values():
        silence = census.silences.get(runner.id)
        found[runner.id] = RunnerInfo(
            id=runner.id,
            host=runner.host,
            pid=runner.pid,
            started_at=to_datetime(runner.started_at),
            alive=silence is not None,
            silent_for=None if silence is None else max(silence, 0) / SECOND,
            running=sum(job.runner == runner.id for job in census.running),
            report=runner.parsed_report(),
        )
    return found


def _claim(job: JobRow, census: Census, runners: dict[int, RunnerInfo]) -> ClaimInfo:
    since = to_datetime(job.started_at or census.now)
    return ClaimInfo(job.id, since, runners.get(job.runner or 0), census.is_stuck(job))


def _task(
    task: TaskRow,
    numbers: list[int] | None,
    ended: dict[tuple[int, int], tallies.Tally],
    running: tuple[ClaimInfo, ...],
    scheduled: schedules.Summary,
) -> TaskInfo:
    ticks = filter(None, (task.next_tick, scheduled.next_tick))
    by_state = {
        state: ended.get((task.id, state), tallies.Tally()) for state in (DONE, FAILED, CANCELLED)
    }
    state, last = max(by_state.items(), key=lambda item: (item[1].last_at, item[1].last_job))
    return TaskInfo(
        id=task.id,
        handle=task.handle,
        status="DISABLED" if task.disabled else "RUNNING" if running else "ENABLED",
        verdict=task.verdict,
        manual=bool(task.manual),
        concurrency=task.concurrency,
        rate_limit=(task.rate_count, (task.rate_window or 0) / SECOND) if task.rate_count else None,
        schedule=task.schedule,
        schedules=scheduled.total,
        next_run=min(map(to_datetime, ticks), default=None),
        last_run=to_datetime(last.last_at) if last.total else None,
        last_result=STATES[state] if last.total else None,
        last_job=last.last_job or None,
        counts=_by_state(numbers),
        totals={STATES[state]: tally.total for state, tally in by_state.items()},
        running=running,
    )
