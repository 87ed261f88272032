"""Re-enabling tasks: by their stored verdicts in the sweep, or by an operator's explicit list."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from .. import history, transitions
from ..model import DONE, STATES, JobRow, TaskRow
from ..reenable import Actions, Logging, Verdict
from ..session import Session
from ..store import runners, stuck, tasks

logger = logging.getLogger("asyncjobs")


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
    session: Session, actions: Actions | None, *, dry_run: bool = False
) -> ReenableReport:
    """Apply an explicit list once, or without one what every sweep does."""
    store, explicit = session.store, actions is not None
    census = await stuck.census(store, everything=explicit)
    known = census.tasks
    verdicts: Mapping[int, Verdict] = {task.id: Verdict(task.verdict) for task in known.values()}
    skipped: tuple[str, ...] = ()
    if actions is not None:
        selection = actions.select({task.id: task.handle for task in known.values()})
        verdicts, skipped = selection.verdicts, selection.skipped
    forced = {task for task, verdict in verdicts.items() if verdict is Verdict.FORCE}
    enabled = [task for task in forced if known[task].disabled]
    causes = [
        (job, census.cause(job))
        for job in census.running
        if (explicit and job.task in forced)
        or (verdicts[job.task] is not Verdict.LEAVE and census.is_stuck(job))
    ]
    if dry_run:
        taken = [
            transitions.lost(job, cause, census.now, explicit=explicit) for job, cause in causes
        ]
    else:
        if enabled:
            await store.write(tasks.set_disabled, enabled, False)
        taken = await store.write(stuck.take_back, causes, explicit) if causes else []
        if census.forgettable:
            await store.write(runners.remove, census.forgettable)
        if enabled or taken:
            session.announce()
    changed = _changes(known, enabled, causes, taken)
    for change in () if dry_run else changed:
        wanted = Logging(known[change.id].logging) if actions is None else actions.logging
        _log(change, wanted.covers(verdicts[change.id]))
    return ReenableReport(changed, skipped)


def _changes(
    known: Mapping[int, TaskRow],
    enabled: list[int],
    causes: list[tuple[JobRow, str]],
    taken: list[JobRow],
) -> tuple[ReenabledTask, ...]:
    before = {job.id: (job, cause) for job, cause in causes}
    jobs: dict[int, list[RescuedJob]] = {task: [] for task in enabled}
    for job in taken:
        old, cause = before[job.id]
        if job.state >= DONE:
            cause = history.last_error(job) or cause
        rescued = RescuedJob(job.id, STATES[job.state], cause, history.last_error(old), old.losses)
        jobs.setdefault(job.task, []).append(rescued)
    return tuple(
        ReenabledTask(task, known[task].handle, task in enabled, tuple(jobs[task]))
        for task in sorted(jobs)
    )


def _log(change: ReenabledTask, asked_for: bool) -> None:
    # At WARNING, or the `log` token would show nothing in a program that has not set up logging.
    if asked_for and change.was_disabled:
        logger.warning("re-enabled the disabled task %s", change.handle)
    for job in change.jobs:
        if job.state == "failed":
            logger.error("job %d (%s) failed: %s", job.id, change.handle, job.cause)
        elif asked_for and job.state == "cancelled":
            logger.warning("stuck job %d (%s) was cancelled: %s", job.id, change.handle, job.cause)
        elif asked_for:
            logger.warning("re-enabled job %d (%s): %s", job.id, change.handle, job.cause)
