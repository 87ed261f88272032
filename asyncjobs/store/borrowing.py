"""What both stores need in order to use the connection that an app passes as `connection=`.

Classes are looked for among the modules that are loaded, so no library is imported unless the app
brought it.
"""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..core.errors import InvalidType
from ..runtime.shielded import ShieldedTask
from .sql import T

# For how many seconds a cancelled call waits for SQLAlchemy's statement.
_PATIENCE = 5.0
IN_A_TEST = "In a test, pass the app's database to isolated()."


class Drivers(NamedTuple):
    """The connection classes that a store can write on, by their dotted names."""

    store: str
    awaited: tuple[str, ...]
    blocking: tuple[str, ...]


SQLITE = Drivers("SQLite", ("aiosqlite.Connection",), ("sqlite3.Connection",))
POSTGRES = Drivers(
    "PostgreSQL",
    ("asyncpg.Connection", "psycopg.AsyncConnection"),
    ("psycopg.Connection", "psycopg2.extensions.connection"),
)
_SCOPED_SESSION = "sqlalchemy.orm.scoped_session"
_SESSION = "sqlalchemy.orm.Session"
_CONNECTION = "sqlalchemy.engine.Connection"

# By the id of a session or connection, which lives as long as any call holds or awaits its lock.
_task_locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
_thread_locks: "WeakValueDictionary[int, threading.Lock]" = WeakValueDictionary()
_finding_thread_lock = threading.Lock()


def is_a(value: object, *classes: str) -> bool:
    """`isinstance`, for classes that are given by their dotted names."""
    for dotted in classes:
        module, _, name = dotted.rpartition(".")
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def is_blocking(connection: object) -> bool:
    """Whether it is a synchronous connection or session."""
    return is_a(
        connection, _SESSION, _SCOPED_SESSION, _CONNECTION, *SQLITE.blocking, *POSTGRES.blocking
    )


@asynccontextmanager
async def driver_connection(connection: Any, drivers: Drivers) -> AsyncIterator[Any]:
    """The async driver's connection behind `connection`, for one call of ours at a time."""
    async with AsyncExitStack() as locks:

        async def lock(layer: object) -> None:
            await locks.enter_async_context(_task_locks.setdefault(id(layer), asyncio.Lock()))

        if sqlalchemy := sys.modules.get("sqlalchemy.ext.asyncio"):
            if isinstance(connection, sqlalchemy.async_scoped_session):
                # In the caller's task, which is usually the scope.
                connection = connection()
            if isinstance(connection, sqlalchemy.AsyncSession):
                await lock(connection)
                connection = await _shielded(connection.connection())
            if isinstance(connection, sqlalchemy.AsyncConnection):
                await lock(connection)
                connection = await _shielded(_begun(connection))
        if not is_a(connection, *drivers.awaited):
            raise _refusal(connection, drivers)
        await lock(connection)
        yield connection


@contextmanager
def blocking_driver_connection(connection: Any, drivers: Drivers) -> Iterator[Any]:
    """The synchronous driver's connection behind `connection`, for one call of ours at a time."""
    if is_a(connection, _SESSION, _SCOPED_SESSION):
        connection = connection.connection()
    if is_a(connection, _CONNECTION):
        # SQLAlchemy commits and rolls back only a transaction that it knows of.
        if not connection.in_transaction():
            connection.begin()
        connection = connection.connection.driver_connection
    if not is_a(connection, *drivers.blocking):
        raise _refusal(connection, drivers)
    with _finding_thread_lock:
        lock = _thread_locks.setdefault(id(connection), threading.Lock())
    with lock:
        yield connection


def _refusal(connection: object, drivers: Drivers) -> InvalidType:
    library = type(connection).__module__.partition(".")[0]
    other = POSTGRES if drivers is SQLITE else SQLITE
    if is_a(connection, *other.awaited, *other.blocking):
        return InvalidType(
            f"connection is to {other.store}, through {library}, but the queue is on "
            f"{drivers.store}: one transaction can only cover both if they are the same database. "
            + IN_A_TEST
        )
    if is_a(connection, *drivers.awaited):
        return InvalidType(
            f"connection is on {library}, whose statements are awaited: pass the async connection "
            "or session itself, and use `await task.enqueue(...)`"
        )
    names = dict.fromkeys(each.partition(".")[0] for each in drivers.awaited + drivers.blocking)
    return InvalidType(
        f"connection must be a connection of {' or '.join(names)}, or a SQLAlchemy session or "
        f"connection on one of those, as the queue is on {drivers.store}; not "
        f"{type(connection).__name__} from {library}"
    )


async def _shielded(call: Coroutine[Any, Any, T]) -> T:
    # SQLAlchemy discards a connection whose statement is cancelled, and its transaction with it.
    task = ShieldedTask(call)
    return await task.outcome((_PATIENCE, task.interrupt))


async def _begun(connection: Any) -> Any:
    # SQLAlchemy begins lazily, and would not roll back what was written before its first statement.
    await connection.exec_driver_sql("SELECT 1")
    return (await connection.get_raw_connection()).driver_connection
