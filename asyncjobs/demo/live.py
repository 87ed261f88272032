"""The parts of a page that change as jobs run.

The browser asks for them again every second, except for progress, which it is sent.
"""

import asyncio
import re
from contextlib import suppress
from html import escape
from typing import Any
from urllib.parse import urlencode
from weakref import WeakSet

from aiohttp import web

import asyncjobs

from .markup import link
from .tasks import apply_template, index_search, jobs, refresh_links
from .titles import Title
from .wiki import MATCH_END, MATCH_START, WIKI, Wiki

# Requests under the queue's prefix are not pages. Anywhere else, each poll and each style sheet
# would earn jobs at a numeric run rate, and wait for them in sync mode.
UNCOUNTED = "/_asyncjobs/wiki"
UNFINISHED = ["queued", "delayed", "running"]
LONGEST_QUERY = 200
MOST_RESULTS = 30

_LONG_JOBS: dict[asyncjobs.Task[..., Any], str] = {
    apply_template: "Applying {title}",
    refresh_links: "Rebuilding all links",
    index_search: "Indexing the search",
}

_sockets: WeakSet[web.WebSocketResponse] = WeakSet()

routes = web.RouteTableDef()


async def activity() -> str:
    """How many jobs are waiting, and how far the long ones are."""
    return _live("activity", await _activity())


async def listing(wiki: Wiki, target: Title, kind: str) -> str:
    """The pages that have `target` as a link, a template or a category."""
    query = urlencode({"title": target.text, "kind": kind})
    return _live(f"listing?{query}", await _listing(wiki, target, kind))


async def results(wiki: Wiki, query: str) -> str:
    """What a search finds."""
    return _live(f"results?{urlencode({'q': query})}", await _results(wiki, query))


async def status(id: str) -> str:
    """How far the job with this id is, if there is one."""
    html = await _status(id)
    return _live(f"status/{id}", html, 'class="notice" role="status"') if html else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@routes.get(f"{UNCOUNTED}/activity")
async def poll_activity(request: web.Request) -> web.Response:
    return web.json_response(await _activity())


@routes.get(f"{UNCOUNTED}/listing")
async def poll_listing(request: web.Request) -> web.Response:
    target, kind = Title.parse(request.query.get("title", "")), request.query.get("kind", "")
    return web.json_response(await _listing(request.app[WIKI], target, kind))


@routes.get(f"{UNCOUNTED}/results")
async def poll_results(request: web.Request) -> web.Response:
    query = request.query.get("q", "")[:LONGEST_QUERY]
    return web.json_response(await _results(request.app[WIKI], query))


@routes.get(f"{UNCOUNTED}/status/{{id}}")
async def poll_status(request: web.Request) -> web.Response:
    return web.json_response(await _status(request.match_info["id"]))


@routes.get(f"{UNCOUNTED}/progress/{{id}}")
async def send_progress(request: web.Request) -> web.WebSocketResponse:
    """Over a WebSocket, since event streams would use up a browser's six connections to a host."""
    if (job := await find_job(request.match_info["id"])) is None:
        raise web.HTTPNotFound
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    _sockets.add(socket)

    async def send() -> None:
        with suppress(ConnectionError, asyncjobs.JobNotFound):
            async for snapshot in job.watch():
                await socket.send_json(_progress(snapshot))
        await socket.close()

    async with asyncio.TaskGroup() as group:
        sending = group.create_task(send())
        # The browser sends nothing, so this returns when either side closes.
        await socket.receive()
        sending.cancel()
    return socket


async def close_sockets(app: web.Application) -> None:
    """Otherwise a shutdown would wait for the jobs that open tabs are watching."""
    await asyncio.gather(*(socket.close() for socket in _sockets))


async def find_job(id: str) -> asyncjobs.Job[Any] | None:
    return await jobs.get(int(id)) if re.fullmatch(r"[0-9]{1,15}", id) else None


def _live(path: str, html: str, attributes: str = "") -> str:
    return f'<div data-live="{UNCOUNTED}/{escape(path)}" {attributes}>{html}</div>'


async def _activity() -> str:
    counts = await jobs.counts()
    waiting = sum(each["queued"] + each["delayed"] for each in counts.values())
    running = sum(each["running"] for each in counts.values())
    failed = sum(each["failed"] for each in counts.values())
    html = (
        f'<p class="{"busy" if waiting or running else "idle"}">'
        f"<b>{counted(waiting, 'job')} waiting</b> · {running} running"
        f"{f' · {failed:,} failed' if failed else ''}</p>"
    )
    for task, label in _LONG_JOBS.items():
        if any(counts[task.handle][state] for state in UNFINISHED):
            for job in await jobs.list(task=task, state=UNFINISHED, limit=3):
                html += (
                    f'<label id="job-{job.id}" data-watch="{UNCOUNTED}/progress/{job.id}">'
                    f"<span>{escape(label.format_map(job.arguments))}</span>{_bar(job)}</label>"
                )
    return html


def _bar(job: asyncjobs.Job[Any]) -> str:
    fraction, words = _progress(job)
    return f'<progress value="{fraction}"></progress><b>{words}</b>'


def _progress(job: asyncjobs.Job[Any]) -> tuple[float, str]:
    return (0, "waits") if job.progress is None else (job.progress, f"{job.progress:.0%}")


async def _listing(wiki: Wiki, target: Title, kind: str) -> str:
    titles = await wiki.read.referring(target, kind)
    items = "".join(f"<li>{link(title)}</li>" for title in titles)
    return f'<p class="quiet">{counted(len(titles), "page")}</p><ul class="columns">{items}</ul>'


async def _results(wiki: Wiki, query: str) -> str:
    found = await wiki.read.search(query, MOST_RESULTS)
    items = "".join(
        f'<li dir="auto">{link(title)}<p dir="auto">{_marked(text)}</p></li>'
        for title, text in found
    )
    number = f"{'The first ' if len(found) == MOST_RESULTS else ''}{counted(len(found), 'result')}"
    return f'<p class="quiet">{number}</p><ul class="results">{items}</ul>'


def _marked(excerpt: str) -> str:
    return escape(excerpt).replace(MATCH_START, "<mark>").replace(MATCH_END, "</mark>")


async def _status(id: str) -> str:
    job = await find_job(id)
    if job is None:
        return ""
    state = {"failed": "has failed", "cancelled": "was cancelled"}.get(job.state, f"is {job.state}")
    if job.waiting_for:
        state = f"waits for {job.waiting_for}"
    outcome = await job.result() if job.state == "done" else job.error
    sentences = f"{state}. {outcome or ''}"
    return f"<p>The job <code>{escape(job.task)}</code> {escape(sentences)}</p>"
