"""The wiki's queue and its tasks, and the edit that enqueues them."""

import asyncio
from collections.abc import Awaitable, Callable

import asyncjobs

from .titles import Title
from .wiki import WIKI, Page, Tables, Wiki

# This wiki's parser is quick, so a pause of this many seconds stands in for a slow one.
PARSER_PAUSE = 0.5
PAGES_PER_STEP = 25

# `create_app` assigns the database.
jobs = asyncjobs.JobQueue()


async def save_page(tables: Tables, title: Title, text: str) -> None:
    """Store an edit and its jobs in the caller's transaction: after a crash, both or neither."""
    await tables.store_page(title, text)
    # With a higher priority, so that one edit does not wait behind a batch of hundreds.
    await update_links.using(connection=tables.connection, priority=1).enqueue(title.text)
    if users := await tables.referring(title, "template"):
        batch = [update_links.call(user.text) for user in users]
        await apply_template.using(connection=tables.connection, after=batch).enqueue(title.text)


# `unique`: however often a page is edited, one update waits. It carries only the page's title and
# reads the text when it runs, so it is never out of date, and it is safe to repeat.
@jobs.task(unique=True, concurrency=10)
async def update_links(title: str) -> None:
    """Record the links, templates and categories of one page."""
    await asyncio.sleep(PARSER_PAUSE)
    async with _wiki().write() as tables:
        page = await tables.page(Title.parse(title))
        if page is None:
            raise asyncjobs.Fail(f"there is no page {title!r}")
        await tables.store_links(page)


@jobs.task
async def apply_template(title: str) -> int:
    """Runs once every page that includes the template has had its update. Returns their number."""
    updates = await asyncjobs.current_job().children()
    if missed := sum(update.state != "done" for update in updates):
        raise asyncjobs.Fail(f"{missed} pages with {title} were not updated: run refresh_links")
    return len(updates)


@jobs.task(unique=True)
async def refresh_links() -> None:
    """Rebuild the links of every page."""
    await _for_every_page(Tables.store_links, PARSER_PAUSE)


@jobs.task(unique=True)
async def index_search() -> None:
    """Make the present text of every page searchable."""
    await _for_every_page(Tables.store_words, 0)


@jobs.task
async def write_sitemap() -> None:
    """List every page in /sitemap.xml."""
    async with _wiki().write() as tables:
        await tables.store_sitemap()


nightly = jobs.sequence("nightly", [index_search, write_sitemap], cron="0 3 * * *", unique=True)


async def _for_every_page(work: Callable[[Tables, Page], Awaitable[None]], pause: float) -> None:
    """Work in short transactions, and after a restart or a crash go on from the last one."""
    job, wiki = asyncjobs.current_job(), _wiki()
    while True:
        async with wiki.write() as tables:
            pages = await tables.pages_after(job.checkpoint or 0, PAGES_PER_STEP)
            for page in pages:
                await work(tables, page)
        if not pages:
            return
        await job.save_checkpoint(pages[-1].id)
        job.set_progress(pages[-1].id / await wiki.read.last_id())
        await asyncio.sleep(pause)


def _wiki() -> Wiki:
    wiki: Wiki = asyncjobs.current_job().app[WIKI]
    return wiki
