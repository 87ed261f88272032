"""Restarts, lost connections, lost answers, and a pooler in between."""

import asyncio
import gc
import itertools
import os
import shutil
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg
import pytest

import asyncjobs
from asyncjobs.runner import dispatcher
from asyncjobs.store.postgres.thread import StoreThread
from benchmarks.servers import LOOPBACK, Postgres, free_port, wait_until_listening
from tests.support.postgres import Proxy, ask, connected, shorten_periods, with_port
from tests.support.queues import counted, eventually, reaches, running, store_of

INSERTED = b"INSERT 0 1\0"


async def echo(text: str) -> str:
    return text


@pytest.fixture(scope="module")
def own_server(postgres):
    with Postgres(fsync="off") as server:
        yield server


async def test_nothing_acknowledged_is_lost_through_restarts_and_ended_connections(own_server):
    jobs = asyncjobs.JobQueue(own_server.create_database())
    numbers, acknowledged, ran = itertools.count(), {}, []

    @jobs.task
    async def work(number: int) -> None:
        ran.append(number)

    async def keep_enqueueing():
        for number in numbers:
            with suppress(asyncjobs.StoreError):
                acknowledged[number] = (await work.enqueue(number)).id

    async def some_more():
        enough = len(ran) + 100
        await eventually(lambda: len(ran) > enough)

    def end_connections():
        own_server.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = 'asyncjobs'"
        )

    async with jobs, running(jobs):
        callers = [asyncio.create_task(keep_enqueueing()) for _ in range(8)]
        for upset in [own_server.restart, lambda: own_server.restart("immediate")]:
            for each in [upset, *[end_connections] * 3]:
                await some_more()
                await asyncio.to_thread(each)
        await some_more()
        for caller in callers:
            caller.cancel()
        await asyncio.wait(callers)
        await counted(jobs, queued=0, running=0)
        stored = {job.id: job for job in await jobs.list(limit=len(ran) + 100)}
    assert all(stored[job].arguments == {"number": n} for n, job in acknowledged.items())
    assert all(stored[job].state == "done" for job in acknowledged.values())
    assert len(ran) == len(set(ran))


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_commit_without_an_answer_is_stored_exactly_once(postgres_url, delivered):
    async with Proxy(postgres_url) as proxy:
        jobs = asyncjobs.JobQueue(proxy.url)
        task = jobs.task(echo)
        async with jobs:
            proxy.lose_commit(INSERTED, delivered=delivered)
            options = {"unique_key": "locked by the lost session", "after": [task.call("child")]}
            job = await task.using(**options).enqueue("once")
            assert proxy.commits_lost == 1
            assert [each.id for each in await jobs.list()] == [job.id, job.id + 1]


@pytest.mark.parametrize("delivered", [True, False])
@pytest.mark.parametrize("option", ["unique_key", "idempotency_key"])
async def test_a_new_key_without_an_answer_is_stored_exactly_once(postgres_url, option, delivered):
    async with Proxy(postgres_url) as proxy:
        jobs = asyncjobs.JobQueue(proxy.url)
        task = jobs.task(echo)
        async with jobs:
            proxy.lose_commit(b"only once", delivered=delivered)
            job = await task.using(**{option: "key"}).enqueue("only once")
            assert proxy.commits_lost == 1
            assert await jobs.list() == [job]


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_lone_insert_without_an_answer_is_stored_exactly_once(postgres_url, delivered):
    texts = ["small", "large " * 500, "small"]
    async with Proxy(postgres_url) as proxy:
        jobs = asyncjobs.JobQueue(proxy.url)
        task = jobs.task(echo)
        async with jobs:
            earlier = await task.enqueue("earlier")
            proxy.lose_commit(b"large large", delivered=delivered)
            stored = await task.enqueue_many({"text": text} for text in texts)
            assert proxy.commits_lost == 1
            assert await jobs.list() == [earlier, *stored]
            await jobs.run()
            assert [await job.result(0) for job in stored] == texts


async def test_a_lone_insert_that_arrives_after_it_was_given_up_stores_nothing(postgres_url):
    jobs = asyncjobs.JobQueue(postgres_url)
    task = jobs.task(echo)
    async with jobs:
        store = store_of(jobs)
        assert await store.write(store._enqueueing[0]._receipt.following().look_up) is None
        with pytest.raises(asyncpg.NotNullViolationError):
            await task.enqueue("under the number that was looked up")
        assert await jobs.list() == []


@pytest.mark.parametrize(("children", "marker"), [(1, INSERTED), (0, b"undone")])
async def test_a_commit_that_a_crash_undid_is_not_mistaken_for_a_later_one(
    own_server, children, marker
):
    url = own_server.create_database()

    async def crash_and_reuse_ids():
        await asyncio.to_thread(own_server.restart, "immediate")
        async with connected(url) as connection:
            for _ in range(20):
                await connection.execute("SELECT pg_current_xact_id()")

    async with Proxy(url) as proxy:
        jobs = asyncjobs.JobQueue(proxy.url)
        task = jobs.task(echo)
        async with jobs:
            proxy.lose_commit(marker, delivered=False, then=crash_and_reuse_ids)
            acknowledged = []
            with suppress(asyncjobs.StoreError):
                acknowledged.append(
                    await task.using(after=[task.call("")] * children).enqueue("undone")
                )
            assert proxy.commits_lost == 1
            assert len(await jobs.list()) == len(acknowledged) * (1 + children)


async def test_a_commit_whose_fate_stays_unknown_says_so_and_strands_no_claim(
    postgres_url, monkeypatch, caplog
):
    shorten_periods(monkeypatch)
    # The outage outlasts the time for which a commit could still arrive.
    monkeypatch.setattr(dispatcher, "_DOUBT", 0)

    async def refuse():
        proxy.refusing = True

    async with Proxy(postgres_url) as proxy:
        jobs = asyncjobs.JobQueue(proxy.url)
        task = jobs.task(max_attempts=1)(echo)
        async with jobs:
            job = await task.enqueue("claimed unheard")
            proxy.lose_commit(b"claimed unheard", delivered=True, then=refuse)
            async with running(jobs):
                await eventually(lambda: "may or may not be stored" in caplog.text)
                assert await ask(postgres_url, "SELECT claim FROM asyncjobs_jobs") == 1
                proxy.heal()
                assert await job.result(30) == "claimed unheard"


@pytest.mark.slow
async def test_a_silent_server_gives_errors_and_the_queue_recovers(postgres_url, monkeypatch):
    shorten_periods(monkeypatch)
    async with Proxy(postgres_url) as proxy:
        jobs = asyncjobs.JobQueue(proxy.url)
        task = jobs.task(echo)
        async with jobs:
            proxy.go_silent()
            calls = [task.enqueue("lost"), *(jobs.counts() for _ in range(50))]
            async with asyncio.timeout(60):
                errors = await asyncio.gather(*calls, return_exceptions=True)
            assert {type(error) for error in errors} == {asyncjobs.StoreError}
            assert all("cannot be reached" in str(error) for error in errors)
            proxy.heal()
            await task.enqueue("stored")
            assert [job.arguments for job in await jobs.list()] == [{"text": "stored"}]


async def test_a_process_that_goes_silent_with_the_queues_lock_fails_nobody_else(
    postgres_url, monkeypatch
):
    shorten_periods(monkeypatch)
    loop, silenced = asyncio.get_running_loop(), asyncio.Event()

    async def silence():
        proxy.go_silent()
        silenced.set()

    def hold_the_lock(tx):
        yield from tx.lock_queue()
        asyncio.run_coroutine_threadsafe(silence(), loop).result()

    jobs = asyncjobs.JobQueue(postgres_url)
    task = jobs.task(echo)
    async with Proxy(postgres_url) as proxy, jobs, asyncjobs.JobQueue(proxy.url) as holder:
        holding = store_of(holder).write(hold_the_lock)
        await silenced.wait()
        assert await jobs.disable(task)
        with pytest.raises(asyncjobs.StoreError):
            await holding


@pytest.fixture
def pooled_url(postgres_url, tmp_path):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("install pgbouncer to run this: apt-get install pgbouncer")
    port, settings = free_port(), tmp_path / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\n* = host={LOOPBACK} port={urlsplit(postgres_url).port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    # It refuses to run as root.
    account = ["--user", "nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen([program, "--quiet", *account, settings]) as pooler:
        try:
            wait_until_listening(port, lambda: pooler.poll() is None)
            yield with_port(postgres_url, port)
        finally:
            pooler.kill()


async def test_it_works_through_pgbouncer_in_transaction_mode(pooled_url, caplog):
    queues = [asyncjobs.JobQueue(pooled_url, durability="normal") for _ in range(3)]
    plain, *_ = [jobs.task(echo) for jobs in queues]
    limited, *_ = [jobs.task(name="limited", concurrency=5, unique=True)(echo) for jobs in queues]
    web, first, second = queues
    async with web, first, second, running(first), running(second):
        texts = [str(number) for number in range(60)]
        enqueued = await asyncio.gather(*(t.enqueue(x) for t in (plain, limited) for x in texts))
        assert await asyncio.gather(*(job.result(30) for job in enqueued)) == texts * 2
        async with connected(pooled_url) as connection, connection.transaction():
            batch = limited.using(connection=connection, after=[plain.call("child")])
            parent = await batch.enqueue("parent")
        await reaches(web, parent, "done")
        async with connected(pooled_url) as connection, connection.transaction():
            await limited.using(connection=connection).enqueue("held")
            held = asyncio.create_task(limited.enqueue("held"))
            assert await (await limited.enqueue("free")).result(30) == "free"
        assert await (await held).result(30) == "held"
    assert not caplog.records
    # The pool's sessions are shared with the app, so none may keep a setting or a statement.
    async with connected(pooled_url) as connection:
        for _ in range(3):
            left = await connection.execute(
                "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val "
                "AND name NOT IN ('application_name', 'client_encoding') "
                "UNION ALL SELECT name FROM pg_prepared_statements"
            )
            assert left == "SELECT 0"


async def test_a_connection_that_is_given_up_as_it_opens_logs_nothing(postgres_url, caplog):
    async def give_up_after(passes):
        connecting = asyncio.create_task(asyncpg.connect(postgres_url))
        for _ in range(passes):
            await asyncio.sleep(0)
        connecting.cancel()
        with suppress(asyncio.CancelledError):
            (await connecting).terminate()

    thread = StoreThread()
    for passes in range(8):
        await thread.call(give_up_after, passes)
    await thread.stop(lambda: None)
    gc.collect()
    assert not caplog.records
