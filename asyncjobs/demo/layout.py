"""The frame around every page."""

from difflib import unified_diff
from html import escape

from aiohttp import web

from . import live, tasks
from .titles import Title

PACE = web.AppKey("pace", str)
HAS_DASHBOARD = web.AppKey("has_dashboard", bool)

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


async def respond(
    request: web.Request, heading: str, body: str, *, tabs: Title | None = None, status: int = 200
) -> web.Response:
    """`heading` is text, and `body` is HTML."""
    dashboard = '<a href="/_asyncjobs/">Dashboard</a>' if request.app[HAS_DASHBOARD] else ""
    html = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(heading)} · Odd Herbal</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="{live.UNCOUNTED}/static/wiki.css">
<script type="module" src="{live.UNCOUNTED}/static/live.js"></script>
<script type="module" src="{live.UNCOUNTED}/static/drafts.js"></script>
<header>
  <a class="brand" href="/">Odd Herbal</a>
  <form action="/search" role="search">
    <input type="search" name="q" dir="auto" value="{escape(request.query.get("q", ""))}"
      placeholder="Find or start a page" aria-label="Search">
  </form>
</header>
<section class="activity" aria-label="Jobs">
  {await live.activity()}
  <small>{escape(request.app[PACE])}</small>
</section>
<main>
  <h1 dir="auto">{escape(heading)}</h1>
  {_tabs(request, tabs) if tabs else ""}
  {await live.status(request.query.get("job", ""))}
  {body}
</main>
<footer>
  <nav><a href="/maintenance">Maintenance</a><a href="/sitemap.xml">Sitemap</a>{dashboard}</nav>
  <p>An example for asyncjobs. Each link update pauses for {tasks.PARSER_PAUSE:g} s, in place of a
  slow parser.</p>
</footer>
</html>"""
    return web.Response(text=html, content_type="text/html", status=status, headers=_HEADERS)


async def refusal(request: web.Request, status: int, reason: str) -> web.Response:
    return await respond(request, "That did not work", notice(reason, "problem"), status=status)


def notice(text: str, kind: str = "success") -> str:
    return f'<p class="notice {kind}" role="status">{escape(text)}</p>'


def changes(old: str, new: str) -> str:
    """The lines that `new` removes from `old` and adds to it, with their neighbours."""
    tags = {"-": "del", "+": "ins"}
    html = ""
    # The first three lines would name the files and the first line number.
    for line in list(unified_diff(old.split("\n"), new.split("\n"), n=2))[3:]:
        tag = tags.get(line[0], "span")
        html += f"<{tag}>{'…' if line[0] == '@' else escape(line[1:])}</{tag}>"
    return f'<pre class="changes">{html}</pre>' if html else ""


def describe_pace(run_rate: float | str | None, mode: str) -> str:
    """Tells the reader what moves the queue, given options that `setup` has accepted."""
    mode = mode.strip().lower()
    default = "auto" if mode == "loop" else 1
    rate = str(default if run_rate is None else run_rate).strip().lower()
    if rate == "auto":
        meaning = "jobs run whenever they are ready."
    elif float(rate.partition("/")[0]) == 0:
        meaning = "this server runs no jobs. They wait for another runner."
    else:
        jobs = "1 job" if rate == "1" else f"{rate} jobs"
        meaning = (
            f"each page that you open starts {jobs}, so reload to move the queue. "
            "A job that has waited 60 s starts anyway."
        )
    return f"{mode.capitalize()} mode, run rate {rate}: {meaning}"


def _tabs(request: web.Request, title: Title) -> str:
    current = request.path.split("/")[1] or "wiki"
    links = (
        f'<a href="{title.url(view)}"{" aria-current=page" if view == current else ""}>{label}</a>'
        for view, label in {"wiki": "Read", "edit": "Edit", "links": "What links here"}.items()
    )
    return f'<nav class="tabs">{"".join(links)}</nav>'
