"""The load's workflow and failure handler. Both change a table of the app's, exactly once."""

import asyncio
import itertools
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiosqlite
import asyncpg

import asyncjobs

from .insisting import insist
from .ledger import Event, Ledger
from .mix import JOBS_PER_PAGE, numbers_of

KINDS = {"workflow", "step", "part"}
_SIGNALS = 3
_DATABASE_IS_AWAY = (
    OSError,
    sqlite3.OperationalError,
    asyncpg.PostgresConnectionError,
    asyncpg.exceptions.OperatorInterventionError,
    asyncpg.InterfaceError,
    asyncjobs.StoreError,
)


def define(jobs: asyncjobs.JobQueue, ledger: Ledger) -> asyncjobs.Task[[int], None]:
    """Returns the workflow."""
    job = asyncjobs.current_job

    @jobs.task
    async def part(number: int) -> None:
        with ledger.running(number):
            await asyncio.sleep(0.02)

    async def take(step: int) -> None:
        await job().step(str(step), part.__wrapped__, step)
        ledger.write(Event.RECORDED, step)

    async def receive() -> None:
        received: list[tuple[int, int]] = []
        while not received or received[-1][0] < _SIGNALS - 1:
            signal = await job().wait_for("go", timeout=None)
            if signal.value in received:
                ledger.write(Event.SIGNAL_REPEATED)
                return
            received.append(signal.value)
        if len(dict(received)) < _SIGNALS:
            ledger.write(Event.SIGNAL_MISSED)

    @jobs.task
    async def workflow(number: int) -> None:
        page = number // JOBS_PER_PAGE
        first, second, third = numbers_of(page, "step")
        await take(first)
        parts = job().run_all("parts", map(part.call, numbers_of(page, "part")))
        await asyncio.gather(take(second), parts, receive())
        await _add_effect(str(jobs.database), "workflow", number)
        await job().sleep("pause", 0.05)
        await take(third)
        ledger.write(Event.RAN, number)

    @jobs.on_failure
    async def handler(job: asyncjobs.Job[Any]) -> None:
        await _add_effect(str(jobs.database), "handler", job.id)

    return workflow


async def start_and_signal(workflow: asyncjobs.Task[[int], None], page: int) -> None:
    """Each signal says which it is. One in doubt is sent again, and says which try that is."""
    [number], tries = numbers_of(page, "workflow"), itertools.count()
    job = await insist(partial(workflow.using(idempotency_key=page).enqueue, number))

    async def send(which: int) -> None:
        await asyncio.sleep(0.01 * (page % 5))
        await job.signal("go", (which, next(tries)))

    for which in range(_SIGNALS):
        await insist(partial(send, which))


async def create_effects(database: str) -> None:
    async with _transaction(database) as connection:
        await connection.execute("CREATE TABLE effects (kind TEXT, number INTEGER)")


async def read_effects(database: str) -> list[tuple[str, int]]:
    async with _transaction(database) as connection:
        is_sqlite = isinstance(connection, aiosqlite.Connection)
        fetch = connection.execute_fetchall if is_sqlite else connection.fetch
        return list(map(tuple, await fetch("SELECT kind, number FROM effects")))


async def _add_effect(database: str, kind: str, number: int) -> None:
    try:
        async with _transaction(database) as connection:
            if await asyncjobs.current_job().once("effect", connection=connection):
                await connection.execute(f"INSERT INTO effects VALUES ('{kind}', {number})")
    except _DATABASE_IS_AWAY:
        raise asyncjobs.Snooze(0.1) from None


@asynccontextmanager
async def _transaction(database: str) -> AsyncIterator[Any]:
    is_postgres = database.startswith("postgresql:")
    # If a job is stopped while asyncpg asks for TLS, that logs an error, which the audit counts.
    connect = partial(asyncpg.connect, ssl=False) if is_postgres else aiosqlite.connect
    connection = await connect(database)
    try:
        await connection.execute("BEGIN" if is_postgres else "BEGIN IMMEDIATE")
        yield connection
        await connection.execute("COMMIT")
    finally:
        await connection.close()
