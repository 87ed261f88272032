"""Running an operation inside the app's own transaction, on its sqlite3 or aiosqlite connection.

On aiosqlite the whole operation is one call on the connection's thread. So no statement of the app
comes between two of ours, no cancellation leaves it half done, and none of its values is logged.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, Generic

import aiosqlite

from ...core.errors import InvalidValue, StoreError
from ...runtime.shielded import ShieldedTask
from ..borrowing import IN_A_TEST, SQLITE, blocking_driver_connection, driver_connection
from ..schema import migrations
from ..sql import T, Work
from .connection import BUSY_TIMEOUT, Statements, retry_while_busy
from .dialect import SqliteTransaction
from .files import Files

# Changes nothing, but takes the write lock before anything is read.
_LOCK = "UPDATE asyncjobs_format SET version = version WHERE false"


class Borrower:
    """Runs operations on the app's connections, if they are to the queue's file."""

    def __init__(self, files: Files, secret: str, test_queue: str) -> None:
        self._files = files
        self._secret = secret
        self._statements = Statements(test_queue)

    async def run(self, connection: object, clock_offset: int, work: Work[T]) -> T:
        async with driver_connection(connection, SQLITE) as driver:
            try:
                inner = (await driver.cursor()).connection
            except ValueError as error:
                raise StoreError(
                    f"the connection given for {self._files.path} is closed"
                ) from error
            transact = partial(self._transact, inner, clock_offset, work)
            return await _Call(inner, transact).run(driver)

    def run_blocking(self, connection: object, clock_offset: int, work: Work[T]) -> T:
        with blocking_driver_connection(connection, SQLITE) as driver:
            try:
                driver.cursor().close()
            except sqlite3.ProgrammingError as error:
                raise StoreError(
                    f"the connection given for {self._files.path} is unusable: {error}"
                ) from error
            return self._transact(driver, clock_offset, work, lambda: False)

    def _transact(
        self,
        connection: sqlite3.Connection,
        clock_offset: int,
        work: Work[T],
        is_cancelled: Callable[[], bool],
    ) -> T:
        with _plain_cursor(connection) as (cursor, patience):
            self._check_file(cursor)
            # `sqlite3` would begin at the first INSERT, which is too late to hold the write lock.
            begins = _would_begin(connection)
            autocommits = not (begins or connection.in_transaction)
            with _savepoint(cursor, begin=begins):
                deadline = time.monotonic() + patience
                retry_while_busy(
                    lambda: cursor.execute(self._statements.renamed(_LOCK)),
                    until=lambda: is_cancelled() or time.monotonic() > deadline,
                )
                tx = SqliteTransaction(clock_offset)
                tx.autocommits = autocommits
                if self._statements.run(cursor.execute, migrations.secret(tx)) != self._secret:
                    raise StoreError(
                        f"connection is to an earlier {self._files.path}, which has been deleted "
                        "or replaced: connect again"
                    )
                result = self._statements.run(cursor.execute, work(tx))
                self._files.check()
                return result

    def _check_file(self, cursor: sqlite3.Cursor) -> None:
        # As a SELECT, this would start a snapshot, from which a transaction may be unable to write.
        [(_, _, theirs), *_] = cursor.execute("PRAGMA database_list")
        with suppress(OSError):
            if os.path.samefile(theirs.encode(errors="surrogateescape"), self._files.path):
                return
        raise InvalidValue(
            f"connection is to {theirs or 'a database in memory'}, but the queue is in "
            f"{self._files.path}: one transaction can only cover both if they are the same file. "
            + IN_A_TEST
        )


class _Call(Generic[T]):
    """One operation, between the caller's task and the thread of an aiosqlite connection."""

    def __init__(
        self, connection: sqlite3.Connection, transact: Callable[[Callable[[], bool]], T]
    ) -> None:
        self._connection = connection
        self._transact = transact
        self._answer: Future[T] = Future()
        # Whether the caller took the answer, or was cancelled first.
        self._taken: Future[bool] = Future()

    async def run(self, driver: aiosqlite.Connection) -> T:
        answer = asyncio.wrap_future(self._answer)
        task = ShieldedTask(self._submit(driver))
        try:
            await asyncio.wait([answer])
        except BaseException as error:
            self._taken.set_result(False)
            answer.cancel()
            # A call that has not begun never will. One that has is waited for.
            if not self._answer.cancel() and isinstance(error, asyncio.CancelledError):
                await task.outcome()
            raise
        self._taken.set_result(True)
        return answer.result()

    async def _submit(self, driver: aiosqlite.Connection) -> None:
        try:
            await driver.execute_fetchall("SELECT ? WHERE false", [self])
        except Exception as error:
            if not self._answer.done():
                self._answer.set_exception(error)

    def __conform__(self, protocol: object) -> int:
        # aiosqlite has no public way to run a function on its thread, but `sqlite3` calls this
        # there to convert a parameter, before the statement begins.
        if self._answer.set_running_or_notify_cancel():
            try:
                self._answer_caller()
            except BaseException as error:
                if not self._answer.done():
                    self._answer.set_exception(error)
        return 0

    def _answer_caller(self) -> None:
        begins = _would_begin(self._connection)
        self._answer.set_result(self._transact(self._taken.done))
        # A caller that is cancelled does not know of the transaction, and would never end it.
        # The thread waits to hear, so that none of the app's statements can have joined it.
        if begins and not self._taken.result():
            self._connection.execute("ROLLBACK")


def _would_begin(connection: sqlite3.Connection) -> bool:
    """Whether a write of the app's would now begin a transaction."""
    if connection.in_transaction:
        return False
    # Since Python 3.12, `autocommit` overrules `isolation_level` if it is true or false.
    autocommit: Any = getattr(connection, "autocommit", None)
    return not autocommit if type(autocommit) is bool else connection.isolation_level is not None


def _as_text(data: bytes) -> str:
    # The name of a database's file need not be UTF-8.
    return data.decode(errors="surrogateescape")


@contextmanager
def _plain_cursor(connection: sqlite3.Connection) -> Iterator[tuple[sqlite3.Cursor, float]]:
    """A cursor without the app's factories, and for how many seconds the app waits for a lock.

    SQLite's own timeout is made short meanwhile, since its wait cannot be cancelled.
    """
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        [[milliseconds]] = cursor.execute("PRAGMA busy_timeout")
        text_factory, connection.text_factory = connection.text_factory, _as_text
        try:
            cursor.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT * 1000:.0f}")
            yield cursor, milliseconds / 1000
        finally:
            connection.text_factory = text_factory
            cursor.execute(f"PRAGMA busy_timeout = {milliseconds}")


@contextmanager
def _savepoint(cursor: sqlite3.Cursor, *, begin: bool) -> Iterator[None]:
    """All or nothing. Outside a transaction it commits, unless it is to `begin` one."""
    connection = cursor.connection
    nested = connection.in_transaction
    try:
        # This is refused while a write of the app's has rows left to fetch, which BEGIN is not.
        cursor.execute("SAVEPOINT asyncjobs")
    except sqlite3.OperationalError as error:
        raise StoreError(
            f"the connection given is in use: first fetch all that its last write returns ({error})"
        ) from error
    try:
        if begin:
            cursor.execute("RELEASE asyncjobs").execute("BEGIN")
        yield
        if not begin:
            cursor.execute("RELEASE asyncjobs")
    except BaseException as error:
        if connection.in_transaction and nested:
            cursor.execute("ROLLBACK TO asyncjobs").execute("RELEASE asyncjobs")
        elif connection.in_transaction:
            cursor.execute("ROLLBACK")
        elif nested:
            raise StoreError(
                f"SQLite rolled back the whole transaction of the connection given: {error}"
            ) from error
        raise
