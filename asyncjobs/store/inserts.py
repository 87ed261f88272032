"""The SQL that writes `Rows`, given as the parameter `fresh`, to the columns of the same names."""

from collections.abc import Sequence
from functools import cache

from .schema.tables import TABLES


@cache
def insert(table: str, columns: tuple[str, ...]) -> str:
    names = ", ".join(columns)
    return f"INSERT INTO {table} ({names}) SELECT {names} FROM :fresh AS fresh"


def insert_if_new(table: str, columns: tuple[str, ...]) -> str:
    return f"{_on_conflict(table, columns)} DO NOTHING"


def upsert(
    table: str, columns: tuple[str, ...], updating: Sequence[str] = (), where: str = "true"
) -> str:
    """Write the rows that meet `where`. One that exists takes `updating`, or all but its key.

    Unlike an `UPDATE` with a join, this finds its rows by the primary key whatever the statistics.
    """
    updating = updating or [name for name in columns if name not in TABLES[table].key]
    assignments = ", ".join(f"{name} = excluded.{name}" for name in updating)
    return f"{_on_conflict(table, columns, where)} DO UPDATE SET {assignments}"


def _on_conflict(table: str, columns: tuple[str, ...], where: str = "true") -> str:
    # Without a WHERE, SQLite would take the ON for that of a join.
    return f"{insert(table, columns)} WHERE {where} ON CONFLICT ({', '.join(TABLES[table].key)})"
