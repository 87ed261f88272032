"""Running an operation inside the app's own transaction, on its asyncpg connection."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import asyncpg

from ...errors import InvalidType, InvalidValue, StoreError
from ..borrowing import driver_connection
from ..sql import Operation, Query, T, Transaction, Work
from .dialect import NOW, PostgresTransaction
from .trouble import explained

# The secret alone would not do: a copy has the same one, in another database or another table.
_IDENTITY = f"""SELECT md5(secret) || tableoid || ' ' || current_database(), {NOW}
FROM asyncjobs_format"""
_TRIES = 10


def identity(tx: Transaction) -> Operation[str]:
    [[found, _]] = yield Query(_IDENTITY)
    return str(found)


class Borrower:
    def __init__(self, name: str, read_identity: Callable[[], Awaitable[str]]) -> None:
        self._name = name
        self._read_identity = read_identity
        self._identity = ""

    async def run(self, connection: object, clock_offset: int, work: Work[T]) -> T:
        driver = await driver_connection(connection)
        if not isinstance(driver, asyncpg.Connection):
            raise InvalidType(
                "connection must be an asyncpg connection, or a SQLAlchemy AsyncSession or "
                "AsyncConnection on asyncpg, as the queue is on PostgreSQL; not "
                f"{type(driver).__name__}"
            )
        try:
            with explained(self._name):
                # If another transaction stored the same key first, the next try can see its job.
                for _ in range(_TRIES - 1):
                    with suppress(asyncpg.UniqueViolationError):
                        return await self._run_whole(driver, clock_offset, work)
                return await self._run_whole(driver, clock_offset, work)
        except asyncpg.InterfaceError as error:
            raise StoreError(
                f"the connection given for {self._name} is unusable: {error}"
            ) from error

    async def _run_whole(self, driver: Any, clock_offset: int, work: Work[T]) -> T:
        if driver.is_in_transaction():
            begin, end = "SAVEPOINT asyncjobs", "RELEASE asyncjobs"
            undo = f"ROLLBACK TO asyncjobs; {end}"
        else:
            begin, end, undo = "BEGIN", "COMMIT", "ROLLBACK"
        # Unnamed statements leave nothing in the app's session, which may be a pooler's.
        prepare = partial(driver.prepare, name="", record_class=asyncpg.Record)
        await driver.execute(begin)
        try:
            now = await self._check_database(prepare)
            # A turn would be held until the app commits. Unique indexes guard the keys instead.
            tx = PostgresTransaction(now, clock_offset, has_turn=True)
            result = await tx.run(work, prepare)
        except BaseException:
            if not driver.is_closed():
                await asyncio.shield(driver.execute(undo))
            raise
        await driver.execute(end)
        return result

    async def _check_database(self, prepare: Callable[[str], Awaitable[Any]]) -> int:
        """Refuse any database but the queue's. Returns its time."""
        with suppress(asyncpg.UndefinedTableError):
            theirs, now = await (await prepare(_IDENTITY)).fetchrow()
            if theirs != self._identity:
                self._identity = await self._read_identity()
            if theirs == self._identity:
                return int(now)
        raise InvalidValue(
            f"connection is to another database or search_path than the queue, which is in "
            f"{self._name}: one transaction can only cover both if they are the same"
        )
