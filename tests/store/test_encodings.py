"""Text outside ASCII is stored as UTF-8, or escaped where the database or a connection needs it."""

import json
import random
import sqlite3
from contextlib import closing

import psycopg
import psycopg2
import pytest

import asyncjobs
from asyncjobs.admin.copying import copy
from asyncjobs.codec import encode_value
from asyncjobs.core import json_text
from asyncjobs.core.content import folded
from asyncjobs.store.operations import chunking, rows
from tests.support.postgres import ask, connected
from tests.support.queues import is_postgres, store_of

PLAIN = "Größe Привет 東京 🎉"
CONTROLS = "\0\n\x7f\x85\u2028\u202e\ufeff\ufffe\uffff\udc00\ud800"
TEXT = f'{PLAIN} \\é "é" {CONTROLS} \\u00e9'
# The second fits beside its job only in UTF-8, and the third is stored apart.
TEXTS = [TEXT, "ж" * 600, TEXT * 100]


@pytest.fixture(params=["UTF-8", "UTF-16", "UTF8", "LATIN1", "SQL_ASCII"])
def database(request, sqlite_file):
    """SQLite's encodings, then PostgreSQL's."""
    if "-" in request.param:
        with closing(sqlite3.connect(sqlite_file)) as connection:
            connection.executescript(f"PRAGMA encoding = '{request.param}'; CREATE TABLE app (a)")
        yield sqlite_file
    else:
        with request.getfixturevalue("databases").empty(request.param) as url:
            yield url


def in_encodings(*names):
    return pytest.mark.parametrize("database", names, indirect=True)


async def echo(text, password=None):
    return text


async def first_value(database, sql):
    if is_postgres(database):
        return await ask(database, sql)
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchone()[0]


def test_only_what_is_unsafe_is_escaped_and_both_spellings_are_the_same_json():
    assert encode_value({PLAIN: 1}, "it") == f'{{"{PLAIN}":1}}'
    assert encode_value(CONTROLS, "it") == json.dumps(CONTROLS)
    every = [chr(code) for code in range(0x11000)] + [TEXT]
    stored = encode_value(every, "it")
    assert json.loads(stored.encode()) == every
    assert json_text.in_ascii(stored) == json.dumps(every, separators=(",", ":"))


async def test_every_kind_of_value_comes_back_equal_and_is_found(jobs, database, request):
    @jobs.task(name="größe", backoff=0, secret=["password"])
    async def flow(text, password):
        job = asyncjobs.current_job()
        if job.checkpoint is None:
            await job.save_checkpoint(text)
            raise OSError("once")
        stepped = await job.step("step", echo, text)
        signal = await job.wait_for("go", timeout=None)
        return [job.checkpoint, stepped, signal.value, password]

    stored = await flow.enqueue_many({"text": text, "password": "пароль"} for text in TEXTS)
    stored += [await flow.enqueue(text, "пароль") for text in TEXTS]
    await jobs.run()
    for job in stored:
        await job.signal("go", job.arguments["text"])
    await jobs.run()
    for job, text in zip(stored, TEXTS * 2, strict=True):
        assert await job.result(0) == [text, text, text, "пароль"]
        assert (await jobs.get(job.id)).arguments == {
            "text": text,
            "password": {"$secret": "erased"},
        }
    await flow.schedule("key", {"text": TEXT, "password": ""}, every=60)
    assert [each.arguments["text"] for each in await jobs.schedules()] == [TEXT]
    assert await jobs.list(search="ПРИВЕТ 東京") == [stored[at] for at in (0, 2, 3, 5)]
    assert await jobs.list(where={"text": TEXT}) == [stored[0], stored[3]]

    is_unicode = request.node.callspec.params["database"].startswith("UTF")
    for query in (
        "arguments FROM asyncjobs_jobs ORDER BY id",
        "result FROM asyncjobs_jobs ORDER BY id",
        "arguments FROM asyncjobs_arguments ORDER BY job",
    ):
        text = await first_value(database, f"SELECT {query} LIMIT 1")
        assert not text.isascii() if is_unicode else text.isascii()


@in_encodings("LATIN1")
async def test_new_arguments_for_one_job_leave_the_escaped_ones_of_another_whole(jobs):
    stored = await jobs.task(echo).enqueue_many([{"text": TEXTS[1]}, {"text": "old"}])

    def change(tx):
        same, other = yield from rows.lock([job.id for job in stored])
        changes = [(same, same), (other, other._replace(arguments='{"text":"new"}'))]
        yield from rows.update(tx, changes)

    await store_of(jobs).write(change)
    assert [job.arguments["text"] for job in await jobs.list()] == [TEXTS[1], "new"]


@in_encodings("UTF8", "LATIN1", "SQL_ASCII")
async def test_a_borrowed_connection_of_any_encoding_writes_and_reads_values(jobs, database):
    task, wanted = jobs.task(echo), []
    keyed = task.using(unique_key=PLAIN)
    twin = await keyed.enqueue(TEXT)
    large = await task.using(idempotency_key=PLAIN).enqueue(TEXTS[2])

    async def check(connection):
        for text in TEXTS:
            await task.using(connection=connection).enqueue(text)
        batch = task.using(connection=connection, after=[task.call(TEXT)])
        await batch.enqueue(TEXTS[2])
        wanted.extend([*TEXTS, TEXTS[2], TEXT])
        assert await keyed.using(connection=connection).enqueue([TEXT, len(wanted)]) == twin
        found = await task.using(connection=connection, idempotency_key=PLAIN).enqueue("other")
        assert (found, found.arguments) == (large, large.arguments)

    for encoding in ("UTF8", "LATIN1", "SQL_ASCII"):
        async with connected(database) as connection:
            await connection.execute(f"SET client_encoding = '{encoding}'")
            await check(connection)
        async with await psycopg.AsyncConnection.connect(database, client_encoding=encoding) as on:
            await check(on)
        for driver in (psycopg, psycopg2):
            with closing(driver.connect(database, client_encoding=encoding)) as connection:
                await check(connection)
                connection.commit()
    with closing(psycopg2.connect(database, client_encoding="LATIN1")) as connection:
        connection.cursor().execute("SET client_encoding = 'UTF8'")
        await check(connection)
        connection.commit()
    assert (await jobs.get(twin.id)).arguments["text"] == [TEXT, len(wanted)]
    stored = await jobs.list(after=large.id, limit=1000)
    assert [job.arguments["text"] for job in stored] == wanted


@in_encodings("UTF-8", "UTF8")
async def test_a_search_finds_both_spellings_and_keys_have_only_one(jobs, monkeypatch):
    task, rng = jobs.task(unique=True)(echo), random.Random(2)
    letters = "sßẞI\u0130üÜ\u03c3ςΣжЖдДфФяЯюЮ\u13a0\uab70東\u2028_"
    texts = list({"".join(rng.choices(letters, k=9)): 1 for _ in range(150)})
    stored = await task.enqueue_many({"text": text} for text in texts)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(json_text, "in_utf8", json_text.in_ascii)
        assert await task.enqueue_many({"text": text} for text in texts) == stored
        stored += await task.enqueue_many({"text": text, "password": 1} for text in texts)
    assert stored[0].unique_key == json.dumps({"text": texts[0]}, separators=(",", ":"))
    for text in texts[:30]:
        search = "".join(rng.choice([each, each.swapcase()]) for each in text[: rng.randint(1, 9)])
        expected = [
            job for job in stored if folded(search.strip()) in folded(job.arguments["text"])
        ]
        if search.strip():
            assert await jobs.list(search=search, limit=1000) == expected, search
        assert len(await jobs.list(where={"text": text})) == 2


@in_encodings("UTF-8", "UTF8")
async def test_sizes_are_counted_in_bytes(jobs, monkeypatch):
    task, calls = jobs.task(echo), [{"text": "🎉" * 100_000}] * 8
    ids = [job.id for job in await task.enqueue_many(calls)]
    fitting = await store_of(jobs).read(lambda tx: chunking.first_chunk(ids, deletes=True))
    assert len(fitting) == chunking.CHUNK_BYTES // 400_000
    monkeypatch.setattr("asyncjobs.engine.calls.MOST_BYTES_AT_ONCE", 3_000_000)
    with pytest.raises(asyncjobs.InvalidValue, match="hold 3 MiB"):
        await task.enqueue_many(calls)


@in_encodings("LATIN1")
async def test_a_queue_is_copied_to_a_database_that_escapes_its_values(database, sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as source:
        await source.task(echo).enqueue_many({"text": text} for text in TEXTS)
        await source.run()
    await copy(sqlite_file, database, lambda *progress: None)
    async with asyncjobs.JobQueue(database) as target:
        assert [await job.result(0) for job in await target.list()] == TEXTS


@in_encodings("LATIN1")
async def test_a_workflow_in_a_group_goes_on_in_a_copy_that_escapes_it(database, sqlite_file):
    def app(database):
        jobs = asyncjobs.JobQueue(database, metadata=lambda: {PLAIN: PLAIN})

        @jobs.task(name="größe", group_by="text", in_order_by="text")
        async def flow(text):
            job = asyncjobs.current_job()
            job.set_progress(0.5, text)
            stepped = await job.step(text, echo, text)
            await job.wait_for("go", timeout=None)
            return [stepped, (await job.wait_for(text, timeout=None)).value]

        return jobs, flow

    source, flow = app(sqlite_file)
    async with source:
        stored = [await flow.using(idempotency_key=f"{PLAIN}{n}").enqueue(PLAIN) for n in (1, 2)]
        for job in stored:
            await job.signal(PLAIN, TEXT)
        await source.run()
    await copy(sqlite_file, database, lambda *progress: None)
    async with app(database)[0] as target:
        found = await target.list(search="привет")
        for job in found:
            await job.signal("go")
        await target.run()
        assert [await job.result(0) for job in found] == [[PLAIN, TEXT]] * 2


@in_encodings("LATIN1")
async def test_a_task_name_that_the_database_cannot_hold_is_explained(database, sqlite_file):
    async def enqueue(database):
        async with asyncjobs.JobQueue(database) as jobs:
            await jobs.task(name="東京")(echo).enqueue("")

    await enqueue(sqlite_file)
    for call in (enqueue(database), copy(sqlite_file, database, lambda *progress: None)):
        with pytest.raises(asyncjobs.InvalidValue, match=r"cannot hold a task's name.*UTF8"):
            await call
