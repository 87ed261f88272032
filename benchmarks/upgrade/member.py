"""One process of the upgrade, as a script that runs on either release: it uses only the public API.

It enqueues until it reads a line, and runs jobs until its input ends.
"""

import asyncio
import itertools
import json
import os
import sys
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import asyncjobs

jobs = asyncjobs.JobQueue()
_PAUSE = 0.005
# Each of these makes several jobs and commits, and would crowd out the other kinds.
_LONGER_PAUSES = {"begun": 0.1, "workflow": 0.1}
_IS_NEW = os.environ["RELEASE"] == "new"


def note(event: str, **facts: object) -> None:
    """Standard output is the ledger, to which every process appends."""
    record = {"event": event, "release": os.environ["RELEASE"], **facts}
    os.write(sys.stdout.fileno(), f"{json.dumps(record)}\n".encode())


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


@jobs.task
async def work(text: str) -> None:
    job = asyncjobs.current_job()
    if text.startswith("begun") and not job.checkpoint:
        await job.save_checkpoint(True)
        raise asyncjobs.Snooze(0.05)
    # A parent that runs too early is given the wrong checksum.
    early = text.startswith("batch") and {each.state for each in await job.children()} != {"done"}
    note("ran", job=job.id, checksum=None if early else _checksum(text))


limited = jobs.task(name="limited", rate_limit=(50, 0.1))(work.__wrapped__)
_IN_GROUPS: dict[str, Any] = {
    "group_by": lambda text: _checksum(text) % 50,
    "group_concurrency": 2,
    "in_order_by": lambda text: _checksum(text) % 100,
}
grouped = jobs.task(name="grouped", **(_IN_GROUPS if _IS_NEW else {}))(work.__wrapped__)


async def workflow(text: str) -> None:
    """Only this release has it as a task, and either runs its children."""
    job = asyncjobs.current_job()
    calls = [work.call(f"child {number} of {text}") for number in range(2)]
    children, _ = await asyncio.gather(job.run_all("parts", calls), job.sleep("pause", 0.02))
    for child in children:
        note("acknowledged", job=child.id, checksum=_checksum(child.arguments["text"]), seconds=0)
    note("ran", job=job.id, checksum=_checksum(text))


# Defined before the queue opens: storing a task would wait for the transaction of `_serve`.
workflow_task = jobs.task(workflow) if _IS_NEW else None


@jobs.task(manual=True)
async def stored(number: int) -> None: ...


async def _fill(count: int) -> None:
    """Store so many jobs, of which a third each are done, queued and delayed."""
    for state, delay in (("done", 0), ("queued", 0), ("delayed", 86400)):
        for first in range(0, count // 3, 20_000):
            numbers = range(first, min(count // 3, first + 20_000))
            await stored.using(delay=delay).enqueue_many({"number": each} for each in numbers)
        if state == "done":
            await jobs.run(tasks=stored)


async def _plain(text: str, task: Any = work) -> dict[int, str]:
    return {(await task.enqueue(text)).id: text}


async def _keyed(text: str) -> dict[int, str]:
    # All processes share the key of the moment, so that the releases merge each other's jobs.
    key = f"{time.time():.1f}"
    return await _plain(key, work.using(unique_key=key, delay=0.05))


async def _begun(text: str) -> dict[int, str]:
    """A job that keeps its key through a snooze, and its twin."""
    keyed = work.using(unique_key=text)
    return await _batch(text, keyed) | await _plain(f"twin of {text}", keyed.using(delay=0.03))


async def _batch(text: str, task: Any = work) -> dict[int, str]:
    texts = [f"child {number} of {text}" for number in range(3)]
    parent = await task.using(after=map(work.call, texts)).enqueue(text)
    children = [child.id for child in await parent.children()]
    return {parent.id: text, **dict(zip(children, texts, strict=True))}


def _is_postgres(database: str) -> bool:
    return database.startswith("postgresql:")


async def _connect(database: str) -> Any:
    if _is_postgres(database):
        import asyncpg

        return await asyncpg.connect(database)
    import aiosqlite

    return await aiosqlite.connect(database, isolation_level=None, timeout=30)


async def _keep_enqueueing(
    kind: str, enqueue: Callable[[str], Awaitable[dict[int, str]]], stop: asyncio.Event
) -> None:
    for number in itertools.count():
        began = time.monotonic()
        try:
            acknowledged = await enqueue(f"{kind} {number} of {os.getpid()}")
        except asyncjobs.Error as error:
            note("refused", error=str(error))
        else:
            seconds = time.monotonic() - began
            for job, text in acknowledged.items():
                note("acknowledged", job=job, checksum=_checksum(text), seconds=seconds)
        if stop.is_set():
            return
        await asyncio.sleep(_LONGER_PAUSES.get(kind, _PAUSE))


async def _serve(database: str) -> None:
    connection = await _connect(database)

    async def in_transaction(text: str) -> dict[int, str]:
        await connection.execute("BEGIN" if _is_postgres(database) else "BEGIN IMMEDIATE")
        try:
            return await _plain(text, work.using(connection=connection))
        finally:
            await connection.execute("COMMIT")

    kinds = {
        "plain": _plain,
        "delayed": lambda text: _plain(text, work.using(delay=0.1)),
        "keyed": _keyed,
        "large": lambda text: _plain(text * 1000),
        "rate-limited": lambda text: _plain(text, limited),
        "batch": _batch,
        "begun": _begun,
        "grouped": lambda text: _plain(text, grouped),
        "in a transaction": in_transaction,
    }
    if _IS_NEW:
        kinds["workflow"] = partial(_plain, task=workflow_task)
    stop = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        runner = group.create_task(jobs.run(wait=True))
        loops = [group.create_task(_keep_enqueueing(*each, stop)) for each in kinds.items()]
        await asyncio.to_thread(sys.stdin.readline)
        stop.set()
        await asyncio.wait(loops)
        note("stopped")
        await asyncio.to_thread(sys.stdin.read)
        runner.cancel()
    await connection.close()


async def main(database: str, fill: str = "") -> None:
    if Path(asyncjobs.__file__).parents[1] != Path(os.environ["PYTHONPATH"]):
        sys.exit(f"the wrong release was imported: {asyncjobs.__file__}")
    jobs.database = database
    began = time.monotonic()
    async with jobs:
        note("opened", seconds=time.monotonic() - began)
        await (_fill(int(fill)) if fill else _serve(database))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
