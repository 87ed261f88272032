"""What an operator saw. An answer names its moment, and a change that quotes it covers no more."""

import re

from ...core import history, options, transitions
from ...core.errors import InvalidValue
from ...core.model import DONE, STATES, JobRow, from_datetime
from ...engine.session import Session
from ...store.operations.reports import viewing
from ...store.operations.reports.viewing import Moment
from .parameters import Parameters


async def now(session: Session) -> str:
    """The `as_of` for an answer. Take it before reading, so that it covers nothing unseen."""
    return "{}-{}".format(*await session.store.read(viewing.moment))


def quoted(given: Parameters) -> Moment | None:
    text = given.text("as_of")
    if text is None:
        return None
    if found := re.fullmatch(r"(\d{1,18})-(\d{1,18})", text.strip()):
        return Moment(*map(int, found.groups()))
    raise InvalidValue(options.expected("as_of", "the as_of of a list or of a dry run", text))


def is_unchanged(job: JobRow, since: Moment) -> bool:
    """Whether a job was in its present state then, and has not left it in between."""
    if job.state >= DONE:
        times = [job.finished_at]
    else:
        times = [
            job.started_at,
            (job.due_at or job.run_at) if STATES[job.state] == "queued" else None,
        ]
        if waits := transitions.waits_of(job):
            times.append(waits.since)
        if job.history:
            times.append(from_datetime(history.events(job)[-1].at))
    return job.id <= since.last_id and all((time or 0) <= since.time for time in times)
