"""A connection that runs whole operations on its thread."""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import aiosqlite

from ...errors import StoreError
from ..base import PATIENCE
from ..sql import Operation, Query, Statement
from . import dialect

T = TypeVar("T")

# SQLite's own waits grow to 100 ms, in which a busy writer takes the lock many times over.
_BUSY_TIMEOUT = 0.003
_TROUBLE = {
    sqlite3.SQLITE_BUSY: (
        "stayed locked by another connection. If the calling code has a write transaction open on "
        "it, it is waiting for itself: pass that connection with using(connection=...)"
    ),
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "could not be read or written: the disk is full or failing",
    sqlite3.SQLITE_NOTADB: "is not a SQLite database",
    sqlite3.SQLITE_CORRUPT: "is damaged: restore it from a backup",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check that this user may write it and its folder",
    sqlite3.SQLITE_READONLY: "is read-only: check that this user may write it and its folder",
    sqlite3.SQLITE_PROTOCOL: "could not be locked: it must be on a local file system",
}


class Connection(sqlite3.Connection):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._aggregated: dict[str, str] = {}

    def execute(self, sql: Any, parameters: Any = (), /) -> Any:
        # aiosqlite has no public way to run a function on its thread, but it passes this through.
        return sql(self) if callable(sql) else super().execute(sql, parameters)

    def patiently(self, sql: str) -> sqlite3.Cursor:
        """Execute a statement that needs a lock, trying until it has waited too long."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return super().execute(sql)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            # Some statements are refused without any wait.
            time.sleep(0.0002)

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        try:
            if writes:
                self.patiently("BEGIN IMMEDIATE")
            else:
                super().execute("BEGIN")
                self.patiently("PRAGMA schema_version").fetchall()
            yield
            super().execute("COMMIT")
        except BaseException:
            self.rollback()
            raise

    def run(self, operation: Operation[T]) -> T:
        answer = None
        while True:
            try:
                statement = operation.send(answer)
            except StopIteration as finished:
                return cast(T, finished.value)
            answer = self._answer(statement)

    def _answer(self, statement: Statement) -> Any:
        if type(statement) is Query:
            sql, values = dialect.render(statement)
            if statement.bulky:
                return super().execute(sql, values).fetchall()
            if sql not in self._aggregated:
                columns = super().execute(f"SELECT * FROM ({sql}) LIMIT 0", values).description
                self._aggregated[sql] = dialect.as_one_text(sql, len(columns))
            return json.loads(super().execute(self._aggregated[sql], values).fetchone()[0])
        if statement.bulky:
            return sum(map(self._answer, dialect.row_by_row(statement)))
        cursor = super().execute(*dialect.render(statement))
        return dialect.answer_to_change(statement, cursor.rowcount, cursor.lastrowid)


def connect_here(uri: str) -> Connection:
    """A connection for one thread at a time."""
    return sqlite3.connect(
        uri,
        uri=True,
        factory=Connection,
        isolation_level=None,
        timeout=_BUSY_TIMEOUT,
        cached_statements=512,
        check_same_thread=False,
    )


async def connect(uri: str) -> aiosqlite.Connection:
    """A connection with a thread of its own."""
    # Opened here: after failing to open one, aiosqlite's thread calls a loop that may have closed.
    opened = connect_here(uri)
    made: list[aiosqlite.Connection] = []
    # A thread is a daemon if the thread that makes it is. Any other would hang the interpreter's
    # exit whenever a program ends without closing its queue.
    maker = threading.Thread(
        target=lambda: made.append(aiosqlite.Connection(lambda: opened, iter_chunk_size=1)),
        daemon=True,
    )
    maker.start()
    maker.join()
    return await made[0]


async def on_thread(connection: aiosqlite.Connection, function: Callable[[Connection], T]) -> T:
    """Call `function` on the connection's thread, in one hop."""
    results: list[T] = []
    await connection.execute(cast(str, lambda inner: results.append(function(inner))))
    return results[0]


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Raise trouble with the database as a `StoreError` that names the cause."""
    try:
        yield
    except sqlite3.Error as error:
        trouble = _TROUBLE.get(_code(error))
        if trouble is None:
            raise
        raise StoreError(f"{name} {trouble} ({error})") from error


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
