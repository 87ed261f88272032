"""The editor, and the page that starts maintenance jobs."""

import secrets
import time
from contextvars import ContextVar
from hashlib import sha256
from html import escape

from aiohttp import web

from . import tasks
from .layout import changes, notice, refusal, respond
from .live import counted
from .markup import LONGEST_PAGE
from .reading import requested
from .titles import Title
from .wiki import WIKI

_CHORES = {task.handle: task for task in (tasks.refresh_links, tasks.nightly)}

_save_began: ContextVar[float | None] = ContextVar("save_began", default=None)

routes = web.RouteTableDef()


@routes.get("/edit/{title:.*}")
async def edit(request: web.Request) -> web.Response:
    title, page = await requested(request)
    body = await _form(request, title, page.text if page else "", page.revision if page else 0)
    return await respond(request, title.text, body, tabs=title)


@routes.post("/edit/{title:.*}")
async def save(request: web.Request) -> web.Response:
    began = time.perf_counter()
    title, _ = await requested(request)
    try:
        form = await request.post()
    except (ValueError, LookupError):
        return await refusal(request, 400, "The form could not be read: send it as UTF-8.")
    if not isinstance(text := form.get("text"), str):
        return await refusal(request, 400, "The form needs a field named text.")
    text = text.replace("\r\n", "\n").rstrip()
    async with request.app[WIKI].write() as tables:
        page = await tables.page(title)
        revision = page.revision if page else 0
        # A double click sends the same text twice, and the second has nothing left to do.
        unchanged = page is not None and page.text == text
        if not unchanged and form.get("revision", str(revision)) != str(revision):
            status, body = 409, _conflict(page.text if page else "", text)
        elif len(text) > LONGEST_PAGE:
            problem = f"Not saved. This has {len(text):,} characters; {LONGEST_PAGE:,} fit."
            status, body = 413, notice(problem, "problem")
        else:
            location = title.url()
            if title in tasks.PROTECTED and not unchanged:
                # With the same key, the second half of a double click gets the job of the first.
                key = sha256(
                    repr((title.key, revision, text, form.get("nonce"))).encode()
                ).hexdigest()
                review = tasks.review_edit.using(connection=tables.connection, idempotency_key=key)
                location = f"/review/{(await review.enqueue(title.text, text, revision)).id}"
            elif not unchanged:
                await tasks.save_page(tables, title, text)
            _save_began.set(began)
            return web.Response(status=303, headers={"Location": location})
    body += await _form(request, title, text, revision)
    return await respond(request, title.text, body, tabs=title, status=status)


async def report_duration(request: web.Request, response: web.StreamResponse) -> None:
    """Timed as the response is sent, since in sync mode jobs run after the handler returns."""
    began = _save_began.get()
    if began is not None and response.status == 303:
        response.headers["Location"] += f"?took={(time.perf_counter() - began) * 1000:.0f}"


@routes.get("/maintenance")
async def maintenance(request: web.Request) -> web.Response:
    body = f"""<h2>Links</h2>
<p><code>refresh_links</code> rebuilds the links of every page. After each {tasks.PAGES_PER_STEP}
it saves a checkpoint and pauses for {tasks.PARSER_PAUSE:g} s. Stop the server halfway, and it goes
on from there.</p>
<form method="post" action="/maintenance/refresh_links"><button>Rebuild all links</button></form>
<h2>Search and sitemap</h2>
<p>The sequence <code>nightly</code> indexes the search and then writes the sitemap,
at 03:00 UTC.</p>
<form method="post" action="/maintenance/nightly"><button>Run it now</button></form>"""
    return await respond(request, "Maintenance", body)


@routes.post(f"/maintenance/{{handle:{'|'.join(_CHORES)}}}")
async def start_chore(request: web.Request) -> web.Response:
    job = await _CHORES[request.match_info["handle"]].enqueue()
    raise web.HTTPSeeOther(f"/maintenance?job={job.id}")


def _conflict(saved: str, yours: str) -> str:
    problem = (
        "Not saved: the page has changed since you began. Saving again removes the lines marked "
        "\N{MINUS SIGN} and adds those marked +, so first copy what should stay into your text."
    )
    whole = f"<details><summary>The saved page</summary><pre>{escape(saved)}</pre></details>"
    return notice(problem, "problem") + changes(saved, yours) + whole


async def _form(request: web.Request, title: Title, text: str, revision: int) -> str:
    users = await request.app[WIKI].read.referring(title, "template")
    if title in tasks.PROTECTED:
        effect = "This page is protected: an edit waits for approval, for up to a day."
    elif users:
        effect = f"Enqueues updates of it and of the {counted(len(users), 'page')} that include it."
    else:
        effect = "Enqueues one link update."
    # After a refusal, the focus would scroll its reason out of sight.
    focus = "" if request.method == "POST" else "autofocus"
    # Without autocomplete="off", Back would put old text beside the newest revision, and saving
    # would erase other people's edits. drafts.js restores the two together instead.
    # With an address of its own, a failed save leaves the editor in the history and the cache.
    # A browser drops the newline after <textarea>, so one that begins the text is kept.
    return f"""<form id="editor" method="post" action="{title.url("edit")}?save" autocomplete="off">
<p class="notice" hidden>This is your unsaved draft. <button type="reset">Discard it</button></p>
<input name="revision" value="{revision}" hidden>
<input name="nonce" value="{secrets.token_hex(8)}" hidden>
<textarea name="text" rows="14" dir="auto" aria-label="Text" {focus}>
{escape(text)}</textarea>
<p class="actions"><button>Save</button>
<span class="quiet">{effect}</span></p>
</form>
<p class="chips"><code>[[Page]]</code><code>[[Page|label]]</code><code>{{{{Template}}}}</code>
<code>[[Category:Name]]</code><code>**bold**</code><code>`code`</code><code># Heading</code>
<code>* item</code><code>&gt; note</code></p>"""
