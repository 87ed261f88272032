"""Shared SQL as SQLite takes it.

`sqlite3` gives up the GIL for every row and must win it back from a busy event loop. So lists
and tables go in as one JSON text, and the rows of an answer come back as one.
"""

import json
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ...core.model import QUEUED
from ..sql import Change, Insert, Operation, Rows, Statement, Transaction, varies

_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode
_PARAMETER = re.compile(r":(\w+)")
_ROW_LOCK = re.compile(r"FOR UPDATE( OF \w+)?( SKIP LOCKED)?")
# SQLite has this function only since 3.43.
_OCTET_LENGTH = re.compile(r"\boctet_length\((\w+)\)")
_ONE, _MANY = "one", "many"

# For a table: each column's name and whether it varies. For a list: one of the two above.
_Shape = tuple[tuple[str, bool], ...] | str


class SqliteTransaction(Transaction):
    """What operations need of SQLite. Its clock is this machine's."""

    def __init__(self, clock_offset: int) -> None:
        self.now = time.time_ns() // 1000 + clock_offset
        self.steady = time.monotonic_ns() // 1000 + clock_offset

    def lock_queue(self) -> Operation[None]:
        # SQLite has one writer at a time.
        yield from ()

    def for_each_line(self, search: str, table: str = "asyncjobs_jobs") -> str:
        return f"""FROM :lines AS line CROSS JOIN {table} AS found
        WHERE found.rowid IN (SELECT rowid FROM {table} WHERE {search})"""

    def first_ready(self, condition: str, task_count: int) -> str:
        # SQLite stops reading a task's jobs as soon as they cannot be among the first `:limit`.
        return f"""SELECT id FROM asyncjobs_jobs AS job INDEXED BY asyncjobs_queued
        WHERE state = {QUEUED} AND task IN :tasks {condition}
        ORDER BY priority DESC, run_at, id LIMIT :limit"""


def render(statement: Statement) -> tuple[str, dict[str, Any]]:
    """The SQL to run, and its named parameters."""
    values = dict(statement.parameters)
    shapes: list[tuple[str, _Shape]] = []
    for name, value in statement.parameters.items():
        kind = type(value)
        if kind is list:
            lone = len(value) == 1
            values[name] = value[0] if lone else _to_json(value)
            shapes.append((name, _ONE if lone else _MANY))
        elif kind is Rows:
            shapes.append((name, _bind_table(name, value, values)))
    return _expand(statement.sql, tuple(shapes)), values


def row_by_row(statement: Statement) -> Iterator[Statement]:
    """A bulky change as one statement per row, so that its texts need no escaping."""
    [(name, table)] = statement.parameters.items()
    for row in zip(*table.columns.values(), strict=True):
        columns = {column: [value] for column, value in zip(table.columns, row, strict=True)}
        yield Change(statement.sql, bulky=False, **{name: Rows(**columns)})


def as_one_text(sql: str, width: int) -> str:
    """A query whose only value is the JSON of all the rows of `sql`."""
    columns = ", ".join(f"c{number}" for number in range(width))
    aggregate = f"SELECT json_group_array(json_array({columns})) FROM answer"
    return f"WITH answer ({columns}) AS ({sql}) {aggregate}"


def answer_to_change(statement: Statement, changed: int, last_id: int | None) -> Any:
    if type(statement) is Insert and last_id is not None:
        # Nobody else writes meanwhile, so one statement's ids are consecutive.
        return range(last_id - changed + 1, last_id + 1)
    return changed


def _bind_table(name: str, table: Rows, values: dict[str, Any]) -> _Shape:
    """A column with one value throughout, as most are, is bound once instead of read from JSON."""
    shape, varying, length = [], [], 0
    for column, cells in table.columns.items():
        length = len(cells)
        is_varying = varies(cells)
        shape.append((column, is_varying))
        if is_varying:
            varying.append(cells)
        else:
            values[f"{name}_{column}"] = cells[0]
    if len(varying) > 1:
        values[name] = _to_json(list(zip(*varying, strict=True)))
    else:
        values[name] = _to_json(varying[0] if varying else [0] * length)
    return tuple(shape)


@lru_cache(maxsize=1024)
def _expand(sql: str, shapes: tuple[tuple[str, _Shape], ...]) -> str:
    by_name = dict(shapes)

    def expansion(match: re.Match[str]) -> str:
        name = match[1]
        shape = by_name.get(name)
        if shape is None:
            return match[0]
        if isinstance(shape, str):
            return f"(:{name})" if shape == _ONE else f"(SELECT value FROM json_each(:{name}))"
        varying = [column for column, is_varying in shape if is_varying]
        cells = {column: f"json_extract(value, '$[{at}]')" for at, column in enumerate(varying)}
        if len(varying) == 1:
            cells = {varying[0]: "value"}
        selected = (f"{cells.get(column, f':{name}_{column}')} AS {column}" for column, _ in shape)
        return f"(SELECT {', '.join(selected)} FROM json_each(:{name}))"

    sql = _OCTET_LENGTH.sub(r"length(CAST(\1 AS BLOB))", sql)
    return _PARAMETER.sub(expansion, _ROW_LOCK.sub("", sql))
