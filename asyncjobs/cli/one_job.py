"""`asyncjobs show ID`: one job, with its steps and what it waits for."""

import json
from argparse import Namespace
from typing import Any

from ..api.as_json import as_json
from ..api.job import Job
from ..api.steps import Step, in_order, shown
from ..core.errors import JobNotFound, UsageError
from ..core.steps import Status, StepRow
from ..store.operations import steps
from ..store.operations.reports import viewing
from . import filters, terminal
from .listing import shortened
from .target import Target, opened


async def existing(target: Target, job_id: int) -> Job[Any]:
    job = await target.jobs.get(job_id)
    if job is None:
        raise JobNotFound(f"there is no job {job_id}: `asyncjobs show --list` gives the ids")
    return job


async def show(args: Namespace) -> int:
    if args.list or args.limit or args.group or args.types or args.states or filters.of(args):
        raise UsageError("an id shows that one job, so of the other options only --json applies")
    async with opened(args) as target:
        job, read = await existing(target, args.id), target.session.store.read
        recorded = in_order((await read(steps.load, [job.id]))[job.id])
        signals = await read(viewing.unreceived_signals, job.id)
    if args.json:
        as_data = [vars(shown(step)) | {"result": _result(step)} for step in recorded]
        print(as_json(job.as_dict() | {"steps": as_data, "unreceived_signals": signals}))
        return 0
    terminal.table([(f"{name}:", value) for name, value in _facts(job, signals).items() if value])
    if recorded:
        print()
        header = ("STEP", "KIND", "STATUS", "BEGAN", "ENDED", "RESULT")
        terminal.table([header, *(_as_row(shown(step), _result(step)) for step in recorded)])
    return 0


def _facts(job: Job[Any], signals: dict[str, int]) -> dict[str, object]:
    data = job.as_dict()
    is_due_later = job.state == "delayed" and job.waiting_for is None
    progress = None if job.progress is None or job.state == "done" else f"{job.progress:.0%}"
    return {
        "job": job.id,
        "task": job.task,
        "state": job.state,
        "waits for": job.waiting_for,
        "not received": ", ".join(f"{name!r} ({count:,})" for name, count in signals.items()),
        "arguments": _text(data["arguments"]),
        "attempts": f"{job.attempt}/{job.max_attempts}",
        "parent": job.parent,
        "enqueued": terminal.local_time(job.enqueued_at),
        "due": is_due_later and terminal.local_time(job.run_at),
        "ended": terminal.local_time(job.finished_at),
        "progress": progress and f"{progress} {job.progress_message or ''}",
        "result": _text(data["result"]),
        "error": job.error,
    }


def _result(step: StepRow) -> object:
    """With its tags, as a job's own result is shown."""
    return json.loads(step.result or "null") if step.status == Status.DONE else None


def _as_row(step: Step, result: object) -> tuple[object, ...]:
    first, last = step.first_child, step.last_child
    children = f"job {first}" if first == last else f"jobs {first} to {last}"
    outcome = shortened(step.error) if step.error else _text(result)
    return (
        *(step.name, step.kind, step.status),
        *map(terminal.local_time, (step.started_at, step.finished_at)),
        ": ".join(filter(None, (children if first else None, outcome))) or None,
    )


def _text(value: object) -> str | None:
    return None if value is None else shortened(json.dumps(value, ensure_ascii=False))
