"""Writing around the keys and rows that an app's open transaction holds.

Whoever waits for such a lock holds up the rest of its commit, and every process that wants the
queue's lock. PostgreSQL can skip a locked row, but not an uncommitted key: only a write that times
out reveals one. So a transaction that writes keys, or has the queue's lock, waits only briefly. If
that is not enough it starts again, and then writes in savepoints, leaving out what must wait.
"""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import asyncpg

from ..sql import Deferred, Operation, P, Partial, Query, Statement, T, run
from .dialect import Fetch, PostgresTransaction, render
from .link import Link

# In milliseconds: how long the holder of the queue's lock waits for another before it starts again.
BRIEF_WAIT = 20
# In a savepoint, a part with more rows waits longer, or it could keep meeting runners' claims.
_WAIT_PER_ROW = 2
_LONGEST_WAIT = 200
# One commit spends about so many seconds on parts that turn out to be held.
_LONGEST_SEARCH = 0.03


class _InSavepoint(Statement):
    """Answered with the result of `operation`, or with `None` if it met a lock and was undone."""

    __slots__ = ("operation", "wait")

    def __init__(self, operation: Operation[list[Any]], wait: int) -> None:
        self.operation = operation
        self.wait = wait


class WriteTransaction(PostgresTransaction):
    """A transaction on the store's own connection, which ends as soon as its work is done."""

    def __init__(
        self,
        link: Link,
        now: int,
        clock_offset: int,
        *,
        has_queue_lock: bool,
        waits_briefly: bool,
        expects_locks: bool,
    ) -> None:
        super().__init__(
            now, clock_offset, has_queue_lock=has_queue_lock, is_unicode=link.is_unicode
        )
        self.expects_locks = expects_locks
        self._row_lock_wait = link.lock_wait if expects_locks else BRIEF_WAIT
        self._link = link
        self._lock_wait = link.lock_wait
        self._waits_briefly = waits_briefly
        self._deferred: list[Deferred] = []
        self.needs_brief_waits = False

    def wait_briefly(self) -> Operation[None]:
        self.needs_brief_waits = True
        if not (self._waits_briefly or self._has_queue_lock or self.expects_locks):
            self._waits_briefly = True
            yield Query(f"SELECT set_config('lock_timeout', '{BRIEF_WAIT}', true)")

    def around_locks(
        self,
        parts: Sequence[P],
        operation: Callable[[Sequence[P]], Operation[list[T]]],
        size: Callable[[P], int] = lambda part: 1,
    ) -> Operation[Partial[P, T]]:
        if not self.expects_locks or not parts:
            return (yield from super().around_locks(parts, operation))
        # Taken inside a savepoint, the lock would be released by its rollback.
        yield from self.lock_queue()
        outcome: Partial[P, T] = Partial([], [], [])
        searched = 0.0
        stack = [parts]
        while stack and searched < _LONGEST_SEARCH:
            some, began = stack.pop(), monotonic()
            rows = size(some[0]) if len(some) == 1 else 1
            results = yield _InSavepoint(operation(some), min(rows * _WAIT_PER_ROW, _LONGEST_WAIT))
            if results is not None:
                outcome.results.extend(results)
            elif len(some) == 1:
                outcome.held.extend(some)
                searched += monotonic() - began
            else:
                half = len(some) // 2
                stack += some[half:], some[:half]
        outcome.untried.extend(part for some in reversed(stack) for part in some)
        return outcome

    async def unsent(self) -> str:
        """The deferred statements, to go in one message with the commit."""
        texts = []
        for statement in self._deferred:
            sql, values, changes_queue = render(statement, self.is_unicode)
            self.changed += statement.rows * changes_queue
            texts.append(await self._link.as_text(sql, values))
        self._deferred = []
        return "".join(texts)

    async def answer(self, fetch: Fetch, statement: Statement) -> Any:
        if type(statement) is Deferred and not (self.expects_locks or self._link.pooled):
            return self._deferred.append(statement)
        if any(each.matters_to in statement.sql for each in self._deferred):
            await self._link.connection.execute(await self.unsent())
        if type(statement) is not _InSavepoint:
            return await super().answer(fetch, statement)
        execute = self._link.connection.execute
        outer_wait, self._lock_wait = self._lock_wait, statement.wait
        follow_ups = self.follow_ups
        await execute(f"SAVEPOINT part; SET LOCAL lock_timeout = {statement.wait}")
        try:
            results = await run(statement.operation, lambda inner: self.answer(fetch, inner))
        except asyncpg.LockNotAvailableError:
            results, self.follow_ups = None, follow_ups
            await execute("ROLLBACK TO part; RELEASE part")
        else:
            await execute(f"RELEASE part; SET LOCAL lock_timeout = {outer_wait}")
        self._lock_wait = outer_wait
        return results
