"""Dumps a new format: `python -m tests.formats.make`. It never replaces a dump."""

import asyncio
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from asyncjobs.store.schema.migrations import FORMAT
from benchmarks.servers import Postgres
from tests.formats import shop, warehouse
from tests.support.queues import advance, counted, eventually, running

FOLDER = Path(__file__).resolve().parent


async def work_until_killed(database):
    jobs = shop.make_queue(
        database, healthy=False, reenable="all,-charge_card", metadata=lambda: {"trace": "abc"}
    )
    async with jobs:
        echo = jobs._tasks["echo"]
        advance(jobs, 7200)
        await echo.enqueue(shop.TAGGED)
        await jobs.enqueue("deliver", {"give_up": True})
        await jobs.enqueue("deliver", {"give_up": False})
        await (await echo.enqueue("unwanted")).cancel()
        await jobs.enqueue("collect", after=[echo.call("a"), echo.using(delay=600).call("b")])
        await jobs.enqueue("call_partner")
        await jobs.run()
        for _ in range(2):
            await jobs.enqueue("deliver", {"give_up": True}, unique_key=7)
            await jobs.run()
        twins = await jobs.list(task="deliver", limit=2, newest_first=True)
        export = await jobs.enqueue("export")
        for handle in ("send_invoice", "charge_card", "nightly"):
            await jobs.enqueue(handle)

        async def has_progress():
            return (await jobs.get(export.id)).progress

        # These seven attempts are all that it starts, so the jobs below stay as they are stored.
        async with running(jobs, max_jobs=7):
            await eventually(has_progress)
            await eventually(lambda: jobs.list(task="index_search", state="running"))
            await counted(jobs, running=4)
            await jobs.retry(twins)
            await jobs.disable("paused")
            await jobs.enqueue("paused")
            await jobs.enqueue("call_partner")
            await jobs.enqueue("ship", {"order": shop.ORDER}, priority=5)
            await jobs.enqueue("update_links", {"page": "Home"})
            await jobs.enqueue("update_links", {"page": shop.LARGE})
            await echo.enqueue(shop.TAGGED)
            await echo.using(unique_key="draft-7").enqueue("old text")
            await echo.using(delay=600).enqueue("later")
            os.kill(os.getpid(), signal.SIGKILL)


def fill(database, work):
    with (
        mock.patch("socket.gethostname", return_value="example"),
        mock.patch("secrets.token_hex", return_value="0" * 64),
    ):
        asyncio.run(work(database))


def crash_on(database, work):
    process = multiprocessing.get_context("spawn").Process(target=fill, args=[database, work])
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def sqlite_dump(work):
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "shop.db")
        crash_on(database, work)
        with closing(sqlite3.connect(database)) as connection:
            return list(connection.iterdump())


def postgres_dump(work):
    with Postgres() as cluster:
        crash_on(cluster.url, work)
        command = ["pg_dump", "--column-inserts", "--no-owner", "--no-privileges", cluster.url]
        lines = subprocess.check_output(command, text=True).splitlines()
    # Only psql understands the lines that start with a backslash.
    return [line for line in lines if line and not line.startswith(("--", "\\"))]


if __name__ == "__main__":
    for store, dump in (("sqlite", sqlite_dump), ("postgres", postgres_dump)):
        for app, work in (("", work_until_killed), ("-warehouse", warehouse.work_until_killed)):
            text = "\n".join(dump(work)).replace(f"{FOLDER.parents[1]}/", "")
            with (FOLDER / f"{FORMAT}{app}-{store}.sql").open("x", encoding="utf-8") as file:
                print(text, file=file)
