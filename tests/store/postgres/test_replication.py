"""Servers with standbys and publications, and URLs with several hosts."""

import asyncio
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import asyncjobs
from asyncjobs.store.postgres import address
from benchmarks.servers import LOOPBACK, Postgres, free_port
from tests.support.postgres import Proxy, ask, connected, shorten_periods
from tests.support.queues import eventually, reaches, running, store_of

OURS = "FROM pg_stat_activity WHERE application_name = 'asyncjobs' AND datname = current_database()"


async def echo(text: str) -> str:
    return text


def with_hosts(url, *urls):
    """`url`, with the hosts of `urls` instead of its own."""
    hosts = ",".join(f"{LOOPBACK}:{urlsplit(each).port}" for each in urls)
    return url.replace(f"{LOOPBACK}:{urlsplit(url).port}", hosts)


@pytest.fixture(scope="module")
def server(postgres):
    with Postgres(fsync="off", wal_level="logical") as own:
        yield own


@pytest.mark.parametrize("migrated", [False, True])
async def test_the_queue_works_under_a_publication_of_all_tables(server, migrated):
    url = server.create_database()
    async with connected(url) as connection:
        if migrated:
            dump = Path(__file__).parents[2] / "formats" / "1-postgres.sql"
            await connection.execute(dump.read_text())
        await connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    jobs = asyncjobs.JobQueue(url)
    task = jobs.task(rate_limit=(1, 0.05))(echo)
    async with jobs, running(jobs):
        for text in "abc":
            assert await (await task.enqueue(text)).result(10) == text
    async with connected(url) as connection:
        tables = await connection.fetch("SELECT tablename FROM pg_publication_tables")
        assert ("asyncjobs_starts",) in map(tuple, tables)
        for (table,) in tables:
            # A table with no replica identity refuses even this.
            await connection.execute(f"DELETE FROM {table} WHERE false")


@pytest.fixture
async def without_standby(server, monkeypatch):
    """A task of an open queue, whose server has begun to wait for a standby."""

    async def require(names):
        server.query(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        server.query("SELECT pg_reload_conf()")
        await eventually(lambda: server.query("SHOW synchronous_standby_names") == names)

    shorten_periods(monkeypatch)
    jobs = asyncjobs.JobQueue(server.create_database())
    task = jobs.task(echo)
    async with jobs:
        await task.enqueue("before")
        assert await store_of(jobs).hazards() == []
        await require("standby")
        try:
            yield jobs, task
        finally:
            await require("")


@pytest.mark.parametrize("children", [0, 1])
async def test_a_missing_standby_fails_enqueues_and_leaves_no_backend(
    without_standby, server, children
):
    jobs, task = without_standby
    task = task.using(unique_key="key", after=[task.call("child")] * children or None)
    with pytest.raises(asyncjobs.StoreError, match="may or may not be stored"):
        await task.enqueue("unconfirmed")

    async def only_the_usual():
        return await ask(jobs.database, f"SELECT count(*) <= 4 {OURS}")

    await eventually(only_the_usual, timeout=5)
    assert not await ask(jobs.database, f"SELECT count(*) {OURS} AND wait_event = 'SyncRep'")
    assert [kind for kind, *_ in await store_of(jobs).hazards()] == ["no-standby"]
    with server.standby():
        await task.enqueue("confirmed")
        assert await store_of(jobs).hazards() == []


@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
async def test_a_commit_that_stops_waiting_for_its_standby_is_not_acknowledged(
    without_standby, ending
):
    jobs, task = without_standby
    enqueueing = asyncio.create_task(task.enqueue("unconfirmed"))
    end = f"SELECT {ending}(pid) {OURS} AND wait_event = 'SyncRep'"
    await eventually(lambda: ask(jobs.database, end))
    with pytest.raises(asyncjobs.StoreError, match="synchronous standby"):
        await enqueueing


async def test_a_silent_first_host_does_not_hide_the_second(postgres_url):
    async with Proxy(postgres_url) as silent:
        silent.go_silent()
        jobs = asyncjobs.JobQueue(with_hosts(postgres_url, silent.url, postgres_url))
        task = jobs.task(echo)
        async with jobs, running(jobs):
            assert await (await task.enqueue("text")).result(30) == "text"


async def test_a_running_job_survives_its_host_going_silent_and_no_backend_stays(postgres_url):
    finish, starts = asyncio.Event(), []
    async with Proxy(postgres_url) as first:
        jobs = asyncjobs.JobQueue(with_hosts(postgres_url, first.url, postgres_url))

        @jobs.task
        async def long() -> None:
            starts.append(asyncjobs.current_job().id)
            await finish.wait()

        async with jobs, running(jobs):
            job = await long.enqueue()
            await eventually(lambda: starts)
            before = await ask(postgres_url, f"SELECT array_agg(pid) {OURS}")
            first.go_silent()
            other = await long.enqueue()
            gone = f"SELECT count(*) = 0 {OURS} AND pid = ANY(ARRAY{before})"
            await eventually(lambda: ask(postgres_url, gone))
            finish.set()
            await asyncio.gather(reaches(jobs, job, "done"), reaches(jobs, other, "done"))
    assert starts == [job.id, other.id]


async def test_a_process_with_no_runner_fails_over_within_the_call(postgres_url, monkeypatch):
    shorten_periods(monkeypatch)
    async with Proxy(postgres_url) as first:
        jobs = asyncjobs.JobQueue(with_hosts(postgres_url, first.url, postgres_url))
        task = jobs.task(echo)
        async with jobs:
            first.go_silent()
            job = await task.enqueue("text")
            assert [each.id for each in await jobs.list()] == [job.id]


async def test_one_hosts_refusal_is_reported_rather_than_anothers_absence(postgres_url):
    absent = f"postgresql://{LOOPBACK}:{free_port()}"
    with pytest.raises(asyncjobs.StoreError, match="does not exist"):
        async with asyncjobs.JobQueue(with_hosts(f"{postgres_url}_not", absent, postgres_url)):
            pass


@pytest.mark.parametrize(
    "place",
    [
        "one:1,[::1]:2/app",
        "/app?host=one,[::1]&port=1,2",
        "/app?host=one:1&host=[::1]:2",
        "/app?port=1,2",
    ],
)
def test_hosts_are_found_however_they_are_listed(place, monkeypatch):
    monkeypatch.setenv("PGHOST", "one,[::1]")
    found = [parse_qs(urlsplit(dsn).query) for dsn in address.parse(f"postgresql://{place}").dsns]
    assert [each["host"] + each["port"] for each in found] == [["one", "1"], ["[::1]", "2"]]
    assert all(each["target_session_attrs"] == ["primary"] for each in found)
