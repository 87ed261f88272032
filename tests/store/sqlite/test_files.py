"""The files of a SQLite queue: losing them, backing them up, and who may use them."""

import asyncio
import os
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import aiosqlite
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

import asyncjobs
from asyncjobs.store.sqlite.files import has_settled
from asyncjobs.store.sqlite.liveness import Locks
from tests.support.queues import eventually, store_of

NOBODY = 65534
IS_ROOT = os.geteuid() == 0

ENQUEUE = """
import asyncjobs
asyncjobs.JobQueue("jobs.db").task(name="echo")(lambda text: text).enqueue_sync("other process")
"""

# Root may open any file, so it becomes a service's user once it has imported everything.
SERVICE = f"""
import asyncio, os, sys
import asyncjobs
from tests.support.queues import advance

async def main():
    await asyncjobs.JobQueue("imports.db").run()
    os.chdir(sys.argv[1])
    if os.geteuid() == 0:
        os.setgid({NOBODY})
        os.setuid({NOBODY})
    jobs = asyncjobs.JobQueue("jobs.db")
    jobs.task(name="work")(rescued)
    async with jobs:
        advance(jobs, int(sys.argv[2]))
        await jobs.doctor()
        await jobs.reenable()
        advance(jobs, 60)
        print((await jobs.run()).done)

async def rescued(): ...

asyncio.run(main())
"""

KILLED = """
import asyncio, os, sys
import asyncjobs

os.umask(0o077)
jobs = asyncjobs.JobQueue(os.path.join(sys.argv[1], "jobs.db"))

@jobs.task
async def work():
    os._exit(0)

work.enqueue_sync()
asyncio.run(jobs.run())
"""

# The `sqlite3` command is often not installed. This stands for it, with the same library.
SQLITE3 = """sqlite3() {
    "$PYTHON" -c 'import sqlite3, sys; sqlite3.connect(sys.argv[-2]).execute(sys.argv[-1])' "$@"
}
sync() { :; }
"""


async def echo(text: str) -> str:
    return text


async def stored(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    async with asyncjobs.JobQueue.existing(path) as jobs:
        return [job.arguments["text"] for job in await jobs.list(limit=10**6)]


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def queue(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file)
    return jobs, jobs.task(echo)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def services_folder():
    with tempfile.TemporaryDirectory() as folder:
        if IS_ROOT:
            os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
async def test_nothing_is_acknowledged_or_read_once_a_file_is_deleted(queue, suffix):
    jobs, task = queue
    async with jobs, aiosqlite.connect(jobs.database) as connection:
        await task.using(connection=connection).enqueue("before")
        await connection.commit()
        os.unlink(jobs.database + suffix)
        cause = re.escape(f"jobs.db{suffix} was deleted")
        for call in (task.enqueue, task.using(connection=connection).enqueue):
            with pytest.raises(asyncjobs.StoreError, match=cause):
                await call("after")
        for call in (jobs.counts, jobs.doctor, jobs.run):
            with pytest.raises(asyncjobs.StoreError, match=cause):
                await call()
        assert not connection.in_transaction
    async with jobs:
        await task.enqueue("reopened")
    assert await stored(jobs.database) == ["before"] * bool(suffix) + ["reopened"]


async def test_listening_for_changes_begins_no_log_in_place_of_a_deleted_one(queue):
    jobs, task = queue
    async with jobs:
        await task.enqueue("before")
        os.unlink(jobs.database + "-wal")
        heard = asyncio.Event()
        store_of(jobs).on_change.add(heard.set)
        store_of(jobs).listen_for_changes()
        await eventually(lambda: heard.is_set() or os.path.exists(jobs.database + "-wal"))
        assert not os.path.exists(jobs.database + "-wal")
    assert await stored(jobs.database) == ["before"]


async def test_a_deleted_log_is_saved_although_the_app_has_connected_since(queue):
    jobs, task = queue
    async with jobs:
        await task.enqueue("before")
        os.unlink(jobs.database + "-wal")
        with closing(sqlite3.connect(jobs.database)) as app, suppress(sqlite3.OperationalError):
            app.execute("SELECT * FROM sqlite_master")
        assert os.path.exists(jobs.database + "-wal")
    assert await stored(jobs.database) == ["before"]


async def test_a_file_is_missed_also_after_its_folder_has_long_been_unchanged(queue, tmp_path):
    jobs, task = queue
    async with jobs:
        await eventually(lambda: has_settled(tmp_path.stat()))
        await task.enqueue("before")
        os.unlink(jobs.database)
        with pytest.raises(asyncjobs.StoreError, match="was deleted"):
            await task.enqueue("after")


async def test_a_file_that_is_deleted_during_a_commit_fails_that_commit(queue):
    jobs, task = queue
    async with jobs:
        with closing(sqlite3.connect(jobs.database)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            call = asyncio.create_task(task.enqueue("waiting"))
            await asyncio.wait([call], timeout=0.05)
            os.unlink(jobs.database)
        with pytest.raises(asyncjobs.StoreError, match="was deleted"):
            await call


async def test_health_fails_once_the_file_is_deleted(queue):
    jobs, _ = queue
    app, token = web.Application(), "a token that is long enough"
    asyncjobs.setup(app, jobs, admin_token=token, run_rate=0)
    async with TestClient(TestServer(app), headers={"Authorization": f"Bearer {token}"}) as client:

        async def says(status):
            return (await client.get("/_asyncjobs/health")).status == status

        await eventually(lambda: says(200))
        os.unlink(jobs.database)
        await eventually(lambda: says(503), timeout=5)


@pytest.mark.parametrize("noticed", [False, True])
async def test_a_replacement_and_the_file_that_was_moved_away_both_stay_whole(
    queue, tmp_path, noticed
):
    jobs, task = queue
    async with jobs:
        await task.enqueue("old")
    shutil.copy(jobs.database, tmp_path / "backup.db")
    async with jobs:
        await task.enqueue_many([{"text": "new"}] * 500)
        os.rename(jobs.database, tmp_path / "moved.db")
        os.rename(tmp_path / "backup.db", jobs.database)
        if noticed:
            with pytest.raises(asyncjobs.StoreError, match=r"jobs\.db was replaced"):
                await task.enqueue("refused")
    assert await stored(jobs.database) == ["old"]
    assert await stored(tmp_path / "moved.db") == ["old", *["new"] * 500]


async def test_closing_spares_the_log_that_another_process_has_begun(queue, spawn):
    jobs, task = queue
    async with jobs:
        await task.enqueue("checkpointed")
    async with jobs:
        for suffix in ("-wal", "-shm"):
            os.unlink(jobs.database + suffix)
        assert spawn("-c", ENQUEUE).wait() == 0
    assert await stored(jobs.database) == ["checkpointed", "other process"]


async def test_a_connection_to_a_deleted_file_is_refused_by_the_next_queue(queue):
    jobs, task = queue
    await jobs.run()
    async with aiosqlite.connect(jobs.database) as connection:
        await connection.execute_fetchall("SELECT * FROM asyncjobs_format")
        for suffix in ("", "-wal", "-shm"):
            os.unlink(jobs.database + suffix)
        async with jobs:
            with pytest.raises(asyncjobs.StoreError, match="connect again"):
                await task.using(connection=connection).enqueue("lost")


async def test_the_manuals_backup_is_whole_and_private_under_load(queue, tmp_path, usual_umask):
    jobs, task = queue
    manual = (Path(__file__).parents[3] / "docs/deployment.md").read_text()
    [command] = re.findall(r"## Backups\n\n```sh\n(.*?)```", manual, re.DOTALL)
    async with jobs:
        await task.enqueue_many([{"text": "x" * 4000}] * 2000)
        backup = await asyncio.create_subprocess_shell(
            SQLITE3 + command, cwd=tmp_path, env={"PYTHON": sys.executable}
        )
        async with asyncio.timeout(30):
            while backup.returncode is None:
                await task.enqueue("meanwhile")
    assert (backup.returncode, mode(tmp_path / "backup.db")) == (0, 0o600)
    copied = await stored(tmp_path / "backup.db")
    assert len(copied) >= 2000
    original = await stored(jobs.database)
    assert copied == original[: len(copied)] != original


async def test_new_files_are_private_and_follow_the_database(queue, tmp_path, usual_umask):
    jobs, _ = queue

    async def modes():
        async with jobs:
            await jobs.run()
            return {(path.is_dir(), mode(path)) for path in tmp_path.glob("jobs.db*")}

    assert await modes() == {(False, 0o600), (True, 0o700)}
    os.chmod(jobs.database, 0o660)
    assert await modes() == {(False, 0o660), (True, 0o770)}


def rescued_by_the_service(spawn, folder, after):
    root = str(Path(__file__).parents[3])
    service = spawn("-c", SERVICE, folder, after, stdout=subprocess.PIPE, env={"PYTHONPATH": root})
    return service.communicate()[0] == "1\n"


def test_what_root_leaves_behind_belongs_to_the_service(spawn, services_folder):
    assert spawn("-c", KILLED, services_folder).wait() == 0
    left = list(services_folder.rglob("*"))
    assert len(left) == 5
    assert {path.stat().st_uid for path in left} == {services_folder.stat().st_uid}
    assert rescued_by_the_service(spawn, services_folder, after=0)


@pytest.mark.parametrize("unreadable", ["jobs.db-runners/*", "jobs.db-runners"])
def test_an_unreadable_lock_file_or_folder_stops_nothing(spawn, services_folder, unreadable):
    assert spawn("-c", KILLED, services_folder).wait() == 0
    for path in services_folder.rglob("*"):
        os.chown(path, services_folder.stat().st_uid, -1)
    [path] = services_folder.glob(unreadable)
    os.chown(path, os.geteuid(), -1)
    path.chmod(0)
    assert rescued_by_the_service(spawn, services_folder, after=20)


def test_runners_that_start_together_keep_each_others_lock_files(tmp_path, monkeypatch):
    database, access = tmp_path / "jobs.db", os.access
    database.touch()
    first, second = Locks(str(database)), Locks(str(database))

    def then_the_other_starts(*args, **kwargs):
        answer = access(*args, **kwargs)
        monkeypatch.undo()
        second.hold(2)
        return answer

    monkeypatch.setattr(os, "access", then_the_other_starts)
    first.hold(1)
    first.release(1)
    second.release(2)
    assert sorted(os.listdir(f"{database}-runners")) == ["1", "2"]


async def test_a_file_whose_name_is_not_utf_8_is_found_again_by_its_url(tmp_path):
    async with asyncjobs.JobQueue(tmp_path / os.fsdecode(b"caf\xe9.db")) as jobs:
        await jobs.task(name="work")(lambda: None).enqueue()
        async with asyncjobs.JobQueue(jobs.engine.session.store.url) as same:
            assert len(await same.list()) == 1
