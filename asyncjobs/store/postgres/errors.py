"""What the driver's errors mean: try again, reconnect, or tell the caller why."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import asyncpg

from ...core.errors import InvalidValue, StoreError

_UNREACHABLE = "cannot be reached"
# By SQLSTATE, or by its class.
_CAUSES = {
    "08": _UNREACHABLE,
    "0A000": _UNREACHABLE,  # A prepared statement has outlived a change to its table.
    "23505": "kept meeting another transaction's job with the same key: run the transaction again",
    "25006": "is read-only: connect to the primary server",
    "25P02": "refused, since the transaction had already failed: roll it back",
    "25P03": _UNREACHABLE,
    "28": "refused the user or the password",
    "3D000": "does not exist: check the name, or create it with createdb",
    "3F000": "has no schema for the tables: create the one that search_path names",
    "40": "found a conflict with another transaction: run the transaction again",
    "42501": "denied this user a privilege: it needs to create and change the asyncjobs_ tables",
    "42P01": "has lost its asyncjobs_ tables: restart the app to create them",
    "53": "is out of resources",
    "53100": "cannot grow: the disk is full",
    "53300": "has no connection to spare: raise max_connections, or use a pooler",
    "55P03": (
        "stayed locked by another transaction. If the calling code has one open that enqueued the "
        "same key, it is waiting for itself: pass that connection with using(connection=...)"
    ),
    "57": _UNREACHABLE,
    "57014": "took too long over a statement: it is locked or overloaded",
    "58": "could not read or write its disk",
    "XX": "is damaged or failing",
}


def is_conflict(error: BaseException) -> bool:
    """Whether the same work may well succeed at once, now that the other transaction has won."""
    return isinstance(error, asyncpg.TransactionRollbackError | asyncpg.UniqueViolationError)


def is_refusal(error: BaseException) -> bool:
    """Whether the server has said that a statement failed, and its session goes on."""
    return getattr(error, "severity_en", "") == "ERROR"


def needs_new_connection(error: BaseException) -> bool:
    # After a failover, the same address may lead to the new primary.
    elsewhere = (
        asyncpg.ReadOnlySQLTransactionError
        | asyncpg.TooManyConnectionsError
        | asyncpg.TargetServerAttributeNotMatched
    )
    return cause(error) == _UNREACHABLE or isinstance(error, elsewhere)


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Raise a failure of the database as a `StoreError` that names the cause."""
    try:
        yield
    except asyncpg.UntranslatableCharacterError as error:
        # Values are escaped, so it is a task's name. A `StoreError` would be waited out.
        raise InvalidValue(
            f"{name} cannot hold a task's name ({error}): use a database with ENCODING 'UTF8'"
        ) from error
    except Exception as error:
        why = cause(error)
        if why is None:
            raise
        detail = "no answer in time" if isinstance(error, TimeoutError) else str(error)
        first_line = detail.partition("\n")[0]
        raise StoreError(f"{name} {why} ({first_line})") from error


def cause(error: BaseException) -> str | None:
    """What to say of the database, or `None` if the fault is in what was asked of it."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            "could not be verified, as sslmode or channel_binding=require demands: connect by the "
            "name on its certificate, and give its authority's certificate as sslrootcert="
        )
    if isinstance(error, OSError):
        return _UNREACHABLE
    if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
        return "has no primary server among the hosts that answer"
    state = sqlstate(error)
    return _CAUSES.get(state) or _CAUSES.get(state[:2])


def sqlstate(error: BaseException) -> str:
    """The server's code for an error of asyncpg, psycopg 3 or psycopg2, or else nothing."""
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""
