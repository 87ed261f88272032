"""Opening a PostgreSQL database, its URL, and how processes hear of one another."""

import asyncio
import importlib.util
import traceback
from contextlib import AsyncExitStack

import pytest

import asyncjobs
from asyncjobs.store import new_store
from asyncjobs.store.postgres import notifications
from asyncjobs.store.sql import Query
from benchmarks.servers import LOOPBACK, Postgres, free_port
from tests.support.postgres import ask, connected
from tests.support.queues import counted, eventually, reaches, running, store_of


async def double(number: int) -> int:
    return 2 * number


def queue_with_task(url, **options):
    jobs = asyncjobs.JobQueue(url, **options)
    return jobs, jobs.task(double)


async def test_without_asyncpg_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(asyncjobs.StoreError, match=r"pip install '\.\[postgres\]'"):
        new_store(f"postgresql://{LOOPBACK}:{free_port()}/jobs", "full")


async def test_queues_that_start_together_create_the_tables_once(postgres_url):
    queues = [queue_with_task(postgres_url)[0] for _ in range(8)]
    async with AsyncExitStack() as stack:
        await asyncio.gather(*map(stack.enter_async_context, queues))
        assert len({store_of(jobs).secret for jobs in queues}) == 1
    assert await ask(postgres_url, "SELECT count(*) FROM asyncjobs_tasks") == 1


async def test_a_newer_format_is_refused(postgres_url):
    async with asyncjobs.JobQueue(postgres_url):
        await ask(postgres_url, "UPDATE asyncjobs_format SET version = version + 1")
    with pytest.raises(asyncjobs.StoreError, match="from a newer asyncjobs"):
        await asyncjobs.JobQueue(postgres_url).__aenter__()


async def test_schemas_hold_separate_queues(postgres_url):
    await ask(postgres_url, "CREATE SCHEMA other")
    (here, task), (there, _) = map(
        queue_with_task, (postgres_url, f"{postgres_url}?search_path=other")
    )
    async with here, there:
        job = await task.enqueue(1)
        assert await there.get(job.id) is None


async def test_a_runner_has_four_connections_and_closes_them(postgres_url):
    def connections():
        return ask(
            postgres_url,
            "SELECT count(*) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'asyncjobs'",
        )

    async def none_left():
        return await connections() == 0

    jobs, task = queue_with_task(postgres_url)
    async with jobs:
        await asyncio.gather(*map(task.enqueue, range(200)))
        assert await connections() == 3
        async with running(jobs):
            await counted(jobs, done=200)
            assert await connections() == 4
    await eventually(none_left)


@pytest.mark.parametrize(("durability", "setting"), [("full", "on"), ("normal", "off")])
async def test_durability_decides_whether_a_commit_waits_for_the_disk(
    postgres_url, durability, setting
):
    def show(tx):
        return (yield Query("SHOW synchronous_commit"))[0][0]

    name = postgres_url.rpartition("/")[2]
    await ask(postgres_url, f"ALTER DATABASE {name} SET synchronous_commit = off")
    async with asyncjobs.JobQueue(postgres_url, durability=durability) as jobs:
        assert await store_of(jobs).write(show) == setting


@pytest.mark.parametrize("polled", [False, True])
async def test_a_runner_hears_of_jobs_by_notify_or_else_by_polling(
    postgres_url, monkeypatch, polled
):
    monkeypatch.setattr(notifications, "POLL_EVERY", 0.1 if polled else 3600)
    (web, task), (worker, _) = queue_with_task(postgres_url), queue_with_task(postgres_url)
    async with web, worker, running(worker):
        if polled:
            monkeypatch.setattr(notifications.Notifications, "send", lambda self: None)
        for number in range(3):
            await reaches(web, await task.enqueue(number), "done")


async def test_commits_share_notifications_and_empty_claims_cause_none(postgres_url, monkeypatch):
    monkeypatch.setattr(notifications, "MERGED_FOR", 3600)
    heard = []
    (web, task), (worker, _) = queue_with_task(postgres_url), queue_with_task(postgres_url)
    async with web:
        pass
    async with connected(postgres_url) as listener:
        await listener.add_listener("asyncjobs", lambda *event: heard.append(event[-1]))
        async with worker:
            await worker.run()
        async with web:
            for number in range(20):
                await task.enqueue(number)
        await listener.execute("NOTIFY asyncjobs, 'end'")
        await eventually(lambda: "end" in heard)
    # One at the first commit, and one for all the others on closing.
    assert len(heard[:-1]) == 2
    assert len(set(heard[:-1])) == 1


async def test_more_large_arguments_than_one_statement_takes_are_all_stored(jobs):
    @jobs.task
    async def keep(text: str) -> None: ...

    calls = [{"text": f"{number:>1000000}"} for number in range(20)]
    await keep.enqueue_many(calls)
    assert [job.arguments for job in await jobs.list()] == calls


@pytest.fixture(scope="module")
def guarded(postgres):
    """The address of a server on which `app` needs the password `hunter2@/#:?%`."""
    with Postgres(fsync="off") as server:
        server.query("CREATE ROLE app SUPERUSER LOGIN PASSWORD 'hunter2@/#:?%'")
        rules = f"host all app {LOOPBACK}/32 scram-sha-256\n"
        (server.folder / "data" / "pg_hba.conf").write_text(rules)
        server.restart()
        yield f"{LOOPBACK}:{server.port}"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hunter2%40%2F%23%3A%3F%25@{}/postgres",
        " Postgres://app:hunter2@/#:?%@{}/postgres?connect_timeout=3&ssl=disable\n",
        "postgresql+asyncpg://{}/postgres?user=app&password=hunter2@/#:?%25",
    ],
)
async def test_a_password_works_however_it_is_written_and_is_not_shown(guarded, url, caplog):
    caplog.set_level("DEBUG")
    jobs, task = queue_with_task(url.format(guarded))
    async with jobs:
        job = await task.enqueue(2)
        await jobs.run()
        assert await job.result() == 4
        assert guarded in store_of(jobs).name
        shown = [store_of(jobs).name, jobs, task, job, await jobs.doctor(), caplog.text]
        assert "hunter2" not in repr(shown)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://app:hunter2@{}/postgres", "refused the user or the password"),
        ("postgresql://app@{}/postgres?password=hunter2", "refused the user or the password"),
        ("postgresql://app:hunter2@/#:?%@{}/nowhere", "does not exist"),
        ("postgresql://app:hunter2@{closed}/postgres", "cannot be reached"),
        ("postgresql://app:hunter2@{}/postgres?sslmode=never", "sslmode"),
        ("postgresql://app:hunter2@{}0000/postgres", "not of the form"),
        ("postgresql://app:hunter2/postgres", "not of the form"),
        ("postgresql://app:a@hunter2?b=c@{}/postgres", "not of the form"),
        ("postgresql://app@{}/postgres?password=a&hunter2", "not of the form"),
        ("postgresql:/app:hunter2@{}/postgres", "two slashes"),
        ("postgresql//app:hunter2@{}/postgres", "a file name or a URL"),
        ("app:hunter2@{}/postgres", "a file name or a URL"),
        ("user=app password='hunter2", "a file name or a URL"),
        ("Server=db;User Id=app;Password=hunter2", "a file name or a URL"),
        ("host=db;password=hunter2", "a file name or a URL"),
    ],
)
async def test_an_error_names_its_cause_but_never_the_password(guarded, url, cause):
    with pytest.raises(asyncjobs.Error, match=cause) as raised:
        async with asyncjobs.JobQueue(url.format(guarded, closed=f"{LOOPBACK}:{free_port()}")):
            pass
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
