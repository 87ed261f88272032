"""Every later version must open and finish the databases that are dumped in tests/formats/."""

import re
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import asyncpg
import pytest

import asyncjobs
from asyncjobs.web.dashboard.urls import signed_url
from tests.formats import shop
from tests.support.admin import TOKEN, operating
from tests.support.queues import advance, counted, is_postgres, reaches, running

DUMPS = Path(shop.__file__).parent
DUMPED_FORMATS = sorted({int(dump.name.split("-")[0]) for dump in DUMPS.glob("*.sql")})
DONE, FAILED, RETRYING, CANCELLED, BATCH = range(1, 6)
SUPERSEDED, SUCCESSOR, CHECKPOINTED, ONCE_ONLY, PROTECTED, SET = range(10, 16)
PAUSED, RATE_LIMITED, WITH_CLASSES, UNIQUE, UNIQUE_AND_LARGE, TAGGED, KEYED, LATER = range(18, 26)

of_format_1 = pytest.mark.parametrize("restored", [1], indirect=True)

POSTGRES_SCHEMA = """
SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default,
    identity_generation) FROM information_schema.columns WHERE table_schema = 'public'
UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
UNION ALL SELECT concat_ws(' ', relname, relkind, reloptions, relreplident) FROM pg_class
    WHERE relnamespace = 'public'::regnamespace
UNION ALL SELECT concat_ws(' ', conrelid::regclass, pg_get_constraintdef(oid)) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND contype <> 'n'
"""


async def schema_of(database):
    if is_postgres(database):
        connection = await asyncpg.connect(database)
        found = await connection.fetch(POSTGRES_SCHEMA)
        await connection.close()
    else:
        with closing(sqlite3.connect(database)) as connection:
            found = connection.execute("SELECT coalesce(sql, name) FROM sqlite_master").fetchall()
    # A condition that pg_dump wrote comes back with fewer brackets.
    return sorted(" ".join(re.findall(r"\w+|[^\s()]", text)) for (text,) in found)


async def restore(database, version):
    if is_postgres(database):
        connection = await asyncpg.connect(database)
        await connection.execute((DUMPS / f"{version}-postgres.sql").read_text("utf-8"))
        await connection.close()
    else:
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript((DUMPS / f"{version}-sqlite.sql").read_text("utf-8"))


@pytest.fixture(params=DUMPED_FORMATS, ids="format {}".format)
async def restored(request, database):
    """A database as a process of that format left it when it was killed."""
    await restore(database, request.param)
    return database


@pytest.fixture
async def jobs(restored, monkeypatch):
    """The app on that database, with the queue's clock just after the kill."""
    monkeypatch.setattr("asyncjobs.store.postgres.liveness.DEAD_AFTER", 1.0)
    monkeypatch.setattr("asyncjobs.store.postgres.liveness.BEAT_EVERY", 0.1)
    async with shop.make_queue(restored, healthy=True) as queue:
        killed_at = (await queue.get(LATER)).enqueued_at
        advance(queue, (killed_at - datetime.now(UTC)).total_seconds() + 1)
        yield queue


async def result(jobs, job_id):
    return await (await jobs.get(job_id)).result(timeout=30)


async def test_a_stored_database_has_the_schema_of_a_fresh_one(jobs, request, tmp_path):
    if is_postgres(jobs.database):
        fresh = request.getfixturevalue("postgres").create_database()
    else:
        fresh = str(tmp_path / "fresh.db")
    async with asyncjobs.JobQueue(fresh):
        expected = await schema_of(fresh)
    assert any("asyncjobs_twins" in line for line in expected)
    assert await schema_of(jobs.database) == expected


async def test_stored_jobs_and_tasks_read_as_they_were_written(jobs):
    stored = {job.id: job for job in await jobs.list()}
    states = {"queued": 8, "delayed": 5, "running": 4, "done": 5, "failed": 1, "cancelled": 2}
    assert Counter(job.state for job in stored.values()) == states
    assert sum(map(Counter, (await jobs.counts()).values()), Counter()) == states
    # Unlike equality, the text tells 1 from 1.0, and shows a datetime's zone and fold.
    assert repr(await stored[DONE].result()) == repr(shop.TAGGED)
    assert stored[DONE].metadata == {"trace": "abc"}
    assert stored[FAILED].error == "no such address"
    assert "in deliver" in stored[FAILED].history[0].traceback
    assert (stored[RETRYING].attempt, stored[RETRYING].max_attempts) == (1, 2)
    assert stored[CANCELLED].error == "cancelled on request"
    assert stored[SUPERSEDED].error == f"superseded by {SUCCESSOR}"
    assert stored[CHECKPOINTED].progress == stored[BATCH].progress == 0.5
    assert stored[WITH_CLASSES].arguments == {"order": shop.ORDER}
    assert stored[WITH_CLASSES].priority == 5
    tasks = {task.handle: task for task in await jobs.tasks()}
    assert (tasks["paused"].id, tasks["paused"].status) == (9, "DISABLED")
    new_year = datetime(stored[DONE].enqueued_at.year + 1, 1, 1, 2, tzinfo=UTC)
    assert tasks["greet_the_year"].next_run == new_year


async def test_stored_keys_still_find_their_twins_and_ids_carry_on(jobs):
    assert (await jobs.enqueue("update_links", {"page": "Home"})).id == UNIQUE
    assert (await jobs.enqueue("update_links", {"page": shop.LARGE})).id == UNIQUE_AND_LARGE
    assert (await jobs.enqueue("echo", {"value": "new text"}, unique_key="draft-7")).id == KEYED
    assert (await jobs.enqueue("deliver", {"give_up": False}, unique_key=7)).id == SUCCESSOR
    assert (await jobs.enqueue("update_links", {"page": "Other"})).id > LATER


async def test_stored_jobs_are_finished(jobs):
    async with running(jobs):
        assert await result(jobs, CHECKPOINTED) == ("row", 500)
        assert await result(jobs, SUPERSEDED) == 1
        assert await result(jobs, WITH_CLASSES) == shop.ORDER.lines
        assert await result(jobs, UNIQUE_AND_LARGE) == shop.LARGE
        assert await result(jobs, KEYED) == "old text"
        assert repr(await result(jobs, TAGGED)) == repr(shop.TAGGED)
        await result(jobs, SET)
        steps = await jobs.list(parent=SET)
        assert [(step.task, step.rescues) for step in steps] == [
            ("back_up", 0),
            ("index_search", 1),
            ("write_sitemap", 0),
        ]
        with pytest.raises(asyncjobs.JobFailed, match="max_attempts=1"):
            await result(jobs, ONCE_ONLY)
        await counted(jobs, queued=2, delayed=4, running=1)
        assert [job.id for job in await jobs.list(state="queued")] == [PAUSED, RATE_LIMITED]

        await jobs.enable("paused")
        await jobs.reenable("charge_card")
        await reaches(jobs, await jobs.get(PROTECTED), "done")
        advance(jobs, 7200)
        assert await result(jobs, BATCH) == ["a", "b"]
        assert await result(jobs, RETRYING) == 2
        await counted(jobs, queued=0, delayed=0, running=0, done=23, failed=2, cancelled=2)
    assert (await jobs.counts())["refresh_feeds"]["done"] == 2


@of_format_1
async def test_a_cron_url_with_an_id_still_runs_its_task(jobs):
    [task] = [task for task in await jobs.tasks() if task.handle == "back_up"]
    async with operating(jobs) as admin:
        status, job = await admin.send("GET", signed_url(TOKEN, f"/tasks/{task.id}/run"), {})
    assert (status, job["task"]) == (200, "back_up")


@of_format_1
async def test_statistics_begin_with_the_jobs_that_have_not_ended(jobs):
    unfinished = await jobs.list(state=["queued", "delayed", "running"])
    total = (await jobs.stats(since="30d")).total
    assert (total.enqueued, total.done, total.failed) == (len(unfinished), 0, 0)
