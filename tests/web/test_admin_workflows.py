"""The routes for steps, signals and groups, on both stores."""

import asyncio

import asyncjobs
from tests.support.admin import operating
from tests.support.queues import advance, counted, running


async def test_steps_are_paged_and_signals_take_any_json(jobs):
    def refuse():
        raise ValueError("no " * 2000)

    @jobs.task
    async def flow():
        job = asyncjobs.current_job()
        await job.step("long", lambda: "x" * 100_000)
        try:
            await job.step("refused", refuse)
        except ValueError:
            await job.step("short", lambda: {"é": 1})
        return [(await job.wait_for("go", timeout=None)).value for _ in range(4)]

    job = await flow.enqueue()
    await jobs.run()
    async with operating(jobs) as admin:
        path = f"/api/jobs/{job.id}"
        long, refused = (await admin.get(f"{path}/steps?offset=0&limit=2"))["steps"]
        latest = await admin.get(f"{path}/steps?limit=2")
        assert len(long["result"]) < 3000 and refused["error"].startswith("ValueError: no no")
        assert (latest["offset"], latest["total"]) == (2, 4)
        assert [(step["status"], step["result"]) for step in latest["steps"]] == [
            ("done", '{"é": 1}'),
            ("waiting", None),
        ]

        shown = await admin.get(path)
        assert (shown["signals"], shown["waiting_for"]) == (["go"], "the signal 'go'")
        first = {"name": "go", "value": [1], "as_of": shown["as_of"]}
        assert await admin.post(f"{path}/signal", **first) == {"sent": True}
        await jobs.run()
        assert await admin.post(f"{path}/signal", **first) == {"sent": False}
        await admin.post(f"{path}/signal", name="go", value="[1]")
        await admin.post(f"{path}/signal?name=go&value=%5B1%5D")
        await admin.post(f"{path}/signal", name="go")
        for wrong in ("", "?name=", "?name=go&value=yes", "?name=go&valeu=1"):
            assert (await admin.send("POST", f"{path}/signal{wrong}"))[0] == 400
        assert (await admin.send("POST", "/api/jobs/99/signal?name=go"))[0] == 404
        await jobs.run()
        assert await admin.post(f"{path}/signal", name="go") == {"sent": False}
    assert await job.result(0) == [[1], "[1]", [1], None]


async def test_groups_are_listed_paused_and_cancelled(jobs):
    async def send(to): ...

    tasks = [jobs.task(send, name=name, group_by="to") for name in ("mail", "text")]
    await tasks[0].enqueue_many([{"to": 7}] * 2 + [{"to": "é"}])
    await tasks[1].using(delay=60).enqueue_many([{"to": 7}] * 3)

    async def listed(query=""):
        groups = (await admin.get(f"/api/groups?{query}"))["groups"]
        return [(g["task"], g["name"], g["queued"], g["delayed"], g["paused"]) for g in groups]

    async with operating(jobs) as admin:
        run = {"arguments": {"to": 1}, "group": "é", "idempotency_key": "once"}
        assert await admin.post("/tasks/mail/run", **run) == await admin.post(
            "/tasks/mail/run", **run
        )
        assert await admin.post("/api/tasks/mail/disable", group="idle") == {"changed": True}
        assert (await admin.send("POST", "/api/tasks/mail/disable?grup=7"))[0] == 400
        assert await listed() == [
            ("text", "7", 0, 3, False),
            ("mail", "7", 2, 0, False),
            ("mail", "é", 2, 0, False),
            ("mail", "idle", 0, 0, True),
        ]
        assert await listed("task=MAIL&group=7") == [("mail", "7", 2, 0, False)]
        assert (await admin.get("/api/groups?limit=3"))["more"]

        shown = await admin.get("/api/jobs?group=7&state=queued")
        assert [job["group"] for job in shown["jobs"]] == ["7", "7"]
        cancelled = await admin.post("/api/jobs/cancel", group=7, as_of=shown["as_of"])
        await admin.post("/api/tasks/mail/enable", group="idle")
        assert (cancelled["changed"], await listed()) == (5, [("mail", "é", 2, 0, False)])


async def test_a_signal_is_sent_although_another_branch_has_gone_on(jobs):
    @jobs.task
    async def flow():
        job = asyncjobs.current_job()
        await asyncio.gather(job.wait_for("go", timeout=None), job.sleep("remind", 60))

    job = await flow.enqueue()
    await jobs.run()
    async with operating(jobs) as admin:
        path = f"/api/jobs/{job.id}"
        given = {"name": "go", "as_of": (await admin.get(path))["as_of"]}
        advance(jobs, 61)
        await jobs.run()
        for is_first in True, False:
            assert await admin.post(f"{path}/signal", **given) == {"sent": is_first}
        assert (await admin.send("POST", "/api/tasks/flow/forget?dry_run=true")) == (
            400,
            "/api/tasks/flow/forget has no option 'dry_run'; it takes none\n",
        )


async def test_a_workflow_that_fell_asleep_after_the_count_is_not_cancelled_with_it(jobs):
    go_on = asyncio.Event()

    @jobs.task
    async def flow(is_slow):
        if is_slow:
            await go_on.wait()
        await asyncjobs.current_job().sleep("a day", 86400)

    async with operating(jobs) as admin, running(jobs):
        await flow.enqueue_many([{"is_slow": False}, {"is_slow": True}])
        await counted(jobs, delayed=1, running=1)
        shown = await admin.post("/api/jobs/cancel", state="delayed", dry_run=True)
        go_on.set()
        await counted(jobs, delayed=2)
        cancelled = await admin.post("/api/jobs/cancel", state="delayed", as_of=shown["as_of"])
    assert shown["matching"] == cancelled["changed"] == 1
