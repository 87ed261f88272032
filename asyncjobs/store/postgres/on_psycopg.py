"""One try at an operation on the app's connection of psycopg 3, async or not, or of psycopg2.

It is written once, as a coroutine. On a synchronous connection none of its awaits ever yields.
"""

import asyncio
import os
import re
import socket
import sys
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any

from ...runtime.shielded import ShieldedTask
from ..base import PATIENCE
from ..borrowing import is_a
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
from .encodings import are_utf8
from .errors import sqlstate

# libpq's status of a connection that is outside any transaction.
_IDLE = 0
_NUMBERED = re.compile(r"\$(\d+)")


class _Psycopg:
    """A synchronous connection of psycopg 3, used without the app's own cursor and row classes."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def is_idle(self) -> bool:
        return bool(self._connection.info.transaction_status == _IDLE)

    @property
    def is_unicode(self) -> bool:
        with self._explaining_failures():
            ask = self._connection.info.parameter_status
            return are_utf8(ask("server_encoding") or "", ask("client_encoding") or "")

    async def autocommits(self) -> bool:
        return bool(self._connection.autocommit)

    @property
    def is_closed(self) -> bool:
        return bool(self._connection.closed)

    async def fetch(self, sql: str, values: Sequence[Any] = ()) -> tuple[list[Any], str]:
        with self._explaining_failures():
            return await self._fetch(*_bound(sql, values))

    async def roll_back(self) -> None:
        await self.fetch("ROLLBACK")

    async def _fetch(self, sql: str, values: object) -> tuple[list[Any], str]:
        with self._cursor("Cursor") as cursor:
            # Unprepared statements leave nothing in the app's session, which may be a pooler's.
            cursor.execute(sql, values, prepare=False)
            return [] if cursor.rownumber is None else cursor.fetchall(), cursor.statusmessage

    def _cursor(self, kind: str) -> Any:
        if self._connection.pgconn.pipeline_status:
            raise Unusable("it is in pipeline mode, so enqueue before or after that block")
        psycopg = sys.modules["psycopg"]
        return getattr(psycopg, kind)(self._connection, row_factory=psycopg.rows.tuple_row)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (self._connection.OperationalError, self._connection.InterfaceError) as error:
            # What the server said has a state, by which it is explained further up.
            if sqlstate(error):
                raise
            raise Unusable(str(error).partition("\n")[0]) from error


class _AsyncPsycopg(_Psycopg):
    """An async connection of psycopg 3."""

    async def _fetch(self, sql: str, values: object) -> tuple[list[Any], str]:
        async with self._cursor("AsyncCursor") as cursor:
            await cursor.execute(sql, values, prepare=False)
            return [] if cursor.rownumber is None else await cursor.fetchall(), cursor.statusmessage


class _Psycopg2(_Psycopg):
    """A connection of psycopg2."""

    @property
    def is_unicode(self) -> bool:
        # It keeps to the encoding that it knows of, also after a `SET client_encoding`.
        return super().is_unicode and are_utf8(self._connection.encoding)

    async def autocommits(self) -> bool:
        # Inside `with connection:` it begins a transaction all the same, and does not say so.
        if self._connection.autocommit:
            await self.fetch("SELECT 1")
            return self.is_idle
        return False

    async def roll_back(self) -> None:
        # It keeps its own record of a transaction that it began, and ends no other.
        self._connection.rollback()
        if not self.is_idle:
            await super().roll_back()

    async def _fetch(self, sql: str, values: object) -> tuple[list[Any], str]:
        plain = sys.modules["psycopg2.extensions"].cursor
        with self._connection.cursor(cursor_factory=plain) as cursor:
            cursor.execute(sql, values)
            return [] if cursor.description is None else cursor.fetchall(), cursor.statusmessage


class _Locked:
    """Stands for an async connection whose lock we hold, so that only our cursors can use it."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.lock = asyncio.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)


class _Try:
    """All or nothing: in a savepoint of the app's transaction, or else in one that it begins."""

    def __init__(self, driver: _Psycopg, queue: Identity, clock: Clock) -> None:
        self._driver = driver
        self._tx = AppTransaction(driver.fetch, queue, clock, driver.is_unicode)
        self.nested = not driver.is_idle
        # Whether the statement in flight can be cancelled with no doubt about what is stored.
        self.working = False
        self.abandoned = False

    async def run(self, work: Work[T]) -> T:
        driver, keep = self._driver, None
        if self.nested:
            await driver.fetch(SAVEPOINT)
            keep = RELEASE
        try:
            if self.abandoned:
                raise asyncio.CancelledError
            self.working = True
            # Unless it commits each statement, the driver begins the app's transaction by itself.
            if driver.is_idle and await driver.autocommits():
                await driver.fetch("BEGIN")
                keep, self._tx.autocommits = "COMMIT", True
            result = await self._tx.do(work)
            self.working = False
            if keep:
                await driver.fetch(keep)
            return result
        except BaseException:
            self.working = False
            await self.undo()
            raise

    async def undo(self) -> None:
        if self._driver.is_closed or self._driver.is_idle:
            return
        await (
            self._driver.fetch(ROLL_BACK_TO_SAVEPOINT) if self.nested else self._driver.roll_back()
        )


async def run_blocking(connection: Any, clock: Clock, work: Work[T], queue: Identity) -> T:
    kind = _Psycopg if is_a(connection, "psycopg.Connection") else _Psycopg2
    return await _Try(kind(connection), queue, clock).run(work)


async def run(connection: Any, clock: Clock, work: Work[T], queue: Identity) -> T:
    # The lock keeps other tasks' statements from landing among ours, where we might undo them.
    async with connection.lock:
        attempt = _Try(_AsyncPsycopg(_Locked(connection)), queue, clock)

        async def shielded(call: Coroutine[Any, Any, Any]) -> Any:
            task = ShieldedTask(call)

            def abandon() -> None:
                attempt.abandoned = True
                if attempt.working:
                    task.interrupt()

            def give_up() -> None:
                _hang_up(connection)
                # psycopg may still be asking the server to cancel, on another connection.
                abandon()

            return await task.outcome((GRACE, abandon), (PATIENCE, give_up))

        try:
            result: T = await shielded(attempt.run(work))
        except asyncio.CancelledError:
            # A caller that is cancelled does not know of a transaction that began here.
            if not attempt.nested:
                with suppress(Unusable):
                    await shielded(attempt.undo())
            raise
        return result


def _hang_up(connection: Any) -> None:
    """If the server stays silent, a closed connection is the only state that can be known."""
    # Not `close()`, which would take the socket from under the loop that still watches it.
    if not connection.closed:
        with suppress(OSError), closing(socket.socket(fileno=os.dup(connection.fileno()))) as twin:
            twin.shutdown(socket.SHUT_RDWR)


def _bound(sql: str, values: Sequence[Any]) -> tuple[str, dict[str, str | None] | None]:
    """SQL and parameters as psycopg takes them.

    Each value goes as text of no type. The server then infers the type, as it does for asyncpg,
    and no adapter that the app has registered plays a part.
    """
    if not values:
        return sql, None
    return _with_names(sql), {str(number): _text(each) for number, each in enumerate(values, 1)}


@lru_cache(maxsize=256)
def _with_names(sql: str) -> str:
    return _NUMBERED.sub(r"%(\1)s", sql.replace("%", "%%"))


def _text(value: object) -> str | None:
    if isinstance(value, list | tuple):
        return "{" + ",".join([_element(_text(each)) for each in value]) + "}"
    # A digit serves a boolean column and an integer one alike.
    return None if value is None else str(int(value) if isinstance(value, int) else value)


def _element(text: str | None) -> str:
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
