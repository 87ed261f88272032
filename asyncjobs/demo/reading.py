"""The pages for reading and searching."""

import re
from html import escape
from urllib.parse import urlencode

from aiohttp import web

from . import live, tasks
from .layout import notice, refusal, respond
from .live import LONGEST_QUERY
from .markup import link
from .reviewing import waiting_edits
from .seed import MAIN_PAGE
from .titles import BadTitle, Title
from .wiki import WIKI, Page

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
    if title in tasks.PROTECTED:
        body += await waiting_edits(title)
    if page:
        parsed = await wiki.read.parse(title, page.text)
        body += f"<article>{parsed.html(await wiki.read.existing(parsed.links))}</article>"
        label = "Puts its pages in" if title.namespace == "Template" else "Categories"
        body += _chips(label, parsed.categories) + _chips("Templates", parsed.templates)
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
    wiki = request.app[WIKI]
    query = request.query.get("q", "")
    if len(query) > LONGEST_QUERY:
        return await refusal(request, 400, f"A search may have at most {LONGEST_QUERY} characters.")
    try:
        title = Title.parse(query)
    except BadTitle as error:
        body = f"<p>No page can have this name. {escape(str(error))}</p>" if query.strip() else ""
    else:
        page = await wiki.read.page(title)
        action = (
            f"Go to the page {link(page.title)}"
            if page
            else f"Start the page {link(title, exists=False)}"
        )
        body = f"<p>{action}.</p>"
    body += await live.results(wiki, query)
    body += f"""<form class="actions" method="post" action="/search?{urlencode({"q": query})}">
<button>Index now</button><span class="quiet">Otherwise edits are indexed at 03:00 UTC.</span>
</form>"""
    return await respond(request, "Search", body)


@routes.post("/search")
async def index_now(request: web.Request) -> web.Response:
    job = await tasks.index_search.enqueue()
    raise web.HTTPSeeOther(request.rel_url.update_query(job=job.id))


@routes.get("/sitemap.xml")
async def sitemap(request: web.Request) -> web.Response:
    xml = await request.app[WIKI].read.sitemap()
    origin = escape(f"{request.scheme}://{request.host}")
    return web.Response(text=xml.replace("<loc>", f"<loc>{origin}"), content_type="application/xml")


def _chips(label: str, titles: list[Title]) -> str:
    links = "".join(link(title, title.name) for title in titles)
    return f'<p class="chips"><span>{label}</span>{links}</p>' if links else ""
