"""Every later version must finish the workflows and groups that are dumped in tests/formats/."""

from datetime import UTC, datetime

import pytest

from tests.formats import make, warehouse
from tests.formats.warehouse import NOTE
from tests.store.test_stored_data import DUMPS, restore
from tests.support.queues import advance, counted, eventually, reaches, running

DUMPED = sorted({dump.name.rpartition("-")[0] for dump in DUMPS.glob("*-warehouse-*.sql")})


@pytest.fixture(params=[*DUMPED, None])
async def killed(request, database, monkeypatch):
    """A database as a killed process left it: from each dump, and made afresh by this version."""
    monkeypatch.setattr("asyncjobs.store.postgres.liveness.DEAD_AFTER", 1.0)
    monkeypatch.setattr("asyncjobs.store.postgres.liveness.BEAT_EVERY", 0.1)
    if request.param:
        await restore(database, request.param)
    else:
        make.crash_on(database, warehouse.work_until_killed)
    return database


async def test_stored_workflows_and_groups_are_finished(killed):
    effects = []
    async with warehouse.make_queue(killed, effects, healthy=True) as jobs:
        [sign_in] = await jobs.list(task="sign_in")
        advance(jobs, (sign_in.enqueued_at - datetime.now(UTC)).total_seconds() + 1)
        (order, twin), [pack], (failed, crashed), [alert] = [
            await jobs.list(task=task) for task in ("fulfil", "pack", "process", "alert")
        ]
        label = jobs._tasks["label"]
        labels = {job.arguments["text"]: job for job in await jobs.list(task=label)}
        assert "approved" in order.waiting_for and "hunter2" not in str(sign_in.arguments)
        again = await label.using(idempotency_key="once").enqueue("again")
        edited = await label.using(unique_key="draft", debounce=(500, 600)).enqueue("edited")
        assert (again.id, edited.id) == (labels["idempotent"].id, labels["debounced"].id)

        async with running(jobs):
            assert await crashed.result(30) == ["fetch", "weigh"]
            assert [await job.result(30) for job in (labels["a"], sign_in)] == ["a", 7]
            assert effects == ["weigh"]
            assert await jobs.retry(failed.id) == 1
            assert await (await reaches(jobs, failed, "done")).result() == ["count", "unpack"]
            assert effects == ["weigh", "unpack"]
            assert [job.state for job in await jobs.list(task="export")] == ["queued"] * 2

            await order.signal("approved", 1)
            assert await order.result(30) == (NOTE, 1, NOTE)
            await reaches(jobs, twin, "delayed")
            assert effects == ["weigh", "unpack", NOTE]
            await twin.cancel()

            await jobs.enable("alert")
            await jobs.enable("export", group="paused")
            assert await alert.result(30) == failed.id
            advance(jobs, 3600)
            assert [await job.result(30) for job in (pack, edited)] == [["now", "later"], "edited"]
            assert (await reaches(jobs, labels["expiring"], "cancelled")).error == "expired"
            await counted(jobs, queued=1, delayed=0, running=0)
            advance(jobs, 3600)
            await counted(jobs, queued=0, delayed=0, running=0, failed=0, cancelled=2)
            await eventually(lambda: jobs.list(task=label, where={"text": "scheduled"}))
        assert sorted(effects[3:], key=lambda effect: effect[0]) == [
            *(("busy", number) for number in range(3)),
            ("eager", 2),
        ]
