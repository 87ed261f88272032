"""A connection that runs whole operations on its thread."""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

import aiosqlite

from ..base import PATIENCE
from ..sql import Operation, Query, Statement
from . import dialect
from .errors import is_busy

T = TypeVar("T")
_Execute = Callable[[str, Any], sqlite3.Cursor]

# In seconds. We retry often instead, since SQLite's own waits grow to 100 ms, in which a busy
# writer takes the lock many times over.
BUSY_TIMEOUT = 0.003
_PREFIX = "asyncjobs_"


def table_prefix(test_queue: str) -> str:
    """How the names of a test's tables begin. They stay among those that Alembic leaves alone."""
    return f"{_PREFIX}test{test_queue}_"


class Statements:
    """Runs operations through the `execute` of a `sqlite3` connection or cursor."""

    def __init__(self, test_queue: str = "") -> None:
        self._test_queue = test_queue
        self._aggregated: dict[str, str] = {}

    def renamed(self, sql: str) -> str:
        """The statement for this queue's tables."""
        return sql.replace(_PREFIX, table_prefix(self._test_queue)) if self._test_queue else sql

    def run(self, execute: _Execute, operation: Operation[T]) -> T:
        if self._test_queue:
            execute = partial(self._execute_renamed, execute)
        answer = None
        while True:
            try:
                statement = operation.send(answer)
            except StopIteration as finished:
                return cast(T, finished.value)
            answer = self._answer(execute, statement)

    def _execute_renamed(self, execute: _Execute, sql: str, values: Any) -> sqlite3.Cursor:
        return execute(self.renamed(sql), values)

    def _answer(self, execute: _Execute, statement: Statement) -> Any:
        if type(statement) is Query:
            sql, values = dialect.render(statement)
            if statement.bulky:
                return execute(sql, values).fetchall()
            if sql not in self._aggregated:
                columns = execute(f"SELECT * FROM ({sql}) LIMIT 0", values).description
                self._aggregated[sql] = dialect.as_one_text(sql, len(columns))
            return json.loads(execute(self._aggregated[sql], values).fetchone()[0])
        if statement.bulky:
            return sum(self._answer(execute, each) for each in dialect.row_by_row(statement))
        cursor = execute(*dialect.render(statement))
        return dialect.answer_to_change(statement, cursor.rowcount, cursor.lastrowid)


class Connection(sqlite3.Connection):
    """A connection of the queue's own, which runs operations and waits for locks."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.statements = Statements()

    def execute(self, sql: Any, parameters: Any = (), /) -> Any:
        # aiosqlite has no public way to run a function on its thread, but it passes this through.
        return sql(self) if callable(sql) else super().execute(sql, parameters)

    def execute_when_free(self, sql: str, patience: float | None = None) -> sqlite3.Cursor:
        """Execute a statement that needs a lock, trying until it has waited too long."""
        deadline = time.monotonic() + (PATIENCE if patience is None else patience)
        return retry_while_busy(partial(super().execute, sql), lambda: time.monotonic() > deadline)

    @contextmanager
    def transaction(self, *, writes: bool, patience: float | None = None) -> Iterator[None]:
        try:
            if writes:
                self.execute_when_free("BEGIN IMMEDIATE", patience)
            else:
                super().execute("BEGIN")
                self.execute_when_free("PRAGMA schema_version", patience).fetchall()
            yield
            super().execute("COMMIT")
        except BaseException:
            self.rollback()
            raise

    def run(self, operation: Operation[T]) -> T:
        return self.statements.run(super().execute, operation)


def retry_while_busy(execute: Callable[[], T], until: Callable[[], bool]) -> T:
    while True:
        try:
            return execute()
        except sqlite3.OperationalError as error:
            if not is_busy(error) or until():
                raise
        # Some statements are refused without any wait.
        time.sleep(0.0002)


def connect_here(uri: str) -> Connection:
    """A connection for one thread at a time."""
    return sqlite3.connect(
        uri,
        uri=True,
        factory=Connection,
        isolation_level=None,
        timeout=BUSY_TIMEOUT,
        cached_statements=512,
        check_same_thread=False,
    )


async def connect(uri: str, test_queue: str = "") -> aiosqlite.Connection:
    """A connection with a thread of its own."""
    # Opened here: after failing to open one, aiosqlite's thread calls a loop that may have closed.
    opened = connect_here(uri)
    opened.statements = Statements(test_queue)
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
