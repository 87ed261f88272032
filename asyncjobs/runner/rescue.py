"""Taking stuck jobs back from their runners, which the API calls re-enabling their tasks.

A re-enable list gives each task a verdict: rescue its stuck jobs, leave them, or force. The sweep
obeys the stored verdicts, and an operator may apply another list once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..core import blame, history
from ..core.model import DONE, STATES, JobRow
from ..core.reenable import Actions, Logging, Verdict
from ..core.task_row import TaskRow
from ..runtime.log import about, logger
from ..store.base import Store
from ..store.operations import tasks
from ..store.operations.recovery import held_back, runners, stuck


@dataclass(frozen=True)
class RescuedJob:
    """A job that was taken from its runner. `error` and `rescues` are from before that."""

    id: int
    state: str
    cause: str
    error: str | None
    rescues: int


@dataclass(frozen=True)
class ReenabledTask:
    """What re-enabling changed for one task."""

    id: int
    handle: str
    was_disabled: bool
    jobs: tuple[RescuedJob, ...]


@dataclass(frozen=True)
class ReenableReport:
    """The tasks that changed, or would in a dry run, and a message for each unknown name."""

    changed: tuple[ReenabledTask, ...]
    skipped: tuple[str, ...] = ()


async def reenable(
    store: Store,
    actions: Actions | None,
    *,
    on_change: Callable[[], None],
    dry_run: bool = False,
    may_take: Callable[[JobRow], bool] = lambda job: True,
    may_enable: Callable[[int], bool] = lambda task: True,
) -> ReenableReport:
    """Apply an explicit list once, or without one what every sweep does.

    `may_take` and `may_enable` keep it to the jobs and tasks that an operator was shown.
    """
    explicit = actions is not None
    census = await stuck.census(store, everything=explicit)
    known = census.tasks
    verdicts: Mapping[int, Verdict] = {task.id: Verdict(task.verdict) for task in known.values()}
    skipped: tuple[str, ...] = ()
    if actions is not None:
        selection = actions.select({task.id: task.handle for task in known.values()})
        verdicts, skipped = selection.verdicts, selection.skipped
    forced = {task for task, verdict in verdicts.items() if verdict is Verdict.FORCE}
    enabled = [task for task in forced if known[task].disabled and may_enable(task)]
    jobs = [
        job
        for job in filter(may_take, census.running)
        if (explicit and job.task in forced)
        or (verdicts[job.task] is not Verdict.LEAVE and census.is_stuck(job))
    ]
    rescues = await stuck.plan_rescues(store, census, jobs, explicit)
    if dry_run:
        taken = [rescue.applied_to(rescue.job, census.now, explicit) for rescue in rescues]
    else:
        if enabled:
            await store.write(tasks.set_disabled, enabled, False)
        await _tell_pausing_jobs(store, census, rescues)
        taken = await stuck.take_back(store, rescues, explicit)
        if census.dead_without_jobs or (taken and census.dead):
            await store.write(runners.remove, census.dead)
        if enabled or taken:
            on_change()
    changed = _changes(known, enabled, rescues, taken)
    rows = {job.id: job for job, _, _ in rescues}
    for change in () if dry_run else changed:
        wanted = Logging(known[change.id].logging) if actions is None else actions.logging
        _log(change, rows, wanted.covers(verdicts[change.id]))
    return ReenableReport(changed, skipped)


async def _tell_pausing_jobs(
    store: Store, census: stuck.Census, rescues: Sequence[stuck.Rescue]
) -> None:
    """A crash is evidence about the jobs that were not in it, too."""
    records = [rescue.record for rescue in rescues if rescue.record is not None]
    if records or any(map(census.crashed, census.dead_without_jobs)):
        await held_back.note_other_crash(store, blame.ends_long_pauses(records))


def _changes(
    known: Mapping[int, TaskRow],
    enabled: list[int],
    rescues: Sequence[stuck.Rescue],
    taken: list[JobRow],
) -> tuple[ReenabledTask, ...]:
    before = {job.id: (job, cause) for job, cause, _ in rescues}
    jobs: dict[int, list[RescuedJob]] = {task: [] for task in enabled}
    # A twin that took over from a job has changed too, but was not taken from a runner.
    for job in (each for each in taken if each.id in before):
        old, cause = before[job.id]
        if job.state >= DONE:
            cause = history.last_error(job) or cause
        rescued = RescuedJob(job.id, STATES[job.state], cause, history.last_error(old), old.rescues)
        jobs.setdefault(job.task, []).append(rescued)
    return tuple(
        ReenabledTask(task, known[task].handle, task in enabled, tuple(jobs[task]))
        for task in sorted(jobs)
    )


def _log(change: ReenabledTask, rows: Mapping[int, JobRow], asked_for: bool) -> None:
    # At WARNING, or the `log` token would show nothing in a program that has not set up logging.
    if asked_for and change.was_disabled:
        logger.warning("re-enabled the disabled task %s", change.handle)
    for job in change.jobs:
        what, fields = (job.id, change.handle, job.cause), about(rows[job.id], change.handle)
        if job.state == "failed":
            logger.error("job %d (%s) failed: %s", *what, extra=fields)
        elif asked_for and job.state == "cancelled":
            logger.warning("stuck job %d (%s) was cancelled: %s", *what, extra=fields)
        elif asked_for:
            logger.warning("re-enabled job %d (%s): %s", *what, extra=fields)
