"""One try at an operation on the app's asyncpg connection."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import asyncpg

from ...runtime.shielded import ShieldedTask
from ..base import PATIENCE
from ..sql import T, Work
from .app_transaction import (
    GRACE,
    RELEASE,
    ROLL_BACK_TO_SAVEPOINT,
    SAVEPOINT,
    AppTransaction,
    Identity,
    Unusable,
)
from .clock import Clock
from .encodings import asyncpg_in_utf8

POLL_EVERY = 0.001
_ENDED = "its transaction ended before the call had finished"
_FAIL_TRANSACTION = """DO $$BEGIN RAISE in_failed_sql_transaction
USING MESSAGE = 'a call could not be undone without the statement that ran beside it'; END$$"""

# The ids of connections whose open transaction, if any, is ours and not the app's.
_in_our_transaction: set[int] = set()


class InUse(Unusable):
    """Another task is running a statement on the connection."""


def app_has_begun(connection: object) -> bool:
    """Whether this is a connection of asyncpg on which the app has a transaction open."""
    return (
        isinstance(connection, asyncpg.Connection)
        and connection.is_in_transaction()
        and id(connection) not in _in_our_transaction
    )


async def run(nested: bool, driver: Any, clock: Clock, work: Work[T], queue: Identity) -> T:
    return await _Savepoint(driver, nested).run(queue, clock, work)


class _Savepoint:
    """One try at an operation: in a savepoint, or in a transaction if the app has none open.

    Another task of the app can start a statement between two of ours. That is always noticed:
    ours follows before any answer can arrive, so asyncpg refuses it. From then on, a rollback
    would undo the app's statement too.
    """

    def __init__(self, driver: Any, nested: bool) -> None:
        self._driver = driver
        self._nested = nested
        self._working = False
        self._abandoned = False
        self._has_written = False
        self._holds_apps_statement = False

    async def run(self, queue: Identity, clock: Clock, work: Work[T]) -> T:
        task = ShieldedTask(self._run_whole(queue, clock, work))

        def abandon() -> None:
            self._abandoned = True
            if self._working and not self._holds_apps_statement:
                # The statement may finish before the server hears of this.
                self._has_written = True
                task.interrupt()

        try:
            # If the server stays silent, a closed connection is the only state that can be known.
            return await task.outcome((GRACE, abandon), (PATIENCE, self._driver.terminate))
        finally:
            _in_our_transaction.discard(id(self._driver))

    async def _run_whole(self, queue: Identity, clock: Clock, work: Work[T]) -> T:
        execute = self._driver.execute
        await self._begin()
        try:
            if self._abandoned:
                raise asyncio.CancelledError
            self._working = True
            tx = AppTransaction(self._fetch, queue, clock, asyncpg_in_utf8(self._driver))
            tx.autocommits = not self._nested
            result = await tx.do(work)
            self._working = False
            await self._step(partial(execute, self._keep))
            return result
        except BaseException:
            self._working = False
            if not self._driver.is_closed():
                await self._when_free(self._undo)
            raise

    async def _begin(self) -> None:
        if self._driver.is_in_transaction():
            self._nested = True
        elif self._nested:
            raise Unusable(_ENDED)
        else:
            _in_our_transaction.add(id(self._driver))
        await _if_free(self._driver.execute(SAVEPOINT if self._nested else "BEGIN"))

    @property
    def _keep(self) -> str:
        return RELEASE if self._nested else "COMMIT"

    async def _undo(self) -> None:
        """Remove our writes, and never silently a statement that the app ran among them."""
        execute = self._driver.execute
        if not self._driver.is_in_transaction():
            return
        if not self._holds_apps_statement:
            await execute(ROLL_BACK_TO_SAVEPOINT if self._nested else "ROLLBACK")
        elif not self._has_written:
            await execute(self._keep)
        elif self._nested:
            # The app must neither commit half of our work, nor go on without its own statement.
            await execute(_FAIL_TRANSACTION)
        else:
            await execute("ROLLBACK")
            raise Unusable("the call failed, and so did a statement that ran in the middle of it")

    def _fetch(self, sql: str, values: Sequence[Any]) -> Awaitable[tuple[list[Any], str]]:
        return self._step(partial(self._fetch_once, sql, values))

    async def _fetch_once(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], str]:
        # Unnamed statements leave nothing in the app's session, which may be a pooler's.
        prepared = await self._driver.prepare(sql, name="", record_class=asyncpg.Record)
        rows, status = await prepared.fetch(*values), prepared.get_statusmsg()
        self._has_written |= not sql.startswith("SELECT")
        return rows, status

    async def _step(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call. If the app's statement got there first, start the operation over.

        After a write that is no longer possible, so the call waits for that statement instead.
        """
        while True:
            try:
                return await _if_free(call())
            except InUse:
                self._holds_apps_statement = True
                if not self._has_written:
                    raise
            # This raises if the app's statement failed, after which COMMIT would quietly roll back.
            await self._when_free(partial(self._driver.execute, "SELECT 1"))
            if not self._driver.is_in_transaction():
                raise Unusable(_ENDED)

    async def _when_free(self, call: Callable[[], Awaitable[object]]) -> None:
        while True:
            with suppress(InUse):
                await _if_free(call())
                return
            self._holds_apps_statement = True
            await asyncio.sleep(POLL_EVERY)


async def _if_free(call: Awaitable[T]) -> T:
    try:
        return await call
    except asyncpg.InterfaceError as error:
        # asyncpg has no error class for this, and no way to ask whether a connection is busy.
        if "another operation is in progress" in str(error):
            raise InUse("other tasks keep running statements on it") from error
        raise
