"""The pages on which an edit to a protected page is approved or rejected."""

from contextlib import suppress
from html import escape
from typing import Any

from aiohttp import web

import asyncjobs

from . import live
from .layout import changes, notice, respond
from .tasks import jobs, review_edit
from .titles import Title
from .wiki import WIKI

# How many seconds a decision waits for its job, so that the next page can show the outcome.
PATIENCE = 2

routes = web.RouteTableDef()


async def waiting_edits(title: Title) -> str:
    """A link to each edit of this page that waits for approval."""
    return "".join(
        f'<p class="notice"><a href="/review/{job.id}">An edit of '
        f"{job.enqueued_at:%H:%M} UTC</a> waits for approval.</p>"
        for job in await jobs.list(task=review_edit, state=live.UNFINISHED)
        if job.arguments["title"] == title.text
    )


@routes.get("/review/{id}")
async def review(request: web.Request) -> web.Response:
    job = await _requested_edit(request)
    edit = job.arguments
    title = Title.parse(edit["title"])
    page = await request.app[WIKI].read.page(title)
    body = await live.status(str(job.id))
    if job.state in live.UNFINISHED and page:
        approve = f'<button formaction="/review/{job.id}/approve">Approve</button>'
        if page.revision != edit["revision"]:
            approve = ""
            body += notice("The page has changed since, so this cannot be approved.", "problem")
        body += f"""{changes(page.text, edit["text"])}
<form class="actions" method="post" action="/review/{job.id}/reject">
{approve}<button>Reject</button>
<span class="quiet">This wiki has no accounts, so anyone may decide.</span></form>"""
    body += f"<h2>Its text</h2><pre>{escape(edit['text'])}</pre>"
    return await respond(request, f"An edit of {title.text}", body, tabs=title)


@routes.post("/review/{id}/{decision:approve|reject}")
async def decide(request: web.Request) -> web.Response:
    job = await _requested_edit(request)
    await job.signal(request.match_info["decision"])
    with suppress(asyncjobs.ResultTimeout, asyncjobs.JobFailed):
        await job.result(timeout=PATIENCE)
    raise web.HTTPSeeOther(f"/review/{job.id}")


async def _requested_edit(request: web.Request) -> asyncjobs.Job[Any]:
    job = await live.find_job(request.match_info["id"])
    if job is None or job.task != review_edit.handle:
        raise web.HTTPNotFound(text="There is no such edit. Edits are kept for a day once decided.")
    return job
