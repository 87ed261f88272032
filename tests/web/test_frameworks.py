"""Small apps on real frameworks and ORMs: a page enqueues, and the job uses the app's database."""

import json
import re
import shutil
import signal
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlsplit

import aiohttp
import asyncpg
import pytest

import asyncjobs
from tests.support.hosts import listening_socket, url_of
from tests.support.queues import eventually, reaches

APPS = Path(__file__).with_name("apps")


@pytest.fixture
def serve(spawn, tmp_path):
    """Runs an app as `python main.py`, and ends it with SIGTERM while its last job is running."""

    @asynccontextmanager
    async def served(script, **env):
        shutil.copy(APPS / script, tmp_path / "main.py")
        shutil.copy(APPS / "shared.py", tmp_path)
        with listening_socket() as listener:
            url, pipes = url_of(listener), {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
            app = spawn(
                "main.py", listener.fileno(), pass_fds=[listener.fileno()], env=env, **pipes
            )
        jobs = asyncjobs.JobQueue(tmp_path / "jobs.db")
        async with jobs, aiohttp.ClientSession(raise_for_status=True) as client:

            async def post(text, **more):
                async with client.post(f"{url}/notes", json={"text": text, **more}) as response:
                    return await jobs.get(await response.json())

            try:
                yield app, jobs, post
                last = await post("last")
                assert app.stdout.readline() == "running\n"
            finally:
                app.terminate()
                app.errors = app.communicate(timeout=30)[1]
                print(app.errors)
            # uvicorn raises the signal again once it has shut down.
            assert app.returncode in (0, -signal.SIGTERM)
            assert (await jobs.get(last.id)).state == "done"

    return served


@pytest.mark.parametrize("script", ["on_litestar.py", "on_tortoise.py"])
async def test_an_app_with_an_async_orm(serve, script, tmp_path):
    async with serve(script) as (app, _, post):
        await (await post("first")).result()
    assert app.errors == ""
    # SQLite removes its log when the last connection is closed.
    assert not (tmp_path / "app.db-wal").exists()
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        assert database.execute("SELECT text FROM notes").fetchall() == [("first",), ("last",)]


async def test_django_with_its_connections_looked_after(serve, postgres_url):
    url = urlsplit(postgres_url)
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": url.hostname,
        "PORT": url.port,
        "USER": url.username,
        "NAME": url.path[1:],
        "OPTIONS": {"application_name": "shop"},
    }
    admin = await asyncpg.connect(postgres_url)
    await admin.execute("CREATE TABLE notes (text text PRIMARY KEY)")
    backends = "FROM pg_stat_activity WHERE application_name = 'shop'"

    async def connections_are(count, query="%"):
        statement = f"SELECT count(*) = $1 {backends} AND query LIKE $2"
        await eventually(lambda: admin.fetchval(statement, count, query), timeout=8)

    async def hold_a_cursor():
        job = await post("", kind="cursor")
        await connections_are(1, "FETCH%")
        return job

    def read_on():
        print(file=app.stdin, flush=True)

    async with serve("on_django.py", DATABASE=json.dumps(database)) as (app, jobs, post):
        for kind in ("def", "async"):
            await (await post(kind, kind=kind)).result()
            await connections_are(0)

        reading = await hold_a_cursor()
        await (await post("beside a cursor")).result()
        read_on()
        await reading.result()
        await connections_are(0)

        reading = await hold_a_cursor()
        await admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {backends}")
        await reaches(jobs, await post("meets the broken connection"), "failed")
        await (await post("reconnects")).result()
        read_on()
        await reaches(jobs, reading, "failed")
    notes = [row["text"] for row in await admin.fetch("SELECT text FROM notes")]
    await admin.close()
    assert notes == ["def", "async", "beside a cursor", "reconnects", "last"]
    failed = re.findall(r"^job \d+ \((\w+)\) failed", app.errors, re.MULTILINE)
    assert failed == ["save_async", "read_slowly"]
