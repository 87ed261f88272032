"""The dashboard's buttons do what their dialogs said, and say what happened."""

import asyncio
import socket
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from playwright.async_api import expect

import asyncjobs
from tests.support.admin import leave_stuck, operating
from tests.support.hosts import listening_socket
from tests.support.queues import advance, counted, eventually, joined, reaches, total
from tests.web.browser.using import click, come_back, follow, is_told, mail, visit

pytestmark = pytest.mark.asyncio(loop_scope="package")


async def test_bulk_actions_cover_only_what_was_shown(page, queue):
    calls = []

    @queue.task(max_attempts=1)
    async def flaky(number):
        calls.append(number)
        assert calls.count(number) > 1

    async with operating(queue) as admin:
        first, second, _ = await flaky.enqueue_many([{"number": n} for n in range(3)])
        await queue.run()
        await visit(page, admin, "jobs?state=failed")
        await page.get_by_label("Select all").check()
        await queue.retry(first)
        await queue.run()
        await come_back(page)
        await expect(page.locator("td .badge")).to_have_text(["failed", "failed", "done"])
        await click(page, "Retry 2 selected")
        await queue.retry(second)
        await queue.run()
        await click(page, "Yes, retry")
        await expect(page.get_by_role("status")).to_contain_text("Retried 1 job. Left 1 alone")
        await queue.run()
        assert sorted(calls) == [0, 0, 1, 1, 2, 2]

        await flaky.enqueue_many([{"number": 9}] * 5)
        await page.get_by_role("link", name="Queued").click()
        await come_back(page)
        await click(page, "Cancel all 5")
        await expect(page.get_by_role("dialog")).to_contain_text("Cancel 5 queued jobs?")
        await flaky.enqueue_many([{"number": 9}] * 60)
        await queue.retry(first)
        await click(page, "Yes, cancel")
        await is_told(page, "Cancelled 5 jobs.")
        assert await total(queue, "queued") == 61


async def test_a_stuck_job_says_so_and_is_reenabled_as_previewed(page, queue, sqlite_file):
    job_id = await leave_stuck(sqlite_file)
    async with operating(queue) as admin:
        await visit(page, admin)
        await click(page, "Re-enable…")
        await expect(page.get_by_role("dialog")).to_contain_text(f"Job {job_id}")
        await follow(page, f"Job {job_id}")
        await expect(page.get_by_text("It is stuck: its runner is gone.")).to_be_visible()

        await follow(page, "Tasks")
        await expect(page.get_by_text("1 stuck")).to_be_visible()
        await page.get_by_label("Re-enable list").fill("all,-bakup")
        await expect(page.get_by_text("did you mean 'backup'")).to_be_visible()
        await page.get_by_label("Re-enable list").fill("backup, log")
        await expect(page.locator(".preview")).to_contain_text("1 job taken back")
        await click(page, "Apply…")
        await expect(page.get_by_role("dialog")).to_be_visible()
        unlisted = await leave_stuck(sqlite_file)
        await click(page, "Re-enable")
        await is_told(page, "Took 1 job back.")
        assert (await queue.get(job_id)).state == "queued"
        assert (await queue.get(unlisted)).state == "running"


async def test_a_running_function_is_only_asked_to_stop(page, queue):
    release = threading.Event()
    slow = queue.task(lambda: release.wait(30), name="slow")
    async with operating(queue, run_rate="auto") as admin:
        parent = await queue.task(mail).using(after=[slow.call()]).enqueue()
        await counted(queue, running=1)
        await visit(page, admin, f"jobs/{parent.id}")
        await expect(page.locator(".finding")).to_contain_text("It waits for")
        await expect(page.locator(".facts")).not_to_contain_text("Due")
        await follow(page, "1 running")
        await expect(page.locator("h1")).to_contain_text("Children of")
        await page.locator("a.name").click()
        await click(page, "Cancel")
        await click(page, "Yes, cancel")
        await is_told(page, "Asked 1 running job to stop.")
        await expect(page.get_by_text("asked to stop, and is still running")).to_be_visible()
        release.set()
        await reaches(queue, parent, "done")


async def test_a_task_is_disabled_and_run_with_arguments(page, queue):
    @queue.task
    async def mail(to: int, copies: list[str] | None = None): ...

    async with operating(queue) as admin:
        await visit(page, admin, "tasks")
        await page.get_by_role("button", name="Disable").hover()
        await page.mouse.down()
        await page.mouse.up()
        await expect(page.locator("td.lead .badge")).to_have_text("disabled")
        # The slowest double click: its second half lands on the button that now says Enable.
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)

        await click(page, "Run now")
        await expect(page.locator("dialog li")).to_have_text(
            ["to: int", "copies: list[str] | None (optional)"]
        )
        assert (await queue.tasks())[0].status == "DISABLED"
        await page.get_by_label("Arguments").fill('{"whom": 1}')
        await click(page, "Enqueue")
        await expect(page.get_by_role("alert")).to_contain_text("whom")
        await expect(page.get_by_label("Arguments")).to_be_focused()
        await page.get_by_label("Arguments").fill(f'{{"to": {2**60 + 1}}}')
        await click(page, "Enqueue")
        await follow(page, "job 1")
        await expect(page.locator("pre")).to_contain_text(str(2**60 + 1))


async def test_a_removed_task_is_forgotten_and_a_locked_store_is_named(
    page, queue, sqlite_file, monkeypatch
):
    monkeypatch.setattr("asyncjobs.store.operations.maintenance.writability.LONGEST_WAIT", 0.2)
    monkeypatch.setattr("asyncjobs.store.sqlite.connection.PATIENCE", 0.2)
    earlier_release = asyncjobs.JobQueue(sqlite_file)
    earlier_release.task(mail, name="old", every=3600)
    async with earlier_release:
        await earlier_release.run()
    queue.task(mail)
    async with operating(queue, run_rate="auto") as admin:
        await joined(queue, 1)
        advance(queue, 7200)
        await visit(page, admin)
        await expect(page.locator(".finding", has_text="takes old")).to_be_visible()
        await click(page, "Forget…")
        await click(page, "Forget")
        await expect(page.get_by_role("status")).to_contain_text("Forgot old")
        await expect(page.get_by_text("takes old")).to_be_hidden()

        with closing(sqlite3.connect(sqlite_file)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            await expect(page.locator(".finding.failed")).to_contain_text("No job can be enqueued")
            await expect(page.get_by_text("All clear")).to_be_hidden()
            await follow(page, "Tasks")
            await expect(page.locator("a.name")).to_have_text(["mail"])
            await click(page, "Disable")
            await expect(page.get_by_role("status")).to_contain_text("stayed locked")
            await expect(page.get_by_role("status")).not_to_contain_text("connection=")


async def test_a_change_that_a_hung_app_gets_late_is_given_up_at_both_ends(page, queue):
    queue.task(mail)
    held = []
    await page.clock.install()
    await page.route("**/run", lambda route: held.append(route))
    async with operating(queue) as admin:
        await visit(page, admin, "tasks")
        await click(page, "Run now")
        await click(page, "Enqueue")
        await eventually(lambda: held)
        await page.keyboard.press("Escape")
        await expect(page.get_by_role("button", name="Go back")).to_be_disabled()
        await page.route("**/overview", lambda route: held.append(route))
        await come_back(page)
        await page.clock.fast_forward(12_000)
        await expect(page.locator(".pulse")).to_have_text("Offline")
        await expect(page.locator("dialog .problem")).to_contain_text("The app does not answer")
        await click(page, "Go back")

        headers = held[0].request.headers
        deadline = int(headers["asyncjobs-deadline"])
        assert deadline < time.time() * 1000 + 12_000
        # The same request, as the app sees it once it has been hung for a minute.
        headers["asyncjobs-deadline"] = str(deadline - 60_000)
        assert (await admin.send("POST", "/tasks/mail/run", headers))[0] == 409
        assert await queue.list() == []


async def test_an_app_that_is_away_leaves_nothing_false_on_show(page, queue):
    task = queue.task(mail)
    listener = listening_socket()
    address = listener.getsockname()
    await page.set_viewport_size({"width": 400, "height": 300})
    async with operating(queue, listener=listener) as admin:
        await task.enqueue()
        await queue.run()
        await visit(page, admin)
        await expect(page.get_by_text("All clear")).to_be_visible()
        await page.goto(f"{admin.url}/#/jobs?state=done")
        await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="Failed").click()
    await expect(page.get_by_role("alert")).to_contain_text("The app does not answer")
    await expect(page.locator("tbody tr")).to_have_count(0)

    await follow(page, "Overview")
    await page.get_by_role("heading", name="Runners").scroll_into_view_if_needed()
    await expect(page.get_by_role("alert")).to_be_in_viewport()
    await expect(page.get_by_text("All clear")).to_be_hidden()

    await page.go_back()
    async with operating(queue, listener=socket.create_server(address)):
        await come_back(page)
        await expect(page.get_by_text("No failed jobs")).to_be_visible()
        await expect(page.get_by_role("alert")).to_be_hidden()


async def test_cancelling_all_keeps_every_filter_of_a_link(page, queue):
    send = queue.task(name="send", group_by="tenant")(lambda tenant, kind, day: None)
    async with operating(queue) as admin:
        for call in ("", "a", 1), ("", "a", 2), ("", "b", 1), ("acme", "a", 1):
            await send.enqueue(*call)
        await visit(page, admin, "groups")
        await follow(page, "3")
        await click(page, "Cancel all that match")
        await expect(page.get_by_role("dialog")).to_contain_text("3 queued jobs of send with group")
        await page.goto(f"{admin.url}/#/jobs?state=queued&where=kind=a&where=day=1")
        await expect(page.get_by_label("Argument")).to_have_count(2)
        await page.get_by_label("Search").fill("acme")
        await click(page, "Search")
        await expect(page.locator("td .badge")).to_have_count(1)
        await click(page, "Cancel all that match")
        await expect(page.get_by_role("dialog")).to_contain_text("“kind=a”, where “day=1”")
        await click(page, "Yes, cancel")
        await is_told(page, "Cancelled 1 job.")


async def test_a_slow_count_opens_no_dialog_over_another_view(page, queue):
    counts = asyncio.Queue()
    async with operating(queue) as admin:
        await queue.task(mail).enqueue()
        await visit(page, admin, "jobs?state=queued")
        await page.route("**/api/jobs/cancel", lambda route: counts.put_nowait(route))
        await click(page, "Cancel all 1")
        count = await counts.get()
        await follow(page, "Tasks")
        await is_told(page, "Working…")
        await count.continue_()
        await is_told(page, "")
        await expect(page.get_by_role("dialog")).to_be_hidden()


async def test_settings_and_unfolded_errors_are_shown_as_they_are(page, queue):
    @queue.task(max_attempts=2, backoff=100, rate_limit=(5, 750))
    async def flaky():
        raise ValueError(f"number {asyncjobs.current_job().attempt}")

    async with operating(queue) as admin:
        job = await flaky.enqueue()
        await queue.run()
        await visit(page, admin, "tasks")
        await expect(page.get_by_text("5 per 750 s")).to_be_visible()
        await follow(page, "Jobs")
        await page.get_by_text("number 1").click()
        await expect(page.locator("pre")).to_have_text("ValueError: number 1")
        await queue.retry(job)
        await queue.run()
        await come_back(page)
        await expect(page.get_by_text("number 2")).to_be_visible()
        await expect(page.get_by_text("number 1")).to_have_count(0)


async def test_a_time_without_a_zone_is_the_readers_however_it_is_typed(browser, queue):
    async with (
        operating(queue) as admin,
        await browser.new_context(timezone_id="Asia/Tokyo") as tokyo,
    ):
        page = await tokyo.new_page()
        await visit(page, admin)
        for typed in "2027-01-05 09", "2027-01-05t0900", "2027-01-05 09:00:00,0":
            async with page.expect_request(lambda request: "since=" in request.url) as sent:
                await page.goto(f"{admin.url}/#/jobs?since={typed}")
            assert "since=2027-01-05T00%3A00%3A00.000Z" in (await sent.value).url
