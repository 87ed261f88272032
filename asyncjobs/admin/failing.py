"""Tasks that keep failing, each with its commonest error."""

import re
from collections import Counter
from collections.abc import Sequence
from shlex import quote

from ..core import history
from ..core.model import DONE, FAILED, SECOND, Ending, JobRow
from ..store.base import Store
from ..store.operations import rows, tallies
from ..store.operations.reports import statistics, uncounted
from ..store.operations.reports.statistics import DAY, HOUR, MINUTE, Counts, start_of
from ..store.sql import Operation, Transaction
from .finding import Finding
from .status import Status, TaskInfo
from .wording import amount, span

# A task is judged by the shortest of these periods in which it made enough attempts. So a busy
# task is cleared soon after its cure, and a nightly one is noticed all the same.
_PERIODS = (10 * MINUTE, HOUR, 2 * DAY)
_ENOUGH = 5
# These bound the search for errors among stored jobs.
_MOST_TASKS = 20
_MOST_JOBS = 50
_NEARBY_IDS = 10_000
_LONGEST_QUOTE = 200

_GONE_WRONG = (Ending.ERROR, Ending.FAILED, Ending.LOST)


async def failing_tasks(store: Store, status: Status) -> list[Finding]:
    """Those of which most recent attempts went wrong, until their jobs are dealt with."""
    unresolved = {
        task.id: task
        for task in status.tasks
        if any(task.counts[state] for state in ("queued", "delayed", "running", "failed"))
    }
    return await store.read(_find, unresolved) if unresolved else []


def _find(tx: Transaction, tasks: dict[int, TaskInfo]) -> Operation[list[Finding]]:
    tallied = yield from tallies.load(tx)
    last_jobs = {
        task: tally.last_job
        for (task, state), tally in sorted(tallied.items(), key=lambda item: item[1].last_at)
        if state in (tallies.ERRORS, FAILED)
        and task in tasks
        and tally.last_at > tx.now - _PERIODS[-1]
    }
    if not last_jobs:
        return []
    fresh = list(uncounted.endings(tallied, (yield from statistics.counted()), tx.now))
    judged: dict[int, tuple[int, Counts]] = {}
    for period in _PERIODS:
        start = start_of(tx.now - period, MINUTE if period <= HOUR else HOUR)
        counts = yield from statistics.counts_since(tx, start, last_jobs.keys() - judged)
        for at, task, more in fresh:
            if at >= start and task in counts:
                counts[task] = counts[task].plus(more)
        for task, each in counts.items():
            if _wrong(each) + each.done >= _ENOUGH:
                judged[task] = period, each
    failing = [task for task, (_, each) in judged.items() if _wrong(each) > each.done]
    findings = []
    for task in sorted(failing, key=lambda task: -_wrong(judged[task][1]))[:_MOST_TASKS]:
        jobs = yield from rows.select(
            f"""id BETWEEN :first AND :last AND +task = :task AND history IS NOT NULL
            AND (+state < {DONE} OR +state = {FAILED}) ORDER BY id DESC LIMIT {_MOST_JOBS}""",
            rows.BRIEF_COLUMNS,
            first=last_jobs[task] - _NEARBY_IDS,
            last=last_jobs[task] + _NEARBY_IDS,
            task=task,
        )
        if errors := [error for job in jobs for error in _errors(job)]:
            findings.append(_finding(tasks[task], *judged[task], _commonest(errors)))
    return findings


def _wrong(counts: Counts) -> int:
    # A job that kills its process fails without an error of its own.
    return max(counts.errors, counts.failed)


def _errors(job: JobRow) -> list[str]:
    """Those since an operator last retried it, newest first."""
    errors = []
    for event in reversed(history.events(job)):
        if event.outcome == "retried":
            break
        if event.error and event.outcome in _GONE_WRONG:
            errors.append(event.error.partition("\n")[0][:_LONGEST_QUOTE])
    return errors


def _commonest(errors: Sequence[str]) -> str:
    """Errors that differ only in their numbers or quoted values count as one."""
    kinds = [re.sub(r"""'[^']*'|"[^"]*"|[\w-]*\d[\w-]*""", "", error) for error in errors]
    [(kind, _)] = Counter(kinds).most_common(1)
    return errors[kinds.index(kind)]


def _finding(task: TaskInfo, period: int, counts: Counts, error: str) -> Finding:
    name, wrong = quote(task.handle), _wrong(counts)
    states = "failed" if task.counts["failed"] else "delayed,queued"
    again = (
        f"run `asyncjobs retry --type {name}`. To give the failed jobs up, run "
        f"`asyncjobs purge --type {name} --status failed`."
        if task.counts["failed"]
        else f"run `asyncjobs retry --type {name} --status delayed`, or let the retries come."
    )
    for_good = f", and {amount(counts.failed, 'job')} failed for good" if counts.failed else ""
    return Finding(
        "failing",
        f"{task.handle} keeps failing: {wrong:,} of {wrong + counts.done:,} attempts in the last "
        f"{span(period / SECOND)} went wrong{for_good}. Its commonest error is: {error}",
        f"`asyncjobs show --list --type {name} --status {states}` lists its jobs with their "
        f"errors. Once the cause is removed, {again}",
        task.handle,
    )
