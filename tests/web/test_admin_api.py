"""The JSON API and the health check, on both stores."""

import asyncio
import json
from urllib.parse import quote

import asyncpg
import pytest

import asyncjobs
from asyncjobs.web.dashboard import bulk, health
from asyncjobs.web.dashboard.shared import SharedRead
from tests.support.admin import leave_stuck, operating
from tests.support.queues import advance, eventually, reaches, running, total

NOTHING = {"changed": [], "skipped": []}


async def echo(value=None):
    return value


async def broken(value=None):
    raise ValueError("<b>no</b>")


async def test_the_overview_explains_a_wait_and_shows_the_cure_at_once(jobs):
    await jobs.task(echo).enqueue()
    async with operating(jobs) as admin:
        assert await admin.post("/api/tasks/ECHO/disable") == {"changed": True}
        overview = await admin.get("/api/overview")
        assert [(each["kind"], each["task"]) for each in overview["findings"]] == [
            ("disabled", "echo")
        ]
        [task] = overview["tasks"]
        assert (task["status"], task["counts"]["queued"], task["defined"]) == ("DISABLED", 1, True)
        assert task["oldest_queued"] > 0

        await admin.post("/api/tasks/1/enable")
        assert (await admin.get("/api/overview"))["tasks"][0]["status"] == "ENABLED"


async def test_pages_cover_each_matching_job_once_in_either_order(jobs):
    wanted = [job.id for job in await jobs.task(echo).enqueue_many([{}] * 6)]
    await jobs.task(broken).enqueue()
    await jobs._tasks["echo"].using(delay=60).enqueue()
    async with operating(jobs) as admin:
        for order, expected in (("oldest", wanted), ("newest", wanted[::-1])):
            path = f"/api/jobs?task=echo&state=Queued&limit=3&order={order}"
            first = await admin.get(path)
            second = await admin.get(f"{path}&after={first['next']}")
            assert [job["id"] for job in first["jobs"] + second["jobs"]] == expected
            assert second["next"] is None
            back = await admin.get(f"{path}&before={second['previous']}")
            assert (back["jobs"], back["previous"]) == (first["jobs"], None)
        for path, status in (("?limit=101", 400), ("?state=lost", 400), ("/x", 400), ("/99", 404)):
            assert (await admin.send("GET", f"/api/jobs{path}"))[0] == status


async def test_huge_arguments_and_results_make_small_replies(jobs):
    [job, *_] = await jobs.task(echo).enqueue_many([{"value": "x" * 1_000_000}] * 3)
    await jobs.run()
    async with operating(jobs) as admin:
        listed = (await admin.get("/api/jobs"))["jobs"]
        assert [each["arguments"] for each in listed] == [None] * 3
        shown = await admin.get(f"/api/jobs/{job.id}")
    assert len(json.dumps(shown)) < 50_000
    assert shown["arguments"].endswith("more characters)") and shown["result"].startswith('"xxx')


async def test_a_job_shows_its_arguments_attempts_and_children(jobs):
    child = jobs.task(broken, max_attempts=2, backoff=0).call(["é\ud800", 2**70])
    parent = await jobs.task(echo).using(after=[child]).enqueue()
    await jobs.run()
    async with operating(jobs) as admin:
        assert (await admin.get(f"/api/jobs/{parent.id}"))["children"] == 1
        [listed] = (await admin.get(f"/api/jobs?parent={parent.id}"))["jobs"]
        job = await admin.get(f"/api/jobs/{listed['id']}")
    assert json.loads(job["arguments"]) == {"value": ["é\ud800", 2**70]}
    assert listed["error"] == job["error"] == "ValueError: <b>no</b>"
    assert [event["attempt"] for event in job["history"]] == [1, 2]
    assert "in broken" in job["history"][0]["traceback"]


def cancelled(count):
    return {"changed": count, "stopping": 0}


async def test_jobs_are_run_cancelled_and_retried_singly_and_in_bulk(jobs):
    await jobs.task(broken).enqueue()
    others = await jobs.task(echo).enqueue_many([{}] * 3)
    async with operating(jobs) as admin:
        added = await admin.post("/tasks/echo/run", arguments={"value": [7]})
        assert (await jobs.get(added["id"])).arguments == {"value": [7]}
        assert await admin.post("/api/jobs/cancel", ids=[]) == cancelled(0)
        assert await admin.post("/api/jobs/cancel", ids=[added["id"]]) == cancelled(1)
        assert await admin.post("/api/jobs/cancel", task="echo", state="queued") == cancelled(3)
        assert await admin.post("/api/jobs/retry", ids=others[0].id) == {"changed": 1}
        assert await admin.post("/api/jobs/retry", state="cancelled") == {"changed": 3}
    assert await total(jobs, "queued") == 5


async def test_a_change_that_quotes_as_of_spares_jobs_that_have_moved_since(jobs, monkeypatch):
    monkeypatch.setattr(bulk, "_CHUNK", 2)
    again, *_ = await jobs.task(broken, max_attempts=1).enqueue_many([{}] * 5)
    await jobs.run()
    later = await jobs.task(echo).using(delay=60).enqueue()
    async with operating(jobs) as admin:
        preview = await admin.post("/api/jobs/retry", state="failed", dry_run=True)
        assert (preview["matching"], await total(jobs, "failed")) == (5, 5)
        await jobs.retry(again)
        await jobs.enqueue("broken")
        await jobs.run()
        shown = {"as_of": preview["as_of"]}
        assert await admin.post("/api/jobs/retry", state="failed", **shown) == {"changed": 4}
        await jobs.retry(later)
        assert await admin.post("/api/jobs/cancel", state="queued", **shown) == cancelled(0)

        await jobs.disable("echo")
        assert await admin.post("/reenable", actions="+all", only_tasks=[]) == NOTHING
        for wrong in ({"state": "failed", "as_of": "today"}, shown, {"dry_run": True}):
            assert (await admin.send("POST", "/api/jobs/retry", json=wrong))[0] == 400
    assert (await total(jobs, "queued"), await total(jobs, "failed")) == (5, 2)


async def test_filters_and_statistics_are_read_as_people_type_them(jobs):
    async def order(number, country): ...

    task = jobs.task(order, manual=True)
    old = await task.enqueue(1, "de")
    advance(jobs, 7200)
    new, _ = await task.enqueue_many([{"number": 1, "country": c} for c in ("de", "fr")])
    async with operating(jobs) as admin:
        for query, expected in {
            "where=number%3D1&where=country%3Dde": [new, old],
            "search=DE&since=1h": [new],
            "until=90%20min": [old],
        }.items():
            found = (await admin.get(f"/api/jobs?{query}"))["jobs"]
            assert [job["id"] for job in found] == [job.id for job in expected]
        for wrong in ("jobs?where=1", "jobs?since=soon", "stats?since=1y", "stats?interval=7"):
            assert (await admin.send("GET", f"/api/{wrong}"))[0] == 400

        selection = {"where": {"country": "de"}, "until": "1h"}
        preview = await admin.post("/api/jobs/cancel", **selection, dry_run=True)
        advance(jobs, 7200)
        answer = await admin.post("/api/jobs/cancel", **selection, as_of=preview["as_of"])
        assert (preview["matching"], answer) == (1, cancelled(1))

        stats = await admin.get("/api/stats?task=ORDER&since=12h&interval=1h")
    assert (stats["task"], stats["interval"], stats["total"]["backlog"]) == ("order", 3600, 2)


async def test_schedules_are_paged_across_tasks_and_hide_secrets(jobs):
    tasks = [jobs.task(echo, secret=["value"]), jobs.task(broken)]
    for task in tasks:
        for key in ("a:1", "b é"):
            await task.schedule(key, {"value": "hush"}, every=60)
    async with operating(jobs) as admin:
        first = await admin.get("/api/schedules?limit=3")
        second = await admin.get(f"/api/schedules?limit=3&after={quote(first['next'])}")
        back = await admin.get(f"/api/schedules?limit=3&before={quote(second['previous'])}")
        of_task = await admin.get("/api/schedules?task=ECHO")
        by_key = await admin.get("/api/schedules?key=a:1")
        assert (await admin.send("GET", "/api/schedules?after=x"))[0] == 400
    listed = [(each["task"], each["key"]) for each in first["schedules"] + second["schedules"]]
    assert listed == [(task.handle, key) for task in tasks for key in ("a:1", "b é")]
    assert back["schedules"] == first["schedules"] and second["next"] is None
    assert of_task["schedules"] == first["schedules"][:2] and "hush" not in str(of_task)
    assert [each["every"] for each in by_key["schedules"]] == [60, 60]


async def test_a_protected_stuck_job_is_unhealthy_until_it_is_reenabled(database, jobs):
    job_id = await leave_stuck(database)
    async with operating(jobs) as admin:
        status, text = await admin.send("GET", "/health")
        assert status == 503 and f"job {job_id}" in text
        assert (await admin.post("/reenable"))["changed"] == []

        preview = await admin.post("/reenable", actions="backup", dry_run=True)
        assert (await jobs.get(job_id)).state == "running"
        assert await admin.post("/reenable", actions="backup", only_jobs=[]) == NOTHING
        done = await admin.post("/reenable", actions="backup", as_of=preview.pop("as_of"))
        assert done == preview
        assert [job["id"] for job in preview["changed"][0]["jobs"]] == [job_id]
        await eventually(lambda: is_healthy(admin))


async def is_healthy(admin):
    return (await admin.send("GET", "/health"))[0] == 200


@pytest.fixture
def crashed(sqlite_file, spawn):
    """A queue whose runner died in the middle of its one job."""
    program = """
import asyncio, os, asyncjobs
jobs = asyncjobs.JobQueue("jobs.db")
jobs.task(name="echo")(lambda: os._exit(9)).enqueue_sync()
asyncio.run(jobs.run())
"""
    assert spawn("-c", program).wait() == 9
    queue = asyncjobs.JobQueue(sqlite_file)
    queue.task(echo)
    return queue


async def test_health_gives_the_sweep_its_chance(crashed, monkeypatch):
    monkeypatch.setattr(health, "RESCUE_WAIT", 60)
    async with operating(crashed) as admin:
        asking = asyncio.create_task(is_healthy(admin))
        assert not (await asyncio.wait([asking], timeout=0.3))[0]
        async with running(crashed):
            assert await asking
            await reaches(crashed, await crashed.get(1), "done")


async def test_a_job_that_nobody_sweeps_is_unhealthy(crashed, monkeypatch):
    monkeypatch.setattr(health, "RESCUE_WAIT", 0.2)
    async with operating(crashed) as admin:
        assert not await is_healthy(admin)


async def test_routes_answer_503_while_the_store_is_away(postgres, postgres_url):
    name = postgres_url.partition("?")[0].rpartition("/")[2]
    other = await asyncpg.connect(postgres.create_database())
    async with operating(asyncjobs.JobQueue(postgres_url)) as admin:
        await other.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        await other.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1", name
        )
        answers = await asyncio.gather(
            *(admin.send("GET", path) for path in ("/health", "/metrics", "/api/overview"))
        )
        assert [status for status, _ in answers] == [503] * 3
        await other.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        await other.close()
        await eventually(lambda: is_healthy(admin))


async def test_readers_share_one_read_that_outlives_whoever_began_it():
    reads, finish, session = [], asyncio.Event(), object()

    async def read(session):
        reads.append(session)
        await finish.wait()
        return len(reads)

    shared = SharedRead(read)
    first, *others = [asyncio.create_task(shared.get(session)) for _ in range(50)]
    await eventually(lambda: reads)
    first.cancel()
    finish.set()
    assert set(await asyncio.gather(*others)) == {1}
    shared.forget()
    assert await shared.get(session) == 2
    assert await shared.get(object()) == 3
