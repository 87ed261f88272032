"""The doctor's findings about groups that are held back, and jobs that hold a key or an order."""

import json
from collections.abc import Iterator, Sequence
from shlex import quote

from ..core import transitions
from ..core.model import DELAYED, RUNNING, SECOND, JobFilter, JobRow, from_datetime
from ..store.base import Store
from ..store.operations.lines import groups
from ..store.operations.lines.oldest_lines import GroupLine, KeyLine, Lines
from ..store.operations.reports import inspection
from .finding import Finding
from .status import Status
from .wording import amount, span, task_or_group

_PAUSED, _SNOOZED, _LIMITED = "group-paused", "group-snoozed", "group-limited"


def waits_for_runners(line: GroupLine | KeyLine, now: int) -> bool:
    """Whether more runners would shorten the wait of its blocked jobs."""
    return isinstance(line, GroupLine) and _hold_on(line, now) is None


def _hold_on(line: GroupLine, now: int) -> str | None:
    """The kind of finding that says why none of the group's jobs may start, if that is so."""
    if line.group.paused:
        return _PAUSED
    if line.group.snoozed_until > now:
        return _SNOOZED
    is_resting = (line.group.wake_at or 0) > now
    return _LIMITED if not line.has_head and (line.is_running or is_resting) else None


async def held_lines(store: Store, status: Status, lines: Lines, long_wait: float) -> list[Finding]:
    """For each task and cause, a finding about the line that has waited longest."""
    now = from_datetime(status.now)
    long_ago = now - long_wait * SECOND
    handles = {task.id: task.handle for task in status.tasks}
    held: dict[tuple[int, str], list[GroupLine]] = {}
    for line in sorted(lines.groups, key=lambda line: line.ready_since):
        kind = _hold_on(line, now) if line.task in handles else None
        if kind and (kind == _PAUSED or line.ready_since <= long_ago):
            held.setdefault((line.task, kind), []).append(line)
    findings = []
    for (task, kind), alike in held.items():
        for backlog in await store.read(groups.backlogs, [task], 1, alike[0].group.group_key):
            findings.append(_held_group(handles[task], kind, alike, backlog, now))
    behind = {key.owner: key for key in lines.keys if key.owner and key.ready_since <= long_ago}
    owners = await store.read(inspection.find, JobFilter(tuple(behind)), len(behind), brief=True)
    for task, handle in handles.items():
        # An owner that is queued waits for something else, which has its own finding.
        holding = [job for job in owners if job.task == task and job.state in (DELAYED, RUNNING)]
        if holding:
            owner = min(holding, key=lambda job: behind[job.id].ready_since)
            findings.append(_held_key(handle, owner, behind[owner.id], len(holding) - 1, now))
    return findings


def _held_group(
    handle: str, kind: str, alike: Sequence[GroupLine], backlog: groups.Backlog, now: int
) -> Finding:
    line = alike[0]
    name = json.loads(line.group.group_key)
    # With =, a name that begins with a dash is not taken for an option.
    in_group = quote(f"--in-group={name}")
    if kind == _PAUSED:
        why, fix = "is paused", f"Run `asyncjobs enable {quote(handle)} {in_group}`."
    elif kind == _SNOOZED:
        why = f"was snoozed by a job, for {span((line.group.snoozed_until - now) / SECOND)} more"
        fix = (
            "It goes on by itself then, or when you enable the group. To give its jobs up, run "
            f"`asyncjobs cancel --type {quote(handle)} {in_group}`."
        )
    else:
        why = f"is held back by its {' or '.join(_limits(line))}"
        fix = "Raise that limit in @jobs.task(...), unless the wait is intended."
    return Finding(
        kind,
        f"{task_or_group(handle, name)} {why}. {_waiting(backlog.queued, line.ready_since, now)}"
        + _others(len(alike) - 1, "group"),
        f"{fix} `asyncjobs groups {quote(handle)}` lists the groups.",
        handle,
    )


def _limits(line: GroupLine) -> Iterator[str]:
    if line.is_running:
        yield "group_concurrency"
    if json.loads(line.group.starts):
        yield "group_rate_limit"


def _held_key(handle: str, owner: JobRow, line: KeyLine, others: int, now: int) -> Finding:
    what = "order" if transitions.is_in_order(owner) else "key"
    fix = f"To give it up and let the next one go, run `asyncjobs cancel {owner.id}`."
    if owner.state == RUNNING:
        doing = f"has been running for {span((now - (owner.started_at or now)) / SECOND)}"
    elif transitions.waits_of(owner) is not None:
        doing = "is a workflow that waits"
    else:
        doing = f"is due in {span((owner.run_at - now) / SECOND)}"
        doing += f", after {amount(owner.attempt, 'failed attempt')}" if owner.attempt else ""
        fix = f"To start it now, run `asyncjobs retry {owner.id}`. {fix}"
    return Finding(
        f"{what}-held",
        f"Job {owner.id} of {handle} is first in its {what}, and {doing}. Behind it, "
        + _waiting(line.jobs, line.ready_since, now)
        + _others(others, what),
        fix,
        handle,
    )


def _waiting(jobs: int, since: int, now: int) -> str:
    verb = "is waiting," if jobs == 1 else "are waiting, the oldest"
    return f"{amount(jobs, 'job')} {verb} for {span((now - since) / SECOND)}."


def _others(count: int, noun: str) -> str:
    return f" The same holds for at least {amount(count, f'other {noun}')}." if count else ""
