"""Jobs as JSON: a page of them, or one in full."""

import json
from collections.abc import Mapping, Sequence

from ...api.job import Job, find
from ...api.queue import JobQueue
from ...core import options, transitions
from ...core.errors import JobNotFound
from ...core.model import ITS_CANCELLATION, RUNNING, STATES, JobFilter
from ...engine.session import Session
from ...store.operations.recovery import stuck
from ...store.operations.reports import viewing
from ..messages import Reply
from . import as_of, filters, paging, texts
from .parameters import Parameters, whole_number
from .replies import json_reply

PARAMETERS = (*filters.NAMES, *paging.PARAMETERS, "order")
_NOT_IN_LIST = ("result", "metadata", "history")


async def many(queue: JobQueue, given: Parameters) -> Reply:
    session = await queue.engine.opened()
    order = options.choice("order", given.text("order") or "newest", ("newest", "oldest"))
    wanted = await filters.read(session, given)

    async def read(start: str | None, limit: int, backwards: bool) -> list[Job[object]]:
        place = None if start is None else whole_number("after or before", start)
        descending = (order == "newest") != backwards
        return await find(session, wanted, limit, place, descending, brief=True)

    moment = await as_of.now(session)
    jobs, neighbours = await paging.page(given, read, lambda job: job.id)
    await session.catalog.load()
    causes = await _stuck(session, jobs)
    return json_reply(
        {
            "jobs": [_brief(session, job, causes) for job in jobs],
            **neighbours,
            # As they were understood, which may differ from how they were typed.
            "task": wanted.task and session.catalog.handles[wanted.task],
            "states": wanted.states and [STATES[state] for state in wanted.states],
            "as_of": moment,
        }
    )


async def one(queue: JobQueue, given: Parameters, job_id: str) -> Reply:
    session = await queue.engine.opened()
    moment = await as_of.now(session)
    job = await existing(queue, job_id, brief=False)
    await session.catalog.load()
    read = session.store.read
    return json_reply(
        _full(session, job, await _stuck(session, [job]))
        | {
            "children_by_state": await read(viewing.children_by_state, job.id),
            "unreceived": await read(viewing.unreceived_signals, job.id),
            "as_of": moment,
        }
    )


async def existing(queue: JobQueue, job_id: str, *, brief: bool) -> Job[object]:
    """The job that a path names. Raises `JobNotFound`."""
    wanted = JobFilter((whole_number("a job's id", job_id),))
    for job in await find(await queue.engine.opened(), wanted, 1, brief=brief):
        return job
    raise JobNotFound(
        f"there is no job {job_id}: it was purged, is older than keep_done, or never existed"
    )


async def _stuck(session: Session, jobs: Sequence[Job[object]]) -> dict[int, str]:
    """If any of these jobs is running, the cause for each job that is stuck."""
    if all(job.row.state != RUNNING for job in jobs):
        return {}
    census = await stuck.census(session.store)
    return {job.id: census.cause(job) for job in census.running if census.is_stuck(job)}


def _facts(session: Session, job: Job[object], causes: Mapping[int, str]) -> dict[str, object]:
    """The job's `as_dict`, but for its arguments and result, which may be too large to parse."""
    row = job.row
    return Job(session, row._replace(arguments="", result=None)).as_dict() | {
        "children": row.children,
        "took": _took(job),
        "stuck": causes.get(job.id) if row.state == RUNNING else None,
        "stopping": row.awaits == ITS_CANCELLATION,
    }


def _took(job: Job[object]) -> float | None:
    """How many seconds its latest attempt ran, if that has ended."""
    if job.started_at is None or job.state == "running":
        return None
    ends = [event.at for event in job.history if event.started_at == job.started_at]
    return (ends[-1] - job.started_at).total_seconds() if ends else None


def _brief(session: Session, job: Job[object], causes: Mapping[int, str]) -> dict[str, object]:
    facts = _facts(session, job, causes)
    return {name: facts[name] for name in facts if name not in _NOT_IN_LIST} | {
        # Large arguments are stored apart, and a list leaves them there.
        "arguments": texts.in_list(session.catalog.shown(job.row.task, job.row.arguments) or None),
        "error": texts.cut(job.error),
    }


def _full(session: Session, job: Job[object], causes: Mapping[int, str]) -> dict[str, object]:
    row, waits = job.row, transitions.waits_of(job.row)
    return _facts(session, job, causes) | {
        "arguments": texts.whole(session.catalog.shown(row.task, row.arguments)),
        "result": texts.whole(row.result),
        "checkpoint": texts.whole(row.checkpoint),
        "successor": row.successor,
        "signals": list(map(json.loads, waits.signals if waits else ())),
    }
