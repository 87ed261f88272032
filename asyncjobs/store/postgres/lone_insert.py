"""An enqueue that needs nothing but its `INSERT`, as one statement.

Its jobs take their times from this process's idea of the server's clock, and the statement stores
nothing if that is wrong. On the store's own connection it commits by itself, so it also writes a
receipt, from which a lost answer can be found out.
"""

import secrets
from functools import lru_cache
from itertools import count, islice
from typing import Any, Generic, NamedTuple, cast

from ...core.json_text import in_ascii
from ..operations.enqueueing import WITH_ITS_IDEMPOTENCY_KEY
from ..operations.twins import ITS_TWIN
from ..sql import Insert, Operation, Query, T, Transaction, Work
from .clock import Clock, steady
from .dialect import NOW, Fetch, PostgresTransaction, render
from .locks import BRIEF_WAIT

_IDS = "(SELECT array_agg(id ORDER BY id) FROM stored)"
# A number that does not rise becomes NULL, which is refused. So once `Receipt.look_up` has run,
# a statement that is still on its way cannot store its jobs after all.
_RECEIPT = f""", receipt AS (
    INSERT INTO asyncjobs_receipts AS old
    SELECT ${{}}::bigint, ${{}}::bigint, {NOW}, array_to_string({_IDS}, ',')
    ON CONFLICT (writer) DO UPDATE SET at = excluded.at, ids = excluded.ids,
        number = CASE WHEN old.number < excluded.number THEN excluded.number END
)"""
_LARGE = f""", large AS (
    INSERT INTO asyncjobs_arguments SELECT ids[position + 1], arguments
    FROM {_IDS} AS fresh (ids),
        unnest(${{}}::bigint[], ${{}}::text[]) AS given (position, arguments)
    WHERE ids IS NOT NULL
)"""
# A key that an app's open transaction holds cannot be seen, so the wait for one is brief.
_KEYS_ARE_FREE = f""" AND set_config('lock_timeout', '{BRIEF_WAIT}', true) <> '' AND NOT EXISTS (
    SELECT FROM unnest(${{}}::bigint[], ${{}}::text[], ${{}}::text[])
        AS wanted (task, unique_key, idempotency_key)
    WHERE coalesce(({ITS_TWIN}), ({WITH_ITS_IDEMPOTENCY_KEY})) IS NOT NULL
)"""
_LOOK_UP = """INSERT INTO asyncjobs_receipts AS old VALUES (:writer, :number, :now, NULL)
ON CONFLICT (writer) DO UPDATE SET number = excluded.number, at = excluded.at,
    ids = CASE WHEN old.number = excluded.number THEN old.ids END
RETURNING ids"""


class Receipt(NamedTuple):
    """Names one statement of one connection."""

    writer: int
    number: int

    @classmethod
    def first(cls) -> "Receipt":
        return cls(secrets.randbits(62), 0)

    def following(self) -> "Receipt":
        return Receipt(self.writer, self.number + 1)

    def look_up(self, tx: Transaction) -> Operation[list[int] | None]:
        """The ids that its statement stored, or `None` if it did not, and now never will."""
        [[ids]] = yield Query(_LOOK_UP, writer=self.writer, number=self.number, now=tx.now)
        return list(map(int, ids.split(","))) if ids else None


class _Trial(PostgresTransaction):
    """Stands for a transaction while an operation shows what its first statement is."""

    may_assume = has_assumed = False

    def assume_keys_are_free(self) -> bool:
        self.has_assumed = self.may_assume
        return self.has_assumed


class LoneInsert(Generic[T]):
    """An operation that has come as far as its only statement."""

    def __init__(self, clock: Clock, tx: _Trial, operation: Operation[T], insert: Insert) -> None:
        self._clock = clock
        self._now = tx.now - clock.offset()
        self._operation = operation
        self._insert = insert
        self.has_keys = tx.has_assumed

    @classmethod
    def of(cls, work: Work[T], clock: Clock, *, with_keys: bool = False) -> "LoneInsert[T] | None":
        """`work` begun, if it is of this kind. `with_keys` needs a transaction of its own."""
        tx = _Trial(clock.at_server(), clock.offset(), has_queue_lock=False)
        tx.may_assume = with_keys
        operation = work(tx)
        first = next(operation, None)
        if type(first) is Insert and first.large is not None:
            return cls(clock, tx, operation, first)
        return None

    async def store(
        self,
        fetch: Fetch,
        is_unicode: bool,
        *,
        receipt: Receipt | None = None,
        only_if: tuple[str, str] | None = None,
    ) -> list[int] | None:
        """The new ids, or `None` if it stored nothing.

        That is when the clock was wrong, a key was taken, or `only_if`'s SQL lacked its value.
        """
        sql, values, _ = render(self._insert, is_unicode)
        has_large = bool(self._insert.large)
        sql = _whole(
            sql, len(values), self.has_keys, only_if and only_if[0], bool(receipt), has_large
        )
        values += self._now, self._now + self._clock.tolerance
        if self.has_keys:
            columns = self._insert.parameters["fresh"].columns
            values += [columns.get(name, ()) for name in ("task", "unique_key", "idempotency_key")]
        values += only_if[1:] if only_if else ()
        values += receipt or ()
        if self._insert.large:
            positions, texts = zip(*self._insert.large, strict=True)
            values += positions, texts if is_unicode else list(map(in_ascii, texts))
        asked_at = steady()
        [[ids, now]], _ = await fetch(sql, values)
        self._clock.set(now, asked_at)
        return cast(list[int] | None, ids)

    def finish(self, ids: list[int]) -> T:
        """The operation's result. Its large arguments are stored already."""
        answer: Any = ids
        try:
            while True:
                self._operation.send(answer)
                answer = 0
        except StopIteration as finished:
            return cast(T, finished.value)


@lru_cache(maxsize=256)
def _whole(
    insert: str, values: int, keys: bool, only_if: str | None, receipt: bool, large: bool
) -> str:
    numbers = count(values + 1)
    # In a subquery, so that it is the same for every row.
    condition = f"{NOW} BETWEEN ${next(numbers)} AND ${next(numbers)}"
    condition += _KEYS_ARE_FREE.format(*islice(numbers, 3)) if keys else ""
    condition += f" AND ({only_if}) = ${next(numbers)}" if only_if else ""
    insert = insert.removesuffix(" RETURNING id")
    sql = f"WITH stored AS ({insert} WHERE (SELECT {condition}) RETURNING id)"
    for part in [_RECEIPT] * receipt + [_LARGE] * large:
        sql += part.format(next(numbers), next(numbers))
    return f"{sql} SELECT {_IDS}, {NOW}"
