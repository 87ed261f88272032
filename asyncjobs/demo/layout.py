"""The frame around every page."""

from html import escape

from aiohttp import web

from . import live, tasks
from .titles import Title

FOOTER = web.AppKey("footer", str)

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


async def respond(
    request: web.Request, heading: str, body: str, *, tabs: Title | None = None, status: int = 200
) -> web.Response:
    """`heading` is text, and `body` is HTML."""
    html = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(heading)} · Odd Herbal</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="{live.UNCOUNTED}/static/wiki.css">
<script type="module" src="{live.UNCOUNTED}/static/live.js"></script>
<header>
  <a class="brand" href="/">Odd Herbal</a>
  <form action="/search" role="search">
    <input type="search" name="q" value="{escape(request.query.get("q", ""))}"
      placeholder="Search, or name a new page" aria-label="Search">
  </form>
</header>
<section class="activity" aria-label="Jobs">{await live.activity()}</section>
<main>
  <h1>{escape(heading)}</h1>
  {_tabs(request, tabs) if tabs else ""}
  {body}
</main>
<footer>{request.app[FOOTER]}</footer>
</html>"""
    return web.Response(text=html, content_type="text/html", status=status, headers=_HEADERS)


async def refusal(request: web.Request, status: int, reason: str) -> web.Response:
    return await respond(request, "That did not work", notice(reason, "problem"), status=status)


def notice(text: str, kind: str = "success") -> str:
    return f'<p class="notice {kind}" role="status">{escape(text)}</p>'


def footer(run_rate: float | str | None, mode: str, *, has_dashboard: bool) -> str:
    """Tells the reader how this wiki runs its jobs."""
    mode = mode.strip().lower()
    default = "auto" if mode == "loop" else 1
    rate = str(default if run_rate is None else run_rate).strip().lower()
    meaning = (
        "Jobs run whenever they are ready."
        if rate == "auto"
        else "Each page that you load pays for that many jobs; the live counts pay for none."
    )
    dashboard = '<a href="/_asyncjobs/">Dashboard</a>' if has_dashboard else ""
    return f"""<nav>
  <a href="/maintenance">Maintenance</a><a href="/sitemap.xml">Sitemap</a>{dashboard}
</nav>
<p>An example for asyncjobs, in <b>{escape(mode)}</b> mode at run rate <b>{escape(rate)}</b>.
{meaning} Each link update pauses for {tasks.PARSER_PAUSE:g} s, in place of a slow parser.</p>"""


def _tabs(request: web.Request, title: Title) -> str:
    current = request.path.split("/")[1] or "wiki"
    links = (
        f'<a href="{title.url(view)}"{" aria-current=page" if view == current else ""}>{label}</a>'
        for view, label in {"wiki": "Read", "edit": "Edit", "links": "What links here"}.items()
    )
    return f'<nav class="tabs">{"".join(links)}</nav>'
