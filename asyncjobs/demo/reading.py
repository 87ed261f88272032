"""The pages that only read."""

import re
from contextlib import suppress
from html import escape

from aiohttp import web

from . import live
from .layout import notice, refusal, respond
from .markup import link
from .seed import MAIN_PAGE
from .titles import BadTitle, Title
from .wiki import MATCH_END, MATCH_START, WIKI, Page

LONGEST_QUERY = 200
MOST_RESULTS = 30

routes = web.RouteTableDef()


async def requested(request: web.Request) -> tuple[Title, Page | None]:
    """The title in the address, spelled as its page is, and that page if it exists."""
    title = Title.parse(request.match_info.get("title", MAIN_PAGE.text))
    page = await request.app[WIKI].read.page(title)
    return page.title if page else title, page


@routes.get("/")
@routes.get("/wiki/{title:.*}")
async def read(request: web.Request) -> web.Response:
    wiki = request.app[WIKI]
    title, page = await requested(request)
    body = ""
    if re.fullmatch(r"[0-9]{1,9}", took := request.query.get("took", "")):
        body += notice(f"Saved. The request took {int(took):,} ms.")
    if page:
        parsed = await wiki.read.parse(title, page.text)
        body += f"<article>{parsed.html(await wiki.read.existing(parsed.links))}</article>"
        body += _chips("Categories", parsed.categories) + _chips("Templates", parsed.templates)
        if title.namespace == "Template":
            body += f"<h2>Source</h2><pre>{escape(page.text)}</pre>"
    if title.namespace == "Category":
        body += f"<h2>In this category</h2>{await live.listing(wiki, title, 'category')}"
    elif page is None:
        body += f'<p>There is no such page yet. <a href="{title.url("edit")}">Write it</a>.</p>'
    found = page or title.namespace == "Category"
    return await respond(request, title.text, body, tabs=title, status=200 if found else 404)


@routes.get("/links/{title:.*}")
async def what_links_here(request: web.Request) -> web.Response:
    wiki = request.app[WIKI]
    title, _ = await requested(request)
    body = f"<h2>Linked from</h2>{await live.listing(wiki, title, 'link')}"
    if title.namespace == "Template":
        body += f"<h2>Included in</h2>{await live.listing(wiki, title, 'template')}"
    return await respond(request, title.text, body, tabs=title)


@routes.get("/search")
async def search(request: web.Request) -> web.Response:
    tables = request.app[WIKI].read
    query = request.query.get("q", "")
    if len(query) > LONGEST_QUERY:
        return await refusal(request, 400, f"A search may have at most {LONGEST_QUERY} characters.")
    body = ""
    with suppress(BadTitle):
        title = Title.parse(query)
        if page := await tables.page(title):
            body = f"<p>Go to the page {link(page.title)}.</p>"
        else:
            body = f"<p>Start the page {link(title, exists=False)}.</p>"
    results = await tables.search(query, MOST_RESULTS)
    items = "".join(f"<li>{link(title)}<p>{_marked(text)}</p></li>" for title, text in results)
    number = live.counted(len(results), "result")
    body += f"""<p class="quiet">{"The first " if len(results) == MOST_RESULTS else ""}{number}.
Edits are indexed every night, or <a href="/maintenance">when you ask</a>.</p>
<ul class="results">{items}</ul>"""
    return await respond(request, "Search", body)


@routes.get("/sitemap.xml")
async def sitemap(request: web.Request) -> web.Response:
    xml = await request.app[WIKI].read.sitemap()
    origin = escape(f"{request.scheme}://{request.host}")
    return web.Response(text=xml.replace("<loc>", f"<loc>{origin}"), content_type="application/xml")


def _chips(label: str, titles: list[Title]) -> str:
    links = "".join(link(title, title.name) for title in titles)
    return f'<p class="chips"><span>{label}</span>{links}</p>' if links else ""


def _marked(excerpt: str) -> str:
    return escape(excerpt).replace(MATCH_START, "<mark>").replace(MATCH_END, "</mark>")
