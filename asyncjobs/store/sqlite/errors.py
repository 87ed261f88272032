"""What the driver's errors mean: try again, or tell the caller why."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import StoreError

# By extended result code, or by primary one.
_CAUSES = {
    sqlite3.SQLITE_BUSY_SNAPSHOT: (
        "was changed by another connection after this transaction first read it: run the "
        "transaction again, or start it with BEGIN IMMEDIATE"
    ),
    sqlite3.SQLITE_BUSY: (
        "stayed locked by another connection. If the calling code has a write transaction open on "
        "it, it is waiting for itself: pass that connection with using(connection=...), and in a "
        "script open the queue before the transaction, as `jobs.blocking(jobs.tasks())` does"
    ),
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "could not be read or written: the disk is full or failing",
    sqlite3.SQLITE_NOTADB: "is not a SQLite database",
    sqlite3.SQLITE_CORRUPT: "is damaged: restore it from a backup",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check that this user may write it and its folder",
    sqlite3.SQLITE_READONLY: "is read-only: check that this user may write it and its folder",
    sqlite3.SQLITE_PROTOCOL: "could not be locked: it must be on a local file system",
}


def is_busy(error: sqlite3.Error) -> bool:
    """Whether the same statement may succeed once another connection has released its lock."""
    return _cause(error) == _CAUSES[sqlite3.SQLITE_BUSY]


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Raise a failure of the database as a `StoreError` that names the cause."""
    try:
        yield
    except sqlite3.Error as error:
        why = _cause(error)
        if why is None:
            raise
        raise StoreError(f"{name} {why} ({error})") from error


def _cause(error: sqlite3.Error) -> str | None:
    code = getattr(error, "sqlite_errorcode", 0)
    return _CAUSES.get(code) or _CAUSES.get(code & 0xFF)
