"""Reading and writing any table a page at a time, for moving a whole queue to another store."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import inserts
from ...schema.tables import INDEXES, TABLES
from ...sql import Change, Operation, Query, Rows, Transaction

# Begins what stands in place of the secret, until a copy is whole.
UNFINISHED_COPY = "unfinished copy "
_FORMAT = "asyncjobs_format"
# A row that is larger by itself is a page of its own.
_MOST_BYTES = 4 * 2**20
# Rows that are this large on average are written in the way that suits large texts.
_BULKY = 4000

Row = Sequence[Any]


class Table(NamedTuple):
    """A table's columns, and those of them that order its rows and tell them apart."""

    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]

    def key_of(self, row: Row) -> dict[str, Any]:
        return {column: row[self.columns.index(column)] for column in self.key}

    def compared(self, operator: str) -> str:
        """SQL that compares a row's key with the parameters from `key_of`."""
        return f"({', '.join(self.key)}) {operator} (:{', :'.join(self.key)})"

    def of_type(self, kind: str) -> list[str]:
        declared = TABLES[self.name].columns
        return [column for column in self.columns if declared[column].startswith(kind)]


def _key(name: str) -> tuple[str, ...]:
    """Its primary key, or else the columns of its index."""
    indexes = (index.columns for index in INDEXES.values() if index.table == name)
    return TABLES[name].key or tuple(next(indexes).split(", "))


# All but the one row that `Identity` stands for.
COPIED = [
    Table(name, tuple(TABLES[name].columns), _key(name)) for name in TABLES if name != _FORMAT
]


class Identity(NamedTuple):
    """What makes a queue the same one, beyond the rows of `COPIED`."""

    secret: str
    first_version: int
    next_id: int


class Dialect(NamedTuple):
    """The SQL of a copy that differs between the stores."""

    # These read and set the id that the next job will get.
    next_id: str
    set_next_id: tuple[str, ...]


SQLITE = Dialect(
    "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'asyncjobs_jobs'",
    (
        "DELETE FROM sqlite_sequence WHERE name = 'asyncjobs_jobs'",
        "INSERT INTO sqlite_sequence VALUES ('asyncjobs_jobs', :id - 1)",
    ),
)
POSTGRES = Dialect(
    "SELECT last_value + is_called::int FROM asyncjobs_jobs_id_seq",
    ("SELECT setval('asyncjobs_jobs_id_seq', :id, false)",),
)


def identity(tx: Transaction, dialect: Dialect) -> Operation[Identity]:
    [found] = yield Query(f"SELECT secret, first_version, ({dialect.next_id}) FROM {_FORMAT}")
    return Identity(*found)


def set_identity(tx: Transaction, dialect: Dialect, given: Identity) -> Operation[None]:
    yield Change(
        f"UPDATE {_FORMAT} SET secret = :secret, first_version = :first",
        secret=given.secret,
        first=given.first_version,
    )
    for sql in dialect.set_next_id:
        yield Change(sql, id=given.next_id)


def lock_secret(tx: Transaction) -> Operation[str]:
    [[secret]] = yield Query(f"SELECT secret FROM {_FORMAT} FOR UPDATE")
    return str(secret)


class Page(NamedTuple):
    """Rows in the order of their keys, and the bytes of all their texts."""

    rows: list[Row]
    size: int


def page(tx: Transaction, table: Table, after: Row | None, most: int) -> Operation[Page]:
    """Up to `most` rows that follow the row `after`, or fewer if they are large."""
    start, where = ({}, "true") if after is None else (table.key_of(after), table.compared(">"))
    rest = f"FROM {table.name} WHERE {where} ORDER BY {', '.join(table.key)} LIMIT :most"
    texts = (f"coalesce(octet_length({each}), 0)" for each in table.of_type("TEXT"))
    lengths = " + ".join(["0", *texts])
    while True:
        [[size]] = yield Query(
            f"SELECT coalesce(sum(size), 0) FROM (SELECT {lengths} AS size {rest}) AS measured",
            most=most,
            **start,
        )
        if size <= _MOST_BYTES or most == 1:
            break
        most = max(1, most * _MOST_BYTES // size)
    sql = f"SELECT {', '.join(table.columns)} {rest}"
    return Page((yield Query(sql, bulky=True, most=most, **start)), size)


def insert(tx: Transaction, table: Table, found: Page) -> Operation[None]:
    yield Change(
        inserts.insert(table.name, table.columns),
        bulky=found.size > _BULKY * len(found.rows),
        fresh=Rows.of(found.rows, table.columns),
    )


def delete(tx: Transaction, table: Table, found: Page) -> Operation[None]:
    """Delete the rows up to the end of a page."""
    last = found.rows[-1]
    yield Change(f"DELETE FROM {table.name} WHERE {table.compared('<=')}", **table.key_of(last))


def count(tx: Transaction, table: str) -> Operation[int]:
    [[found]] = yield Query(f"SELECT count(*) FROM {table}")
    return int(found)
