"""The dashboard in a real browser."""

import re
import sqlite3
from contextlib import closing

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

import asyncjobs
from tests.support.admin import TOKEN, operating
from tests.support.hosts import serve_aiohttp
from tests.support.queues import advance, eventually, reaches, total
from tests.web.browser.using import LOGIN, MARKUP, click, come_back, follow, mail, visit

pytestmark = pytest.mark.asyncio(loop_scope="package")

# Once the next frame is drawn: the page and the cards that would have to be scrolled sideways.
OVERFLOWING = """async () => {
  await new Promise(requestAnimationFrame);
  const boxes = [...document.querySelectorAll("html, section.card")];
  return boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText);
}"""


async def test_the_link_logs_in_and_the_token_is_in_no_address(adapter, page, queue):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    async with operating(queue, adapter) as admin:
        await page.goto(admin.url + LOGIN)
        await expect(page.get_by_text("All clear")).to_be_visible()
        assert page.url == f"{admin.url}/#/"
        await page.reload()
        await expect(page.get_by_text("No runner")).to_be_visible()
    assert all(url.startswith(admin.url) and "secret" not in url for url in requested)


async def test_a_shared_link_leads_through_the_login_form_by_keyboard(page, queue):
    task = queue.task(mail)
    async with operating(queue) as admin:
        job = await task.enqueue("ada")
        await page.goto(f"{admin.url}/#/jobs/{job.id}")
        await expect(page.get_by_label("Admin token")).to_be_focused()
        await page.keyboard.type("wröng ✗\n")
        await expect(page.get_by_role("alert")).to_contain_text("not this app's token")
        await page.keyboard.type(f" {TOKEN}\n")
        await expect(page.locator("pre")).to_contain_text('"to": "ada"')

        await page.get_by_role("button", name="Cancel").press("Enter")
        await expect(page.get_by_role("button", name="Go back")).to_be_focused()
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await reaches(queue, job, "cancelled")

        other_tab = await page.context.new_page()
        await other_tab.goto(page.url)
        await expect(other_tab.locator("h1")).to_contain_text(f"mail #{job.id}")

        await click(page, "Log out")
        await expect(other_tab.get_by_label("Admin token")).to_be_visible()
        await page.reload()
        await expect(page.get_by_label("Admin token")).to_be_visible()


async def heights(page, line):
    """From 0 at the floor of its chart to 1 at the top, for each point of a line."""
    path = await page.locator(f"path.line.{line}:not(.open)").get_attribute("d")
    return [1 - float(point.split(",")[1]) / 1000 for point in path.split("L")]


async def test_a_backlog_is_explained_and_seen_to_drain(page, queue):
    task = queue.task(mail)
    async with operating(queue, run_rate="auto") as admin:
        await queue.disable(task)
        await task.enqueue_many([{}] * 1200)
        await visit(page, admin, "?period=live")
        await expect(page.locator(".tile.queued")).to_contain_text("1,200")
        await expect(page.locator(".finding")).to_contain_text("mail is disabled")
        await click(page, "Enable")
        await expect(page.locator(".tile.done")).to_contain_text("1,200")
        await expect(page.locator(".legend .queued dd")).to_have_text("0")
        await expect(page.get_by_text("All clear")).to_be_visible()
        first, *_, last = await heights(page, "queued")
        assert first > 0.5 and last == 0


async def test_the_night_before_is_charted_and_tasks_are_sorted_by_their_figures(page, queue):
    task, quick = queue.task(mail), queue.task(mail, name="quick")

    @queue.task(max_attempts=1)
    async def sync():
        raise ConnectionError(MARKUP)

    async with operating(queue) as admin:
        await task.enqueue_many([{}] * 300)
        await queue.run(tasks=quick)
        advance(queue, 2 * 3600)
        await quick.enqueue()
        await queue.run()
        advance(queue, 6 * 3600)
        await sync.enqueue_many([{}] * 40)
        await queue.run()

        await visit(page, admin)
        await expect(page.locator(".finding")).to_contain_text(f"ConnectionError: {MARKUP}")
        await expect(page.get_by_text("All clear")).to_be_hidden()
        totals = page.locator(".legend").first.locator("dd")
        await expect(totals).to_have_text(["40", "0", "40", "40"])
        for period in ("Month", "Week", "Day"):
            await follow(page, period)
            await expect(page.get_by_text(f"total, last {period.lower()}")).to_be_visible()
            await expect(totals).to_have_text(["341", "301", "40", "40"])
        backlog = await heights(page, "queued")
        assert backlog.count(1) in (12, 13) and backlog[0] == backlog[-1] == 0
        await page.get_by_label("Task", exact=True).select_option("quick")
        await expect(totals).to_have_text(["1", "1", "0", "0"])

        await follow(page, "Tasks")
        await follow(page, "Errors")
        await expect(page.locator("a.name")).to_have_text(["sync", "mail", "quick"])
        await expect(page.locator("[data-label=Errors]")).to_have_text(["100%", "0%", "0%"])
        await page.get_by_label("Sort").select_option("wait")
        await expect(page.locator("[data-label=Wait]").first).to_have_text(re.compile("min|h"))
        await follow(page, "Wait ↓")
        await expect(page.locator("a.name").last).to_have_text("mail")


async def test_one_job_is_found_among_many_and_only_matches_are_cancelled(page, queue):
    task = queue.task(mail)
    odd = f"100%_' & ?#{MARKUP}"
    async with operating(queue) as admin:
        await task.enqueue_many([{"to": 4500 + n} for n in range(500)])
        await queue.run()
        await task.enqueue_many([{"to": f"Zoë {odd}"}, {"to": odd}, {"to": "Zoë 1000"}])
        await visit(page, admin, "jobs")
        await page.get_by_text("Filters").click()
        await page.get_by_label("Argument").fill("to=4711")
        await page.get_by_label("Enqueued since").fill("today or so")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Since must be how long ago")).to_be_visible()
        await page.get_by_label("Enqueued since").fill("2020-01-31 09:30")
        await page.keyboard.press("Enter")
        await expect(page.locator("a.name")).to_have_text(["mail #212"])
        await expect(page.locator("[data-label=Started] time")).to_be_visible()
        await expect(page.locator("[data-label=Took]")).to_have_text(re.compile(r"[\d.]+ m?s"))

        await follow(page, "Clear")
        await page.get_by_role("link", name="Queued 3").click()
        await page.get_by_role("searchbox").fill(f"ZOË {odd}")
        await page.keyboard.press("Enter")
        await expect(page.locator("a.name")).to_have_text(["mail #501"])
        await click(page, "Cancel all that match")
        await expect(page.locator("dialog h2")).to_have_text(
            f"Cancel 1 queued job with search “ZOË {odd}”?"
        )
        await click(page, "Yes, cancel")
        await expect(page.get_by_text("No queued jobs with search")).to_be_visible()
        await expect(page.locator("main img, main b")).to_have_count(0)
        assert await total(queue, "queued") == 2


async def test_a_failed_job_shows_html_as_text_and_is_retried(page, queue):
    calls = []

    @queue.task(max_attempts=1)
    async def render(text):
        calls.append(text)
        if len(calls) == 1:
            raise ValueError(text)

    async with operating(queue, run_rate="auto") as admin:
        job = await reaches(queue, await render.enqueue(MARKUP), "failed")
        await page.goto(admin.url + LOGIN)
        await page.locator(".tile.failed").click()
        await expect(page.locator("summary.problem")).to_have_text(f"ValueError: {MARKUP}")
        await page.get_by_role("link", name=f"render #{job.id}").click()
        await expect(page.locator(".history pre")).to_contain_text(f"ValueError: {MARKUP}")
        await expect(page.locator("main img, main b")).to_have_count(0)
        await click(page, "Retry")
        await click(page, "Yes, retry")
        await expect(page.locator("h1 .badge")).to_have_text("done")
    assert calls == [MARKUP, MARKUP]


async def test_jobs_are_filtered_paged_and_cancelled_in_bulk(page, queue):
    task, other = queue.task(mail), queue.task(mail, name="other")
    async with operating(queue) as admin:
        await task.enqueue_many([{}] * 29 + [{"to": "x" * 2000 + "the end"}])
        await other.enqueue()
        await page.goto(admin.url + LOGIN)
        await page.locator(".tile.queued").click()
        await page.get_by_label("Task", exact=True).select_option("mail")
        await expect(page).to_have_url(re.compile(r"#/jobs\?task=mail&state=queued$"))
        await expect(page.locator("a.name").first).to_have_text("mail #30")
        await page.get_by_text("Large arguments").click()
        await expect(page.locator("td pre")).to_contain_text("the end")
        await follow(page, "Next page")
        await expect(page.locator("tbody tr")).to_have_count(5)
        await follow(page, "Previous page")
        await expect(page.locator("a.name").first).to_have_text("mail #30")
        await expect(page.get_by_text("Previous page")).to_be_hidden()

        await page.goto(f"{admin.url}/#/jobs?task=1&state=Unclaimed&after=6")
        await expect(page.locator(".toolbar [aria-current]")).to_have_text("Queued30")
        await expect(page.get_by_label("Task", exact=True)).to_have_value("mail")

        await page.get_by_label("Select all").check()
        await page.get_by_label("Select job 2").uncheck()
        await click(page, "Cancel 4 selected")
        await click(page, "Yes, cancel")
        await click(page, "Cancel all 26")
        assert await total(queue, "cancelled") == 4
        await click(page, "Yes, cancel")
        await expect(page.get_by_text("No more queued jobs of mail")).to_be_visible()
        assert [job.task for job in await queue.list(state="queued")] == ["other"]

        await page.get_by_label("Go to job id").fill("#99")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("There is no job 99")).to_be_visible()


async def test_a_workflow_and_groups_are_operated_on_postgresql_under_asgi(page, postgres_url):
    queue = asyncjobs.JobQueue(postgres_url)
    child, send = queue.task(mail), queue.task(mail, name="send", group_by="to", manual=True)

    @queue.task
    async def fulfil():
        job = asyncjobs.current_job()
        await job.step(MARKUP, lambda: MARKUP)
        await job.run_all("labels", [child.call(), child.call()])
        return tuple(await job.wait_for("approved", "rejected", timeout=3600))

    async with operating(queue, "asgi", run_rate="auto") as admin:
        job = await fulfil.enqueue()
        await job.signal("aproved")
        await eventually(lambda: waits_for(queue, job, "approved"))
        await visit(page, admin, f"jobs/{job.id}")
        await expect(page.locator(".step .what")).to_have_text(
            [f"{MARKUP} step", "labels children", "approved signal"]
        )
        await expect(page.locator(".step .outcome").nth(1)).to_have_text("2 done")
        await expect(page.locator(".step .outcome").last).to_contain_text("Times out in")
        await expect(page.locator("pre").last).to_have_text("aproved (1)")
        await click(page, "Send signal…")
        await page.get_by_role("combobox").select_option("rejected")
        await page.get_by_label("Value").fill("{by: ada}")
        await click(page, "Send")
        await expect(page.get_by_role("alert")).to_contain_text("must be valid JSON")
        await page.get_by_label("Value").fill(f"[{2**60 + 1}]")
        await click(page, "Send")
        assert await job.result(30) == ("rejected", [2**60 + 1])
        await come_back(page)
        await expect(page.locator(".step .outcome").last).to_contain_text("Received rejected")

        await send.enqueue_many([{"to": to} for to in ("ada", MARKUP, MARKUP)])
        await follow(page, "Groups")
        await expect(page.locator("a.name")).to_have_text([MARKUP, "ada"])
        await click(page, "Pause")
        await expect(page.locator("td .badge")).to_have_text("paused")
        assert [group.paused for group in await queue.groups(send)] == [False, True]
        await follow(page, MARKUP)
        await expect(page.locator("a.name")).to_have_text(["send #6", "send #5"])
        await expect(page.locator("main img, main b")).to_have_count(0)


async def waits_for(queue, job, words):
    return words in ((await queue.get(job.id)).waiting_for or "")


async def test_it_works_in_a_sub_application_behind_a_proxy_that_rewrites_paths(page, queue):
    app, inner = web.Application(), web.Application()
    asyncjobs.setup(inner, queue, admin_token=TOKEN, prefix="/ops/queue")
    app.add_subapp("/v2", inner)

    task = queue.task(mail, manual=True)

    async def forward(request):
        url = upstream + request.path.replace("/public/jobs", "/v2/ops/queue").rstrip("/")
        sent = {"params": request.query, "headers": request.headers, "data": await request.read()}
        async with client.request(request.method, url, **sent) as response:
            return web.Response(
                status=response.status, body=await response.read(), headers=response.headers
            )

    proxy = web.Application()
    proxy.router.add_route("*", "/public/jobs{rest:.*}", forward)
    async with (
        serve_aiohttp(app) as upstream,
        aiohttp.ClientSession() as client,
        serve_aiohttp(proxy) as public,
    ):
        for url in (f"{upstream}/v2/ops/queue/", f"{public}/public/jobs"):
            await page.goto(url + LOGIN)
            await expect(page.get_by_text("All clear")).to_be_visible()
        job = await task.enqueue()
        await follow(page, "Jobs")
        await follow(page, f"mail #{job.id}")
        await click(page, "Cancel")
        await click(page, "Yes, cancel")
        await reaches(queue, job, "cancelled")


async def test_every_view_fits_every_width_and_the_theme_is_remembered(page, queue):
    task = queue.task(mail, name="a_long_handle_" * 8, cron="0 3 * * *")
    async with operating(queue) as admin:
        await task.using(group="g" * 200).enqueue("x" * 500)
        await task.schedule("k" * 200, {"to": "x" * 500}, every=3600)
        await visit(page, admin)
        views = {
            "": ".plot",
            "tasks": "td.last",
            "jobs?search=x&since=1h": "td.wide",
            "jobs/1": "pre",
            "groups": "td.backlog",
            "schedules": "td .mono",
        }
        for view, part in views.items():
            await page.goto(f"{admin.url}/#/{view}")
            await expect(page.locator(part).first).to_be_visible()
            for width in (360, 761, 901, 1261):
                await page.set_viewport_size({"width": width, "height": 700})
                assert await page.evaluate(OVERFLOWING) == [], (view, width)

        await click(page, "Switch between light and dark")
        await page.reload()
        await expect(page.locator("html")).to_have_css("color-scheme", "dark")


async def test_advice_is_no_alarm_and_an_unfit_job_has_used_no_attempt(
    page, queue, sqlite_file, monkeypatch
):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 45, 0))
    with closing(sqlite3.connect(sqlite_file)) as apps_own:
        apps_own.execute("CREATE TABLE orders (id)")
    task, older = queue.task(mail), asyncjobs.JobQueue(sqlite_file)
    older.task(name="mail")(lambda: None)
    async with operating(queue) as admin:
        await page.goto(admin.url + LOGIN)
        await expect(page.get_by_text("also holds the app's tables")).to_be_visible()
        await expect(page.get_by_text("All clear")).to_be_visible()
        await expect(page.get_by_title("Findings")).to_be_hidden()

        job = await task.enqueue("ada")
        await older.run()
        await page.reload()
        await page.locator(".finding", has_text="did not fit").get_by_text("See jobs").click()
        await page.get_by_role("link", name=f"mail #{job.id}").click()
        await expect(page.locator(".history")).to_contain_text("has no argument 'to'")
        await expect(page.locator(".history")).not_to_contain_text("Attempt")
