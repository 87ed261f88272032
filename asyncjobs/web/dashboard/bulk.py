"""Retrying and cancelling jobs, a chunk at a time, and counting what came of it."""

from collections.abc import AsyncIterator
from dataclasses import replace

from ...api.job import find
from ...api.queue import JobQueue
from ...api.selection import USUALLY_CANCELLED, usually_retried
from ...core.errors import InvalidValue
from ...core.model import DONE, ITS_CANCELLATION, RUNNING, STATES, JobFilter, JobRow
from ...engine.session import Session
from ...store.operations.reports import inspection, searching, viewing
from ..messages import Reply
from . import as_of, filters
from .parameters import Parameters
from .replies import json_reply

PARAMETERS = (*filters.NAMES, "as_of", "dry_run")
# Every job of a chunk passes through the app's event loop.
_CHUNK = 500


async def retry(queue: JobQueue, given: Parameters) -> Reply:
    session = await queue.engine.opened()
    usual = usually_retried(has_ids="ids" in given.names)
    wanted = await _selection(session, given, usual)
    if given.flag("dry_run"):
        return await _preview(session, wanted)
    changed = 0
    # Children are newer than their parents, and must be live again before those run.
    async for jobs in _chunks(session, given, wanted, newest_first=True):
        changed += await queue.retry([job.id for job in jobs], state=_states(jobs))
    return json_reply({"changed": changed})


async def cancel(queue: JobQueue, given: Parameters) -> Reply:
    session = await queue.engine.opened()
    wanted = await _selection(session, given, USUALLY_CANCELLED)
    if given.flag("dry_run"):
        return await _preview(session, wanted)
    changed = stopping = 0
    async for jobs in _chunks(session, given, wanted, newest_first=False):
        count = await queue.cancel([job.id for job in jobs], state=_states(jobs))
        changed += count
        stopping += min(count, await _not_stopped(session, jobs))
    return json_reply({"changed": changed, "stopping": stopping})


async def _selection(session: Session, given: Parameters, usual: tuple[int, ...]) -> JobFilter:
    wanted = await filters.read(session, given)
    if wanted == JobFilter():
        raise InvalidValue(f"say which jobs, with any of {', '.join(filters.NAMES)}")
    return replace(wanted, states=usual) if wanted.states is None else wanted


async def _preview(session: Session, wanted: JobFilter) -> Reply:
    moment = await as_of.now(session)
    matching = await searching.count(session.store, wanted)
    return json_reply({"matching": matching, "as_of": moment})


async def _chunks(
    session: Session, given: Parameters, wanted: JobFilter, *, newest_first: bool
) -> AsyncIterator[list[JobRow]]:
    """The wanted jobs, without those that have changed since the request's `as_of`."""
    shown = as_of.quoted(given)
    # Jobs that arrive meanwhile are never covered, or a busy queue would not let this end.
    wanted = replace(wanted, up_to=(shown or await session.store.read(viewing.moment)).last_id)
    after = None
    while jobs := await find(session, wanted, _CHUNK, after, newest_first, brief=True):
        rows = [job.row for job in jobs if shown is None or as_of.is_unchanged(job.row, shown)]
        if rows:
            yield rows
        if len(jobs) < _CHUNK:
            break
        after = jobs[-1].id


def _states(jobs: list[JobRow]) -> set[str]:
    return {STATES[job.state] for job in jobs}


async def _not_stopped(session: Session, jobs: list[JobRow]) -> int:
    """How many of these jobs have just been asked to stop, and have not done so."""
    asked = tuple(job.id for job in jobs if job.state == RUNNING and job.awaits != ITS_CANCELLATION)
    going_on = JobFilter(asked, states=(RUNNING, DONE))
    return await session.store.read(inspection.count, going_on) if asked else 0
