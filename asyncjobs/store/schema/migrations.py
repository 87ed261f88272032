"""Creating the tables, and bringing those of an older format up to date.

Processes of the release before may still be running, so a migration only adds: it keeps every
column and index that they use, and gives no new column to a table that they fill by position.
A new table needs no step here: it is created with its indexes, and with the owner and the
privileges of the jobs table.
"""

import secrets
from collections.abc import Collection, Iterator
from itertools import dropwhile

from ...core.errors import StoreError
from ...core.model import DONE, FAILED
from ..sql import Change, Operation, Query, Transaction
from .flavours import Flavour
from .tables import INDEXES, TABLES, WAITING_TWIN

FORMAT = 2
# How many seconds a migration waits for other transactions, which may be migrations too.
PATIENCE = 60.0

_TABLES_OF_FORMAT_1 = {
    f"asyncjobs_{name}"
    for name in ("format", "tasks", "jobs", "arguments", "tallies", "starts", "runners", "nonces")
}
_INDEXES_OF_FORMAT_1 = {
    f"asyncjobs_{name}"
    for name in (
        *("queued", "delayed", "running", "expiring", "unsuccessful", "twins", "children"),
        *("starts_by_task", "nonces_by_expiry"),
    )
}


class NoQueue(StoreError):
    """There is no queue where one was expected, though one could be created."""


def stored_format(tx: Transaction, flavour: Flavour, name: str) -> Operation[int | None]:
    """The format of the database `name`, or `None` if it holds no queue. Refuses a newer one."""
    if not (yield Query(flavour.exists)):
        return None
    [[version]] = yield Query("SELECT version FROM asyncjobs_format")
    if version > FORMAT:
        raise StoreError(
            f"{name} has format {version}, from a newer asyncjobs; this one reads up to format "
            f"{FORMAT} and has left it untouched. Upgrade asyncjobs."
        )
    return int(version)


def require_current(found: int | None, name: str) -> None:
    """For those who may not change the tables: refuse any but the current ones."""
    if found is None:
        raise NoQueue(
            f"{name} holds no asyncjobs queue. Check the name, or start the app once to create it."
        )
    if found < FORMAT:
        raise StoreError(
            f"{name} has format {found}, from an older asyncjobs. Back it up, and then start the "
            "app or run `asyncjobs migrate`."
        )


def migrate(tx: Transaction, flavour: Flavour, name: str) -> Operation[int | None]:
    """Create or migrate the tables, unless another process has just done so.

    Returns the format that they had.
    """
    yield from tx.lock_queue()
    found = yield from stored_format(tx, flavour, name)
    if found == FORMAT:
        return found
    newer = range((found or 0) + 1, FORMAT + 1)
    steps = (
        _create(TABLES)
        if found is None
        else (sql for each in newer for sql in _MIGRATIONS[each](flavour))
    )
    for sql in (*steps, *(sql for each in newer for sql in flavour.extras.get(each, ()))):
        yield Change(flavour.spelled(sql))
    yield Change(
        "INSERT INTO asyncjobs_format VALUES (:version, :secret, :version)"
        if found is None
        else "UPDATE asyncjobs_format SET version = :version",
        version=FORMAT,
        secret=secrets.token_hex(),
    )
    return found


def secret(tx: Transaction) -> Operation[str]:
    """The secret that signs internal requests."""
    [[found]] = yield Query("SELECT secret FROM asyncjobs_format")
    return str(found)


def first_format(tx: Transaction) -> Operation[int]:
    """The format in which the database was created."""
    [[found]] = yield Query("SELECT first_version FROM asyncjobs_format")
    return int(found)


def _create(tables: Collection[str]) -> Iterator[str]:
    yield from map(_create_table, tables)
    yield from (_create_index(name) for name, index in INDEXES.items() if index.table in tables)


def _to_format_2(flavour: Flavour) -> Iterator[str]:
    added = [table for table in TABLES if table not in _TABLES_OF_FORMAT_1]
    yield from _create(added)
    yield from (sql.format(table=table) for table in added for sql in flavour.adopt)
    yield from _add_columns("asyncjobs_format", "first_version")
    yield from _add_columns("asyncjobs_jobs", "crashes")
    yield from _add_columns("asyncjobs_tasks", "largest_rate_count")
    yield """UPDATE asyncjobs_tasks
    SET largest_rate_count = rate_count, longest_rate_window = rate_window WHERE rate_count > 0"""
    # A job with a checkpoint has begun, so nothing may merge into it any more.
    yield f"UPDATE asyncjobs_jobs SET children = 0 WHERE {WAITING_TWIN} AND checkpoint IS NOT NULL"
    # Statistics begin now, or all that ever ended would seem to have ended in one minute.
    yield f"""INSERT INTO asyncjobs_statistics (span, at, task, enqueued, done, failed)
    SELECT 0, 0, task, sum(total), sum(CASE state WHEN {DONE} THEN total ELSE 0 END),
        sum(CASE state WHEN {FAILED} THEN total ELSE 0 END)
    FROM asyncjobs_tallies GROUP BY task"""
    for name, index in INDEXES.items():
        if index.table in _TABLES_OF_FORMAT_1 and name not in _INDEXES_OF_FORMAT_1:
            yield _create_index(name)


# By the format that each leads to.
_MIGRATIONS = {2: _to_format_2}


def _create_table(name: str) -> str:
    table = TABLES[name]
    parts = [f"{column} {declaration}" for column, declaration in table.columns.items()]
    if table.primary_key:
        parts.append(f"PRIMARY KEY ({table.primary_key})")
    return f"CREATE TABLE {name} ({', '.join(parts)})" + "{clustered}" * table.is_clustered


def _add_columns(table: str, first: str) -> Iterator[str]:
    """Add a table's columns from `first` on."""
    columns = list(TABLES[table].columns.items())
    for column, declaration in dropwhile(lambda each: each[0] != first, columns):
        yield f"ALTER TABLE {table} ADD COLUMN {column} {declaration}"


def _create_index(name: str) -> str:
    index = INDEXES[name]
    kind = "UNIQUE INDEX" if index.unique else "INDEX"
    where = f" WHERE {index.where}" if index.where else ""
    return f"CREATE {kind} {name} ON {index.table} ({index.columns}){where}"
