"""Running an operation inside the app's own transaction, on its aiosqlite connection."""

import asyncio
import os
import sqlite3
from functools import partial
from typing import Any

import aiosqlite

from ...errors import InvalidType, InvalidValue
from ..borrowing import driver_connection
from ..sql import Query, Statement, T, Work, run
from . import dialect
from .checkpoints import SAFE_CHECKPOINTS


async def run_on(connection: object, path: str, clock_offset: int, work: Work[T]) -> T:
    driver = await driver_connection(connection)
    if not isinstance(driver, aiosqlite.Connection):
        raise InvalidType(
            "connection must be an aiosqlite connection, or a SQLAlchemy AsyncSession or "
            f"AsyncConnection on aiosqlite, as the queue is on SQLite; not {type(driver).__name__}"
        )
    [(theirs,)] = await _fetch(driver, "SELECT file FROM pragma_database_list WHERE name = 'main'")
    if not theirs or not os.path.samefile(theirs, path):
        raise InvalidValue(
            f"connection is to {theirs or 'a database in memory'}, but the queue is in {path}: "
            "one transaction can only cover both if they are the same file"
        )
    if sqlite3.sqlite_version_info < SAFE_CHECKPOINTS:
        # The queue's own checkpoints cover what this connection writes.
        await _fetch(driver, "PRAGMA wal_autocheckpoint = 0")
    # `sqlite3` would begin one at the first INSERT, which is too late to hold the write lock.
    if not driver.in_transaction and driver.isolation_level is not None:
        await driver.execute("BEGIN IMMEDIATE")
    try:
        await driver.execute("SAVEPOINT asyncjobs")
        # Changes nothing, but takes the write lock before anything is read.
        await driver.execute("UPDATE asyncjobs_format SET version = version WHERE false")
        return await run(work(dialect.SqliteTransaction(clock_offset)), partial(_answer, driver))
    except BaseException:
        await asyncio.shield(_unless_ended(driver, "ROLLBACK TO asyncjobs"))
        raise
    finally:
        await asyncio.shield(_unless_ended(driver, "RELEASE asyncjobs"))


async def _unless_ended(driver: aiosqlite.Connection, sql: str) -> None:
    # A cancelled statement may still be running, and some errors roll back the whole transaction.
    await driver.execute("SELECT 1")
    if driver.in_transaction:
        await driver.execute(sql)


async def _answer(driver: aiosqlite.Connection, statement: Statement) -> Any:
    sql, values = dialect.render(statement)
    if type(statement) is Query:
        return await _fetch(driver, sql, values)
    cursor = await driver.execute(sql, values)
    return dialect.answer_to_change(statement, cursor.rowcount, cursor.lastrowid)


async def _fetch(driver: aiosqlite.Connection, sql: str, values: Any = ()) -> list[Any]:
    async with driver.execute(sql, values) as cursor:
        # The app's own row factory may make anything of a row.
        cursor.row_factory = None
        return list(await cursor.fetchall())
