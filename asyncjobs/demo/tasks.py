"""The wiki's queue and its tasks, and the edit that enqueues them."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta

import asyncjobs

from .seed import MAIN_PAGE
from .titles import Title
from .wiki import WIKI, Page, Tables, Wiki

# This wiki's parser is quick, so a pause of this many seconds stands in for a slow one.
PARSER_PAUSE = 0.5
PAGES_PER_STEP = 25

# An edit to one of these pages waits for approval, and is dropped if none comes in time.
PROTECTED = {MAIN_PAGE}
TIME_FOR_APPROVAL = timedelta(days=1)

# `create_app` assigns the database.
jobs = asyncjobs.JobQueue()


async def save_page(tables: Tables, title: Title, text: str) -> None:
    """Store an edit and its jobs in the caller's transaction: after a crash, both or neither."""
    await tables.store_page(title, text)
    # With a higher priority, so that one edit does not wait behind a batch of hundreds.
    await update_links.using(connection=tables.connection, priority=1).enqueue(title.text)
    if await tables.referring(title, "template"):
        await apply_template.using(connection=tables.connection).enqueue(title.text)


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


# `debounce`: it starts 3 s after the last save, so several quick ones cost one pass over the pages.
@jobs.task(unique=True, debounce=3)
async def apply_template(title: str) -> int:
    """Update every page that includes the template, each in a child job. Returns their number."""
    users = await _wiki().read.referring(Title.parse(title), "template")
    calls = [update_links.call(user.text) for user in users]
    updates = await asyncjobs.current_job().run_all("update", calls)
    if missed := sum(update.state != "done" for update in updates):
        raise asyncjobs.Fail(f"{missed} pages with {title} were not updated: run refresh_links")
    return len(updates)


@jobs.task
async def review_edit(title: str, text: str, revision: int) -> str:
    """A workflow. While it waits it is only a row in the database, so it outlives restarts."""
    job = asyncjobs.current_job()
    try:
        decision = await job.wait_for("approve", "reject", timeout=TIME_FOR_APPROVAL)
    except asyncjobs.SignalTimeout:
        return "Nobody approved the edit in time, so it was dropped."
    if decision.name == "reject":
        return "The edit was rejected."
    if await job.step("publish", _publish, Title.parse(title), text, revision):
        return "The edit was approved and published."
    return "The edit was not published, since it would have erased a later one."


async def _publish(title: Title, text: str, revision: int) -> bool:
    async with _wiki().write() as tables:
        page = await tables.page(title)
        if page and page.revision != revision:
            # A crash can make a step run twice, and the second run finds the work of the first.
            return page.text == text
        await save_page(tables, title, text)
        return True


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
