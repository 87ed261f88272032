import asyncio
import re
import subprocess
from html import escape
from urllib.parse import quote
from xml.etree import ElementTree

import aiohttp
import pytest

import asyncjobs
from asyncjobs.demo import create_app, jobs, markup, tasks
from asyncjobs.demo.titles import Title
from asyncjobs.demo.wiki import WIKI, Tables
from tests.support.queues import counted, eventually, total

pytestmark = pytest.mark.asyncio(loop_scope="module")

PLANTS = 300
SERVER = """
import socket, sys
from aiohttp import web
from asyncjobs.demo import create_app

listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
web.run_app(create_app(sys.argv[1], run_rate=0), sock=listener, print=None)
"""


async def get(client, path, **query):
    return await (await client.get(path, params=query)).text()


async def save(client, title, text, headers=None, **fields):
    form = {"text": text, **fields}
    path = f"/edit/{quote(title, safe='')}"
    return await client.post(path, data=form, headers=headers, allow_redirects=False)


async def skip_debounce():
    await jobs.retry(task="apply_template", state="delayed")


async def listed(client, title, kind="category"):
    response = await client.get("/_asyncjobs/wiki/listing", params={"title": title, "kind": kind})
    return re.findall(r">([^<]+)</a>", await response.json())


async def test_links_search_and_sitemap_work_from_the_first_start(client):
    assert len(await listed(client, "Category:Plants")) == PLANTS
    assert "Main page" in await get(client, "/links/Amber_fern")
    assert "12 results" in await get(client, "/search", q='GLOW "sunset (')
    sitemap = ElementTree.fromstring(await get(client, "/sitemap.xml"))
    assert str(client.make_url("/wiki/Amber_fern")) in [entry[0].text for entry in sitemap]


async def test_many_edits_of_a_page_leave_one_update_that_reads_the_last(client):
    await asyncio.gather(*(save(client, "amber fern", f"[[Category:{n}]]") for n in range(10)))
    await save(client, "AMBER_FERN", "[[ category : last ]] [[bell moss]] `[[Category:0]]`")
    assert "1 job waiting" in await get(client, "/wiki/Category:Last")
    assert await listed(client, "Category:Last") == []
    await jobs.run()
    assert await listed(client, "Category:Last") == ["Amber fern"]
    assert await listed(client, "Category:0") == []
    assert "Amber fern" in await listed(client, "Bell moss", "link")
    assert "Amber fern" not in await listed(client, "Category:Ferns")


async def test_quick_saves_of_a_nested_template_update_its_pages_once(client):
    for number in range(5):
        await save(client, "Template:Advice", f"{number} [[Category:Rare]]")
    [waiting] = await jobs.list(task="apply_template")
    assert (waiting.run_at - waiting.enqueued_at).total_seconds() > 3
    await skip_debounce()
    await jobs.run(max_jobs=2 + PLANTS // 2)
    assert re.search(r"Applying Template:Advice.*>50%<", await get(client, "/"))
    await jobs.run()
    assert len(await listed(client, "Category:Rare")) == PLANTS
    [batch] = await jobs.list(task="apply_template")
    # Template:Plant includes it too.
    assert await batch.result() == PLANTS + 1


async def test_creating_a_template_updates_the_pages_that_wanted_it(client):
    await save(client, "Early", "{{late}}")
    await jobs.run()
    await save(client, "template:Late", "[[Category:Patient]]")
    await skip_debounce()
    await jobs.run()
    assert await listed(client, "Category:Patient") == ["Early"]


async def test_a_template_saved_while_it_is_being_applied_is_applied_again(client):
    await save(client, "User", "{{small}}")
    await jobs.run()
    await save(client, "Template:Small", "[[Category:First]]")
    await skip_debounce()
    await jobs.run(max_jobs=3)
    assert await listed(client, "Category:First") == ["User"]
    await save(client, "Template:Small", "[[Category:Second]]")
    await skip_debounce()
    await jobs.run()
    assert await listed(client, "Category:Second") == ["User"]


async def propose(client, text, **fields):
    """Edit the protected page, and return the address at which the edit is reviewed."""
    response = await save(client, "main page", text, revision="1", **fields)
    return response.headers["Location"].partition("?")[0]


async def test_an_edit_to_a_protected_page_waits_for_approval_across_a_restart(start):
    client = await start()
    text = "<img> [[Category:Approved]]"
    first, rejected, late = [await propose(client, each) for each in (text, "spam", "Too late.")]
    assert await propose(client, text) == first
    await jobs.run()
    await client.close()

    client = await start("auto")
    front = await get(client, "/")
    assert "field guide" in front and re.findall(r"/review/\d+", front) == [first, rejected, late]
    assert "<img" not in await get(client, first)
    for review, decision, outcome in (
        (rejected, "reject", "was rejected"),
        (rejected, "approve", "was rejected"),
        (first, "approve", "approved and published"),
        (late, "approve", "would have erased a later one"),
    ):
        assert (await client.post(f"{review}/{decision}")).ok
        await (await jobs.get(int(review.removeprefix("/review/")))).result()
        assert outcome in await get(client, review)
    assert "Too late." in await get(client, late)
    front = await get(client, "/")
    assert "&lt;img&gt;" in front and "/review/" not in front
    assert await eventually(lambda: listed(client, "Category:Approved")) == ["Main page"]
    [update] = await jobs.list(task="update_links")
    for id in (update.id, 999, "x", "9" * 30):
        assert (await client.post(f"/review/{id}/approve")).status == 404


async def test_an_edit_that_nobody_approves_is_dropped(start, monkeypatch):
    monkeypatch.setattr(tasks, "TIME_FOR_APPROVAL", 0.05)
    client = await start("auto")
    review = await propose(client, "Unseen.", nonce="one form")
    await counted(jobs, done=1)
    assert "was dropped" in await (await client.post(f"{review}/approve")).text()
    assert "Unseen." not in await get(client, "/")
    assert await propose(client, "Unseen.", nonce="another") != review


async def test_an_edit_that_is_rolled_back_leaves_neither_text_nor_jobs(client):
    with pytest.raises(ZeroDivisionError):
        async with client.app[WIKI].write() as tables:
            await tasks.save_page(tables, Title.parse("Template:Plant"), "half an edit")
            assert "half an edit" not in await get(client, "/wiki/Amber_fern")
            raise ZeroDivisionError
    assert "half an edit" not in await get(client, "/wiki/Amber_fern")
    assert await jobs.list() == []


async def test_an_edit_and_its_job_survive_a_kill(start, sqlite_file, spawn):
    server = spawn("-c", SERVER, sqlite_file, stdout=subprocess.PIPE)
    async with aiohttp.ClientSession(f"http://127.0.0.1:{int(server.stdout.readline())}") as remote:
        assert (await save(remote, "Survivor", "[[Category:Hardy]]")).status == 303
    server.kill()
    server.wait()
    client = await start("auto")
    assert await eventually(lambda: listed(client, "Category:Hardy")) == ["Survivor"]


async def test_refresh_links_rebuilds_and_resumes_from_its_checkpoint(client, monkeypatch):
    async with client.app[WIKI].write() as tables:
        await tables.connection.execute("DELETE FROM wiki_links")
    store_links, seen = Tables.store_links, []

    async def failing_once(tables, page):
        seen.append(page.id)
        if len(seen) == tasks.PAGES_PER_STEP + 5:
            raise OSError("interrupted")
        await store_links(tables, page)

    monkeypatch.setattr(Tables, "store_links", failing_once)
    await client.post("/maintenance/refresh_links")
    await jobs.run(max_jobs=1)
    await jobs.retry(state="delayed")
    await jobs.run()
    assert (seen.count(tasks.PAGES_PER_STEP), seen.count(tasks.PAGES_PER_STEP + 1)) == (1, 2)
    assert len(await listed(client, "Category:Plants")) == PLANTS


async def test_the_nightly_sequence_indexes_new_pages_and_lists_them(client):
    await save(client, "Newcomer", "It smells of <b>marzipan</b>.")
    assert "0 results" in await get(client, "/search", q="marzipan")
    await client.post("/maintenance/nightly")
    await jobs.run()
    assert "&lt;b&gt;<mark>marzipan</mark>" in await get(client, "/search", q="marzipan")
    assert "/wiki/Newcomer" in await get(client, "/sitemap.xml")


@pytest.mark.parametrize("mode", ["loop", "internal"])
async def test_a_save_returns_while_its_job_is_unfinished(start, monkeypatch, mode):
    client = await start(1, mode=mode)
    monkeypatch.setattr(tasks, "PARSER_PAUSE", 3600)
    assert (await save(client, "Quick", "text")).status == 303
    await counted(jobs, running=1)
    await jobs.cancel(task="update_links")


async def test_in_sync_mode_the_reported_time_includes_the_job(start, monkeypatch):
    client = await start(1, mode="sync")
    monkeypatch.setattr(tasks, "PARSER_PAUSE", 0.1)
    response = await save(client, "Slow", "[[Category:Felt]]")
    assert await listed(client, "Category:Felt") == ["Slow"]
    page = await get(client, response.headers["Location"])
    assert int(re.search(r"took ([\d,]+) ms", page)[1].replace(",", "")) >= 100


async def test_polls_and_watching_pay_for_no_jobs_and_hold_up_no_shutdown(start):
    client = await start(1, mode="sync", admin_token="a token for the dashboard")
    _, second, third = await tasks.update_links.enqueue_many(
        {"title": f"Amber {kind}"} for kind in ("fern", "moss", "reed")
    )
    live = "/_asyncjobs/wiki"
    await get(client, "/")
    sockets = [await client.ws_connect(f"{live}/progress/{job.id}") for job in (second, third)]
    assert [await socket.receive_json() for socket in sockets] == [[0, "waits"]] * 2
    polls = ("activity", "listing?title=A&kind=link", "results?q=a", f"status/{second.id}")
    for path in (*polls, "static/wiki.css", "static/live.js"):
        assert (await client.get(f"{live}/{path}")).status == 200
    assert await total(jobs, "done") == 1
    await get(client, "/")
    assert await total(jobs, "done") == 2
    assert [message.json() async for message in sockets[0]][-1] == [1, "100%"]
    await asyncio.gather(client.server.close(), sockets[1].receive())
    assert sockets[1].close_code == aiohttp.WSCloseCode.OK


async def test_titles_work_as_people_type_them(client):
    spellings = {
        "Große Wiese": "  GROSSE__wiese ",
        "Café": "cafe\N{COMBINING ACUTE ACCENT}",
        "AC/DC/../x": "ac/dc/../X",
        "C# 100%25 sure?": "c#_100%25_sure?",
        '<i>"苔"</i>': '<I>"苔"</I>',
        "a\N{FULLWIDTH VERTICAL LINE}b": "A\N{FULLWIDTH VERTICAL LINE}B",
    }
    for title, other in spellings.items():
        await save(client, title, "first")
        location = (await save(client, other, "second [[Category:Odd]]")).headers["Location"]
        page = await get(client, location)
        assert f">{escape(title)}</h1>" in page and "second" in page
    await jobs.run()
    assert sorted(await listed(client, "category:odd")) == sorted(map(escape, spellings))
    for title in ("_", "a|b", "a\0b", "Category: ", "x" * 121):
        response = await save(client, title, "text")
        assert response.status == 400 and "A title" in await response.text()


async def test_a_namespace_is_known_however_its_colon_and_letters_are_typed(client):
    wide = "\N{FULLWIDTH COLON}"
    for typed in (f"Category{wide}Ferns", "\N{FULLWIDTH LATIN SMALL LETTER C}ategory \ufe55 Ferns"):
        assert Title.parse(typed).text == "Category:Ferns"
    await save(client, "Member", f"[[Category{wide}Ferns]] [[{wide}Category{wide}Mosses]]")
    await save(client, f"category{wide}ferns", "They have fronds.")
    await jobs.run()
    page = await get(client, "/wiki/Category:Ferns")
    assert "They have fronds." in page and "Amber fern" in page and "Member" in page
    assert "Member" not in await listed(client, "Category:Mosses")
    assert Title.parse(f"蕨{wide}概要").name == f"蕨{wide}概要"


async def test_words_are_found_in_scripts_without_spaces(client):
    sentences = {
        "蕨类": "森林里的蕨类植物很多",
        "シダ": "森にはシダが生えています",
        "고사리": "숲에는고사리가 많다",
        "moss": "这种moss很软",
    }
    await save(client, "湿地の植物", "\n\n".join(sentences.values()))
    await client.post("/search")
    await jobs.run()
    for word, sentence in sentences.items():
        found = await get(client, "/search", q=f"{word} 湿地")
        before, _, after = sentence.partition(word)
        assert f"{before[-1]}<mark>{word}</mark>{after[0]}" in found and ">湿地の植物</a>" in found
    assert ">1 result<" in await get(client, "/search", q="ｼﾀﾞ")
    assert "0 results" in await get(client, "/search", q="类蕨")


async def test_the_same_edit_sent_twice_is_saved_once(client):
    twice = [save(client, "Amber fern", "twice", revision="1") for _ in range(2)]
    assert [response.status for response in await asyncio.gather(*twice)] == [303, 303]
    assert (await client.app[WIKI].read.page(Title.parse("Amber fern"))).revision == 2


async def test_what_users_type_stays_text(client):
    typed = '"></textarea><img src=x>'
    title = f"Template:{typed}"
    await save(client, "User", f"{{{{{typed}}}}}")
    await jobs.run()
    forms = (
        "{}",
        "# {}",
        "* {}",
        "> {}",
        "`{}`",
        "**{}**",
        "[[{}]]",
        "[[a|{}]]",
        "[[Category:{}]]",
        "[[{}{{]]",
        "{{{{{}|}}}}",
    )
    await save(client, title, "\n".join(form.format(typed) for form in forms))
    views = [f"/{view}/{quote(title, safe='')}" for view in ("wiki", "edit", "links")]
    for path in (*views, "/wiki/User", f"/search?q={quote(typed)}", "/"):
        page = await get(client, path)
        assert escape(typed) in page and "<img" not in page
    conflict = await save(client, title, f"{typed} again", revision="0")
    assert conflict.status == 409 and "<img" not in await conflict.text()


async def test_forms_from_other_sites_are_refused(client):
    for headers in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert (await save(client, "Forged", "text", headers)).status == 403
        assert (await client.post("/maintenance/nightly", headers=headers)).status == 403
    assert await jobs.list() == []
    own = {"Origin": str(client.make_url("/").origin())}
    assert (await save(client, "Honest", "text", own)).status == 303


async def test_a_refused_edit_gives_its_text_back(client):
    for status, text, revision in (
        (413, "x" * (markup.LONGEST_PAGE + 1), "1"),
        (409, "stale", "0"),
    ):
        response = await save(client, "Amber fern", text, revision=revision)
        assert response.status == status and f"{text}</textarea>" in await response.text()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for body in (b"other=1", b"text=\xff"):
        assert (await client.post("/edit/Amber_fern", data=body, headers=form)).status == 400
    assert await jobs.list() == []


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (lambda name: "{{a}}", "template loop"),
        (lambda name: f"{{{{{name}a}}}}", "nested too deeply"),
        (lambda name: f"{{{{{name}a}}}}" * 50, "too many templates"),
        (lambda name: f"{{{{{name}a}}}}" + "x" * 15_000, "too much template text"),
    ],
)
async def test_templates_cannot_grow_without_bound(source, complaint):
    async def read(template):
        return source(template.name)

    parsed = await markup.parse(Title.parse("Page"), "{{a}}", read)
    assert complaint in parsed.text
    assert len(parsed.text) < markup.LONGEST_PAGE + markup.MOST_INCLUDED_TEXT


async def test_a_postgresql_url_is_refused_without_quoting_it():
    with pytest.raises(asyncjobs.InvalidValue, match="pages in SQLite") as refusal:
        create_app("postgresql://wiki:hunter2@127.0.0.1/wiki")
    assert "hunter2" not in str(refusal.value)
