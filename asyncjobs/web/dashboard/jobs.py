"""Jobs as JSON, cut to a size that neither the app's loop nor a browser notices.

Stored values are shown as JSON text. That needs no task's code, so it also works for arguments
that no longer fit their signature, and a browser cannot round its numbers.
"""

import json
from dataclasses import replace

from ...api import selection
from ...api.as_json import job_details, job_summary
from ...api.job import Job, find
from ...api.queue import JobQueue
from ...core import options
from ...core.errors import JobNotFound
from ...engine.catalog import Catalog
from ..messages import Reply
from .parameters import Parameters, whole_number
from .replies import json_reply

USUAL_PAGE = 25
LARGEST_PAGE = 100
LONGEST_IN_LIST = 200
LONGEST_VALUE = 20_000


class JobViews:
    """Answers `/api/jobs` with a page of jobs, and `/api/jobs/ID` with one."""

    def __init__(self, jobs: JobQueue) -> None:
        self._jobs = jobs

    async def many(self, given: Parameters) -> Reply:
        session = await self._jobs.engine.opened()
        asked = given.number("limit")
        limit = USUAL_PAGE if asked is None else options.integer("limit", asked, most=LARGEST_PAGE)
        order = options.choice("order", given.text("order") or "newest", ("newest", "oldest"))
        wanted = await selection.job_filter(
            session.catalog, None, given.text("task"), given.listed("state")
        )
        wanted = replace(wanted, parent=given.number("parent"))
        jobs = await find(
            session, wanted, limit + 1, given.number("after"), order == "newest", brief=True
        )
        await session.catalog.load()
        return json_reply(
            {
                "jobs": [_brief(session.catalog, job) for job in jobs[:limit]],
                "next": jobs[limit - 1].id if jobs[limit:] else None,
            }
        )

    async def one(self, given: Parameters, job_id: str) -> Reply:
        job = await self._jobs.get(whole_number("a job's id", job_id))
        if job is None:
            raise JobNotFound(
                f"there is no job {job_id}: it was purged, is older than keep_done, "
                "or never existed"
            )
        catalog = (await self._jobs.engine.opened()).catalog
        await catalog.load()
        return json_reply(_full(catalog, job))


def _more_facts(job: Job[object]) -> dict[str, object]:
    return {"rescues": job.rescues, "parent": job.parent, "children": job.row.children}


def _brief(catalog: Catalog, job: Job[object]) -> dict[str, object]:
    # Large arguments are stored apart, and a list leaves them there.
    arguments = _readable(catalog.shown(job.row.task, job.row.arguments) or None, indent=None)
    return {
        **job_summary(job),
        **_more_facts(job),
        "arguments": arguments and _cut(arguments, LONGEST_IN_LIST),
        "error": _cut(job.error or "", LONGEST_IN_LIST) or None,
    }


def _full(catalog: Catalog, job: Job[object]) -> dict[str, object]:
    row = job.row
    return {
        **job_details(job),
        **_more_facts(job),
        "arguments": _readable(catalog.shown(row.task, row.arguments)),
        "result": _readable(row.result),
        "checkpoint": _readable(row.checkpoint),
        "successor": row.successor,
    }


def _readable(stored: str | None, indent: int | None = 2) -> str | None:
    if stored is None:
        return None
    if len(stored) <= LONGEST_VALUE:
        stored = json.dumps(json.loads(stored), ensure_ascii=False, indent=indent)
    return _cut(stored, LONGEST_VALUE)


def _cut(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return f"{text[:longest]}… ({len(text) - longest:,} more characters)"
