"""Shared SQL as PostgreSQL takes it: typed, numbered parameters, and lists and tables as arrays."""

import re
import zlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ..base import PATIENCE
from ..schema.tables import column_type
from ..sql import Insert, Operation, Query, Rows, Statement, T, Transaction, Work, run, varies
from .encodings import with_ascii_values
from .first_ready import WIDEST_MERGE, first_ready

NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
# The key of the advisory lock: "asyncjob" in ASCII.
_QUEUE_LOCK = 0x6173796E636A6F62

_PARAMETER = re.compile(r"(\b(?:NOT )?IN )?(?<!:):(\w+)")
_IN_QUERY = re.compile(r"(?<!NOT)(?<!\)) IN \((?=\s*SELECT)")
_CHANGES_QUEUE = re.compile(r"\s*(INSERT INTO|UPDATE|DELETE FROM) asyncjobs_(jobs|tasks)\b")
_CASTS = {int: "::bigint", str: "::text", list: "::bigint[]", type(None): ""}

# A parameter's type, or for a table each column's name and whether it is bound as an array.
_Shape = type | tuple[tuple[str, bool], ...]
# Runs SQL with its parameters. Gives the rows, and the server's status such as "UPDATE 3".
Fetch = Callable[[str, Sequence[Any]], Awaitable[tuple[list[Any], str]]]


class QueueLockBusy(Exception):
    """The transaction must start again, and wait for the queue's lock before it locks any row."""


def queue_lock(*, wait: bool) -> str:
    """Two columns of SQL that take the queue's lock. Without `wait`, the first says if it did."""
    lock = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
    return f"{lock}({_QUEUE_LOCK}), {_limit_silence()}"


def _limit_silence() -> str:
    """The holder of a lock that goes silent must lose it before those who wait for it give up."""
    milliseconds = round(0.8 * PATIENCE * 1000)
    return f"set_config('idle_in_transaction_session_timeout', '{milliseconds}', true)"


class PostgresTransaction(Transaction):
    """Runs operations in a transaction that somebody else begins and ends."""

    widest_search = WIDEST_MERGE
    # In milliseconds: how long to wait for a row's lock while it holds the queue's.
    _row_lock_wait = 0

    def __init__(
        self, now: int, clock_offset: int, *, has_queue_lock: bool, is_unicode: bool = False
    ) -> None:
        self.is_unicode = is_unicode
        self._clock_offset = clock_offset
        self._has_queue_lock = has_queue_lock
        self._set_clock(now)
        self.needs_queue_lock = False
        # How many jobs and tasks it has changed.
        self.changed = 0
        self.statements = 0
        self.first_sql = ""

    def run(self, work: Work[T], fetch: Fetch) -> Awaitable[T]:
        return run(work(self), partial(self.answer, fetch))

    def lock_queue(self) -> Operation[None]:
        self.needs_queue_lock = True
        if not self._has_queue_lock:
            # Waiting could deadlock, since the holder may want a row that is locked here.
            [[self._has_queue_lock, _, _, now]] = yield Query(
                f"SELECT {queue_lock(wait=False)}, set_config('lock_timeout', :wait, true), {NOW}",
                wait=str(self._row_lock_wait),
            )
            if not self._has_queue_lock:
                raise QueueLockBusy
            # Read the time again, or what the last holder wrote could seem to lie in the future.
            self._set_clock(now)

    def try_locks(self, names: Sequence[str]) -> Operation[Collection[str]]:
        # Names that share a number only take turns. "jobs" in ASCII keeps clear of the app's locks.
        numbers = [0x6A6F6273 << 32 | zlib.crc32(name.encode()) for name in names]
        found = yield Query(
            f"SELECT id, {_limit_silence()} FROM :wanted AS wanted "
            "WHERE pg_try_advisory_xact_lock(id)",
            wanted=Rows(id=numbers),
        )
        locked = {number for number, _ in found}
        return {name for name, number in zip(names, numbers, strict=True) if number in locked}

    def may_write(self) -> Operation[bool]:
        [[allowed]] = yield Query("SELECT has_table_privilege('asyncjobs_arguments', 'INSERT')")
        return bool(allowed)

    def for_each_line(self, search: str, table: str = "asyncjobs_jobs") -> str:
        return f"""FROM :lines AS line,
        LATERAL (SELECT * FROM {table} WHERE {search}) AS found WHERE true"""

    def first_ready(self, condition: str, task_count: int) -> str:
        return first_ready(condition, task_count)

    def for_each_task(self, search: str) -> str:
        of_one = search.replace("IN :tasks", "= each.task").replace("(:tasks)[1]", "each.task")
        of_one = of_one.replace(":limit", "each.most")
        return f"SELECT found.id FROM :each AS each, LATERAL ({of_one}) AS found"

    async def answer(self, fetch: Fetch, statement: Statement) -> Any:
        self.statements += 1
        self.first_sql = self.first_sql or statement.sql
        sql, values, changes_queue = render(statement, self.is_unicode)
        rows, status = await fetch(sql, values)
        if type(statement) is Query:
            return rows
        last_word = status.rpartition(" ")[2]
        changed = int(last_word) if last_word.isdigit() else 0
        if changes_queue:
            self.changed += changed
        # Ids are drawn in the order of the rows, whatever order they come back in.
        return sorted([job_id for (job_id,) in rows]) if type(statement) is Insert else changed

    def _set_clock(self, now: int) -> None:
        # The server's is the only clock that all machines share, so it has to serve for both.
        self.now = self.steady = now + self._clock_offset


def render(statement: Statement, is_unicode: bool) -> tuple[str, list[Any], bool]:
    """The SQL to run, its parameters in order, and whether it changes jobs or tasks."""
    values = dict(statement.parameters)
    shapes: list[tuple[str, _Shape]] = []
    for name, value in statement.parameters.items():
        if type(value) is Rows:
            table = value if is_unicode else with_ascii_values(value)
            shapes.append((name, _bind_table(name, table, values)))
        else:
            shapes.append((name, type(value)))
    sql, names, changes_queue = _expand(statement.sql, tuple(shapes), type(statement) is Insert)
    return sql, [values[name] for name in names], changes_queue


def _bind_table(name: str, table: Rows, values: dict[str, Any]) -> _Shape:
    """A column with one value throughout is bound once, but one array must give the length."""
    arrays = {column: varies(cells) for column, cells in table.columns.items()}
    if not any(arrays.values()):
        first = next(iter(arrays))
        arrays[first] = len(table.columns[first]) > 1
    for column, cells in table.columns.items():
        values[f"{name}.{column}"] = cells if arrays[column] else cells[0]
    return tuple(arrays.items())


class _Expanded(NamedTuple):
    """SQL with numbered parameters, and the name that each number stands for."""

    sql: str
    names: list[str]
    changes_queue: bool


@lru_cache(maxsize=1024)
def _expand(sql: str, shapes: tuple[tuple[str, _Shape], ...], returns_ids: bool) -> _Expanded:
    by_name = dict(shapes)
    numbers: dict[str, int] = {}

    def bound(name: str) -> str:
        return f"${numbers.setdefault(name, len(numbers) + 1)}"

    def cell(table: str, column: str, is_array: bool) -> str:
        value = f"{bound(f'{table}.{column}')}::{column_type(column)}"
        return f"unnest({value}[]) AS {column}" if is_array else f"{value} AS {column}"

    def expansion(match: re.Match[str]) -> str:
        name = match[2]
        shape = by_name[name]
        if isinstance(shape, tuple):
            return f"(SELECT {', '.join(cell(name, *column) for column in shape)})"
        value = bound(name) + _CASTS.get(shape, "")
        if match[1] == "NOT IN ":
            # A subquery is hashed once. An array would be searched from its start for each row.
            return f"NOT IN (SELECT unnest({value}))"
        return f"= ANY({value})" if match[1] else value

    expanded = _PARAMETER.sub(expansion, _with_subqueries_run_first(sql))
    if returns_ids:
        expanded += " RETURNING id"
    return _Expanded(expanded, list(numbers), bool(_CHANGES_QUEUE.match(sql)))


def _with_subqueries_run_first(sql: str) -> str:
    """Turn `IN (SELECT ...)` of one column into an array, which is computed once.

    As a join, a subquery with `LIMIT` and `SKIP LOCKED` may be run again for each outer row.
    """
    while match := _IN_QUERY.search(sql):
        end, depth = match.end(), 1
        while depth:
            depth += {"(": 1, ")": -1}.get(sql[end], 0)
            end += 1
        sql = f"{sql[: match.start()]} = ANY(ARRAY({sql[match.end() : end]}){sql[end:]}"
    return sql
