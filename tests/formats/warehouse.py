"""The app of the dumps with workflows and groups, which format 2 brought."""

import asyncio
import os
import signal

import asyncjobs
from tests.support.queues import eventually, running

NOTE = "it's é, 日本語 and 🙂 \0"


def make_queue(database, effects, *, healthy):
    """Its steps add their names to `effects`. Unless it is `healthy`, some fail or never end."""
    jobs = asyncjobs.JobQueue(database)

    async def effect(name):
        effects.append(name)
        if not healthy and name == "unpack":
            raise asyncjobs.Fail("the shelf is empty")
        if not healthy and name == "weigh":
            await asyncio.Future()
        return name

    @jobs.task
    async def label(text):
        return text

    @jobs.task
    async def fulfil(order):
        job = asyncjobs.current_job()
        charged = await job.step("charge", effect, NOTE)
        approval = await job.wait_for("approved", timeout=86400)
        note = await job.wait_for("note", timeout=None)
        return charged, approval.value, note.value

    @jobs.task
    async def pack():
        job = asyncjobs.current_job()
        calls = [label.call("now"), label.using(delay=600).call("later")]
        labels, _ = await asyncio.gather(job.run_all("labels", calls), job.sleep("dry", 300))
        return [await each.result() for each in labels]

    @jobs.task
    async def process(*names):
        job = asyncjobs.current_job()
        return [await job.step(name, effect, name) for name in names]

    @jobs.on_failure(process)
    async def alert(job):
        return job.id

    @jobs.task(group_by="customer", group_rate_limit=(2, 3600), in_order_by="customer")
    async def notify(customer, number):
        if not healthy and customer == "busy":
            raise asyncjobs.Snooze(600, whole_group=True)
        effects.append((customer, number))

    @jobs.task(group_by="customer", group_concurrency=1)
    async def export(customer): ...

    @jobs.task(secret=["password"])
    async def sign_in(password):
        return len(password)

    return jobs


async def work_until_killed(database):
    effects = []
    async with make_queue(database, effects, healthy=False) as jobs:
        tasks = jobs._tasks
        label = tasks["label"]
        order = await tasks["fulfil"].using(unique_key="order-7").enqueue(7)
        await order.signal("note", NOTE)
        await jobs.enqueue("pack")
        await tasks["process"].enqueue("count", "unpack")
        await jobs.disable("export", group="paused")
        await tasks["export"].enqueue_many([{"customer": "paused"}] * 2)
        await tasks["notify"].enqueue_many(
            {"customer": customer, "number": n} for customer in ("busy", "eager") for n in range(3)
        )
        await jobs.disable("alert")
        await jobs.run()
        await tasks["fulfil"].using(unique_key="order-7").enqueue(8)
        await jobs.run()
        await tasks["process"].enqueue("fetch", "weigh")
        async with running(jobs, max_jobs=1):
            await eventually(lambda: "weigh" in effects)
            await label.using(after=[label.using(after=[label.call("c")]).call("b")]).enqueue("a")
            await label.using(idempotency_key="once").enqueue("idempotent")
            await label.using(unique_key="draft", debounce=(500, 600)).enqueue("debounced")
            await label.using(delay=300, expires=60).enqueue("expiring")
            await label.schedule("ada", {"text": "scheduled"}, every=3000)
            await tasks["sign_in"].enqueue("hunter2")
            os.kill(os.getpid(), signal.SIGKILL)
