"""What an operation in the app's transaction needs, whichever driver that is on."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import asyncpg

from ..sql import Operation, Query, Statement, T, Transaction, Work
from .clock import Clock
from .dialect import NOW, Fetch, PostgresTransaction
from .encodings import packed, unpacked
from .errors import sqlstate
from .lone_insert import LoneInsert

# How long a cancelled call may take to finish, before its statement is cancelled on the server.
GRACE = 0.5
SAVEPOINT = "SAVEPOINT asyncjobs"
RELEASE = "RELEASE asyncjobs"
ROLL_BACK_TO_SAVEPOINT = "ROLLBACK TO asyncjobs; RELEASE asyncjobs"

# The secret alone would not do: a copy has the same one, in another database or another table.
_FINGERPRINT = "md5(secret) || tableoid || ' ' || current_database()"
_SCHEMA = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = format.tableoid"
_FINGERPRINT_QUERY = f"SELECT {_FINGERPRINT} FROM asyncjobs_format"
# The table, its schema, or one of its columns.
_NO_SUCH_TABLE = ("42P01", "3F000", "42703")
_TABLE = re.compile(r"\basyncjobs_")


class Identity(NamedTuple):
    """What tells the queue's tables from any others, and their schema as SQL writes it."""

    fingerprint: str
    schema: str


def identity(tx: Transaction) -> Operation[Identity]:
    [row] = yield Query(f"SELECT {_FINGERPRINT}, ({_SCHEMA}) FROM asyncjobs_format AS format")
    return Identity(*row)


class Unusable(Exception):
    """The state of the app's connection leaves no way to go on."""


class OtherDatabase(Exception):
    """The connection does not reach the tables that were last known as the queue's."""


class AppTransaction(PostgresTransaction):
    """The app's transaction, which keeps each lock for as long as the app leaves it open.

    Its statements name the queue's schema, since the app may have another `search_path`.
    """

    def __init__(self, fetch: Fetch, queue: Identity, clock: Clock, is_unicode: bool) -> None:
        # It never takes the queue's lock, which all would wait for. Unique indexes guard the keys.
        super().__init__(0, clock.offset(), has_queue_lock=True, is_unicode=is_unicode)
        self._drivers_fetch = fetch
        self._queue = queue
        self._clock = clock

    async def do(self, work: Work[T]) -> T:
        """Run `work`, and refuse any database but the queue's."""
        fingerprint = self._queue.fingerprint
        try:
            if insert := LoneInsert.of(work, self._clock):
                ids = await insert.store(
                    self._fetch, self.is_unicode, only_if=(_FINGERPRINT_QUERY, fingerprint)
                )
                if ids is not None:
                    return insert.finish(ids)
            [[theirs, now]] = await self.answer(
                self._fetch, Query(f"SELECT ({_FINGERPRINT_QUERY}), {NOW}")
            )
        except Exception as error:
            if sqlstate(error) not in _NO_SUCH_TABLE:
                raise
            raise OtherDatabase from error
        if theirs != fingerprint:
            raise OtherDatabase
        self._set_clock(now)
        return await self.run(work, self._fetch)

    async def answer(self, fetch: Fetch, statement: Statement) -> Any:
        if self.is_unicode or type(statement) is not Query:
            return await super().answer(fetch, statement)
        return unpacked(await super().answer(fetch, packed(statement)))

    def took_needless_lock(self) -> None:
        # A running job would stay locked, and its outcome could not be recorded. Like any race for
        # a key, this makes the borrower roll back and try again.
        raise asyncpg.UniqueViolationError("its twin was claimed meanwhile")

    async def _fetch(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], str]:
        return await self._drivers_fetch(_in_schema(sql, self._queue.schema), values)


@lru_cache(maxsize=256)
def _in_schema(sql: str, schema: str) -> str:
    return _TABLE.sub(lambda prefix: f"{schema}.{prefix[0]}", sql)
