import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import aiosqlite
import pytest

import asyncjobs
from asyncjobs.store.sqlite.checkpoints import LOG_LIMIT
from asyncjobs.store.sqlite.connection import on_thread
from tests.support.queues import eventually, running, store_of
from tests.support.recovery import ended

RACER = """
import asyncio, sys
import asyncjobs

async def main():
    print(flush=True)
    while name := sys.stdin.readline().strip():
        jobs = asyncjobs.JobQueue(name)
        task = jobs.task(name=sys.argv[1])(lambda: None)
        async with jobs:
            print((await task.enqueue()).id, flush=True)

asyncio.run(main())
"""

FORGETFUL = """
import asyncio
import asyncjobs

jobs = asyncjobs.JobQueue("jobs.db")
task = jobs.task(name="work")(lambda: None)

async def main():
    await jobs.__aenter__()
    await (await task.enqueue()).cancel()
    await task.enqueue()
    await jobs.run()

asyncio.run(main())
"""


async def refusal(database):
    with pytest.raises(asyncjobs.StoreError) as raised:
        await asyncjobs.JobQueue(database).__aenter__()
    return str(raised.value)


def test_eight_processes_open_a_new_file_at_the_same_moment(spawn):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [spawn("-c", RACER, f"task_{number}", forked=True, **pipes) for number in range(8)]
    for racer in racers:
        racer.stdout.readline()
    for attempt in range(15):
        for racer in racers:
            print(f"{attempt}.db", file=racer.stdin, flush=True)
        assert sorted(int(racer.stdout.readline()) for racer in racers) == list(range(1, 9))


async def test_a_program_that_never_closes_its_queue_still_exits(spawn):
    process = spawn("-c", FORGETFUL, stderr=subprocess.PIPE)
    assert await ended(process) == 0
    assert process.stderr.read() == ""


async def test_closing_leaves_no_thread_and_no_open_file(sqlite_file):
    await asyncjobs.JobQueue(sqlite_file).run()
    threads, files = set(threading.enumerate()), len(os.listdir("/dev/fd"))
    await asyncjobs.JobQueue(sqlite_file).run()
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()
    assert len(os.listdir("/dev/fd")) <= files


@pytest.mark.parametrize(("options", "level"), [({}, 2), ({"durability": "normal"}, 1)])
async def test_commits_are_synced_in_full_unless_that_is_turned_down(sqlite_file, options, level):
    async with asyncjobs.JobQueue(sqlite_file, **options) as jobs:
        ask = store_of(jobs)._writing.execute_fetchall
        assert await ask("PRAGMA synchronous") == [(level,)]
        assert await ask("PRAGMA journal_mode") == [("wal",)]
        # An automatic checkpoint could overlap another process's write.
        assert await ask("PRAGMA wal_autocheckpoint") == [(0,)]


async def test_a_function_runs_whole_on_the_connections_own_thread(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        thread, answer = await on_thread(
            store_of(jobs)._reading,
            lambda inner: (threading.current_thread(), inner.execute("SELECT 1").fetchall()),
        )
    assert (thread is threading.current_thread(), thread.daemon, answer) == (False, True, [(1,)])


async def test_the_log_stays_bounded_and_shrinks_once_a_long_reader_is_done(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file, durability="normal")

    @jobs.task
    async def keep(text: str): ...

    async def log_sizes(megabytes):
        sizes = []
        for _ in range(2 * megabytes):
            await (await keep.enqueue("x" * 2**19)).result()
            sizes.append(os.path.getsize(f"{sqlite_file}-wal"))
        return sizes

    async with jobs, running(jobs):
        assert max(await log_sizes(32)) < 3 * LOG_LIMIT
        with closing(sqlite3.connect(sqlite_file)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM asyncjobs_jobs").fetchall()
            assert (await log_sizes(25))[-1] > 3 * LOG_LIMIT
        assert min(await log_sizes(20)) <= LOG_LIMIT


async def test_the_log_stays_bounded_when_only_the_app_commits(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs, aiosqlite.connect(sqlite_file) as app:
        keep = jobs.task(name="keep")(lambda text: None).using(connection=app)
        await app.executescript("PRAGMA wal_autocheckpoint = 0; PRAGMA synchronous = OFF")
        for _ in range(100):
            await keep.enqueue("x" * 2**19)
            await app.commit()
            await store_of(jobs).writer.flush()
        assert os.path.getsize(f"{sqlite_file}-wal") < 3 * LOG_LIMIT


async def test_the_ids_of_purged_jobs_are_not_used_again(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        task = jobs.task(name="work")(lambda: None)
        first = await task.enqueue()
        await jobs.purge()
        assert (await task.enqueue()).id > first.id


async def test_text_with_a_nul_is_not_cut_short(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        echo = jobs.task(name="echo", unique=True)(lambda text: text)
        stored = await echo.enqueue_many({"text": f"a\0{end}"} for end in "bc")
        await jobs.run()
        assert [await job.result() for job in stored] == ["a\0b", "a\0c"]


async def test_the_queue_shares_a_file_with_the_apps_own_tables(tmp_path):
    path = tmp_path / "an app? 100% #1 é.db"
    with closing(sqlite3.connect(path)) as app:
        app.executescript("CREATE TABLE pages (title); PRAGMA user_version = 7")
        await asyncjobs.JobQueue(path).run()
        names = {name for (name,) in app.execute("SELECT tbl_name FROM sqlite_master")}
        assert {name for name in names if not name.startswith("asyncjobs_")} == {
            "pages",
            "sqlite_sequence",
        }
        assert app.execute("PRAGMA user_version").fetchone() == (7,)


@pytest.mark.parametrize("journal", ["wal", "delete"])
async def test_a_newer_format_is_refused_untouched(sqlite_file, journal):
    await asyncjobs.JobQueue(sqlite_file).run()
    with closing(sqlite3.connect(sqlite_file)) as newer:
        newer.executescript(
            f"UPDATE asyncjobs_format SET version = version + 1; PRAGMA journal_mode = {journal}"
        )
    before = Path(sqlite_file).read_bytes()
    assert "from a newer asyncjobs" in await refusal(sqlite_file)
    assert Path(sqlite_file).read_bytes() == before


async def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Dear diary,\n" * 100)
    assert f"{notes} is not a SQLite database" in await refusal(notes)
    assert list(tmp_path.iterdir()) == [notes]
    assert notes.read_text() == "Dear diary,\n" * 100


async def test_a_damaged_database_is_named_as_such(sqlite_file):
    await asyncjobs.JobQueue(sqlite_file).run()
    os.truncate(sqlite_file, 6000)
    assert "is damaged" in await refusal(sqlite_file)


async def test_a_missing_folder_and_a_folder_for_a_file_are_refused(tmp_path):
    assert "create it first" in await refusal(tmp_path / "missing" / "jobs.db")
    assert "is a folder" in await refusal(tmp_path)
    assert "cannot be opened" in await refusal(tmp_path / ("long" * 100))
    assert list(tmp_path.iterdir()) == []


async def test_a_platform_without_flock_is_refused_at_opening(sqlite_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    assert "needs flock()" in await refusal(sqlite_file)
    assert not os.path.exists(sqlite_file)


async def test_a_file_system_without_flock_stops_the_runner_with_the_cause(
    sqlite_file, monkeypatch
):
    def unsupported(*arguments):
        raise OSError(37, "No locks available")

    monkeypatch.setattr("fcntl.flock", unsupported)
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        files = len(os.listdir("/dev/fd"))
        for _ in range(5):
            with pytest.raises(asyncjobs.StoreError, match=r"lock files.*No locks available"):
                await jobs.run()
        assert len(os.listdir("/dev/fd")) <= files


async def test_an_old_sqlite_is_refused_at_opening(sqlite_file, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 32, 0))
    assert "3.33 or later" in await refusal(sqlite_file)


async def test_a_queue_that_failed_to_open_opens_once_the_cause_is_gone(tmp_path):
    jobs = asyncjobs.JobQueue(tmp_path / "later" / "jobs.db")
    failures = await asyncio.gather(jobs.run(), jobs.run(), return_exceptions=True)
    assert [type(failure) for failure in failures] == [asyncjobs.StoreError] * 2
    (tmp_path / "later").mkdir()
    assert (await jobs.run()).reached == "none-ready"


async def test_lock_files_are_as_open_to_other_users_as_the_database(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        os.chmod(sqlite_file, 0o660)
        await jobs.run()
    folder = Path(f"{sqlite_file}-runners")
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o770, 0o660]


def log_pages(connection):
    """The most pages that the log has had."""
    [(_, _, database)] = connection.execute("PRAGMA database_list")
    return os.path.getsize(f"{database}-wal") // (4096 + 24)


@pytest.mark.parametrize("tables_come", ["before", "after"])
async def test_a_shared_log_stays_too_short_for_the_apps_own_checkpoints(
    sqlite_file, monkeypatch, tables_come
):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 40, 1))
    jobs = asyncjobs.JobQueue(sqlite_file, durability="normal")
    keep = jobs.task(name="keep")(lambda text: None)
    with closing(sqlite3.connect(sqlite_file)) as app:
        if tables_come == "before":
            app.execute("CREATE TABLE pages (text)")
        async with jobs:
            app.execute("CREATE TABLE IF NOT EXISTS pages (text)")
            for _ in range(150):
                await keep.enqueue("x" * 2**16)
            assert 0 < log_pages(app) < 1000


async def test_a_queue_that_is_idle_checkpoints_what_the_app_writes(sqlite_file, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 40, 1))
    with closing(sqlite3.connect(sqlite_file, isolation_level=None)) as app:
        app.execute("CREATE TABLE pages (text)")
        async with asyncjobs.JobQueue(sqlite_file):
            app.execute("INSERT INTO pages VALUES (zeroblob(500 * 4096))")
            await eventually(lambda: os.path.getsize(sqlite_file) > 500 * 4096, timeout=5)


async def test_processes_that_commit_only_once_keep_the_log_bounded_too(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file, durability="normal")
    keep = jobs.task(name="keep")(lambda text: None)
    async with asyncjobs.JobQueue(sqlite_file):
        for _ in range(30):
            async with jobs:
                await keep.enqueue("x" * 10**6)
        assert os.path.getsize(f"{sqlite_file}-wal") < 2 * LOG_LIMIT


@pytest.mark.parametrize(
    ("version", "at_risk"),
    [
        *[(each, True) for each in [(3, 40, 1), (3, 44, 5), (3, 45, 0), (3, 50, 6), (3, 51, 2)]],
        *[(each, False) for each in [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0)]],
    ],
)
async def test_only_a_shared_file_on_an_unfixed_sqlite_is_a_hazard(
    sqlite_file, monkeypatch, version, at_risk
):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    async with asyncjobs.JobQueue(sqlite_file) as jobs, aiosqlite.connect(sqlite_file) as app:
        await app.execute("ANALYZE")
        assert await store_of(jobs).hazards() == []
        await app.execute("CREATE TABLE pages (text)")
        fixes = [fix for _, _, fix in await store_of(jobs).hazards()]
    assert ["wal_autocheckpoint = 0" in fix for fix in fixes] == [True] * at_risk


async def test_checkpoints_are_synced_as_fully_as_commits(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        ask = store_of(jobs)._checkpoints._connection.execute
        assert ask("PRAGMA fullfsync").fetchall() == [(1,)]
        assert ask("PRAGMA synchronous").fetchall() == [(2,)]
