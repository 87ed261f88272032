"""The wiki in a real browser."""

import asyncio

import pytest
import pytest_asyncio
from playwright.async_api import expect

from asyncjobs.demo import jobs, tasks
from tests.demo.test_demo import PLANTS, get, save, skip_debounce
from tests.support.browsers import chromium, fresh_tab
from tests.support.queues import counted

pytestmark = pytest.mark.asyncio(loop_scope="module")

PHONE = {"width": 360, "height": 700}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    async with fresh_tab(browser, viewport=PHONE) as page:
        yield page


async def visit(page, client, path):
    await page.goto(str(client.make_url(path)))


async def press(page, name):
    async with page.expect_navigation():
        await page.get_by_role("button", name=name, exact=True).click()


async def follow(page, name):
    async with page.expect_navigation():
        await page.get_by_role("link", name=name, exact=True).first.click()


async def test_going_back_to_an_edit_loses_neither_it_nor_a_later_one(page, client):
    await visit(page, client, "/edit/Amber_fern")
    await page.get_by_label("Text").fill("Mine.")
    await follow(page, "Read")
    await save(client, "Amber fern", "Theirs.", revision="1")
    # Without its cache, the browser asks for the editor again and gets the newest revision.
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Network.clearBrowserCache")
    await page.go_back()
    await expect(page.get_by_label("Text")).to_have_value("Mine.")
    await press(page, "Save")
    await expect(page.get_by_role("status")).to_contain_text("Not saved")
    await expect(page.get_by_role("deletion")).to_have_text("Theirs.")
    await expect(page.get_by_role("insertion")).to_have_text("Mine.")
    assert "Theirs." in await get(client, "/wiki/Amber_fern")

    await page.get_by_label("Text").fill("Theirs. Mine.")
    await press(page, "Save")
    await expect(page.locator("article")).to_have_text("Theirs. Mine.")
    await save(client, "Amber fern", "A third.")
    await follow(page, "Edit")
    await expect(page.get_by_label("Text")).to_have_value("A third.")


async def test_a_draft_outlives_the_server_and_a_double_click_saves_it(page, start, monkeypatch):
    client = await start()
    port = client.port
    await visit(page, client, "/edit/Amber_fern")
    await page.get_by_label("Text").fill("A draft.")
    await client.close()
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_label("Text")).to_have_count(0)
    await page.go_back()
    await expect(page.get_by_label("Text")).to_have_value("A draft.")
    await expect(page.get_by_text("your unsaved draft")).to_be_visible()

    await start(1, mode="sync", port=port)
    methods = []
    page.on("request", lambda request: methods.append(request.method))
    # The first answer waits for its job, so the second click is sent too.
    monkeypatch.setattr(tasks, "PARSER_PAUSE", 0.5)
    await page.get_by_role("button", name="Save").dblclick(delay=100)
    await expect(page.get_by_role("status")).to_contain_text("Saved.")
    assert methods.count("POST") == 2
    await expect(page.get_by_label("Jobs")).to_contain_text("each page that you open starts 1 job")

    await follow(page, "Edit")
    await page.get_by_label("Text").fill("Second thoughts.")
    await page.reload()
    await page.get_by_role("button", name="Discard it").click()
    await page.reload()
    await expect(page.get_by_label("Text")).to_have_value("A draft.")


async def type_suggestion(page, client, title):
    """Do as the front page says, without moving the cursor."""
    await visit(page, client, "/")
    suggestion = page.get_by_role("listitem").filter(has_text=title)
    text = await suggestion.locator("code").inner_text()
    await follow(page, title)
    await follow(page, "Edit")
    await expect(page.get_by_label("Text")).to_be_focused()
    await page.keyboard.insert_text(text)
    await press(page, "Save")


async def test_the_front_pages_suggestions_work_as_written(page, client):
    await type_suggestion(page, client, "Amber fern")
    await follow(page, "Favourites")
    await expect(page.locator("main")).to_contain_text("0 pages")
    await jobs.run()
    await expect(page.locator("main")).to_contain_text("Amber fern")

    await type_suggestion(page, client, "Template:Plant")
    await follow(page, "Rare")
    # The bar is sent its values: it moves while the browser's polls get no answer.
    await page.route("**/activity", lambda route: route.abort())
    await skip_debounce()
    await jobs.run(max_jobs=2 + PLANTS // 2)
    bar = page.get_by_label("Jobs").locator("label")
    await expect(bar).to_contain_text("50%")
    focused = page.locator("main li a").nth(5)
    await focused.focus()
    name = await focused.inner_text()
    await jobs.run(max_jobs=PLANTS // 2)
    await counted(jobs, queued=1)
    await expect(bar).to_contain_text("100%")
    await page.unroute("**/activity")
    await jobs.run()
    await expect(page.locator("main")).to_contain_text(f"{PLANTS} pages")
    await expect(page.get_by_label("Jobs")).to_contain_text("0 jobs waiting")
    await expect(bar).to_have_count(0)
    await expect(page.locator("main li")).to_have_count(PLANTS)
    await expect(page.get_by_role("link", name=name, exact=True)).to_be_focused()
    await follow(page, name)
    await expect(page.locator("aside")).to_contain_text("One of the plants")

    await follow(page, "Odd Herbal")
    await follow(page, "Edit")
    await page.get_by_label("Text").fill("A new front page.")
    await press(page, "Save")
    await expect(page.get_by_role("insertion")).to_have_text("A new front page.")
    running = asyncio.create_task(jobs.run(wait=True))
    await press(page, "Approve")
    await expect(page.get_by_role("status")).to_contain_text("approved and published")
    running.cancel()
    await asyncio.wait([running])
    await follow(page, "Read")
    await expect(page.locator("article")).to_have_text("A new front page.")


async def test_other_scripts_are_laid_out_and_found_and_a_bad_title_is_explained(page, client):
    text = "سرخس أخضر\n* طحلب\n\n森林里的蕨类植物 [[a{b]] [[Category\uff1aFerns]] " + "long" * 50
    await save(client, "نبات", text)
    await visit(page, client, "/wiki/نبات")
    for selector, direction in {
        "h1": "rtl",
        "article li": "rtl",
        "article p:last-child": "ltr",
    }.items():
        await expect(page.locator(selector)).to_have_css("direction", direction)
    await expect(page.locator("article")).to_contain_text("may not contain “{”")
    assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    await follow(page, "Ferns")
    await expect(page.locator("main")).to_contain_text("Amber fern")

    await visit(page, client, "/search?q=蕨类|")
    await expect(page.locator("main")).to_contain_text("may not contain “|”")
    await expect(page.locator("main")).to_contain_text("0 results")
    await press(page, "Index now")
    await expect(page.get_by_role("status")).to_contain_text("index_search is queued")
    await jobs.run()
    await expect(page.get_by_role("status")).to_contain_text("index_search is done")
    await expect(page.locator("mark")).to_have_text("蕨类")
    await expect(page.get_by_role("searchbox")).to_have_value("蕨类|")
