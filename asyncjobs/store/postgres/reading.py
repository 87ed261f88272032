"""Running operations that only read, each on one snapshot."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, cast

from ...core.errors import StoreError
from ..base import PATIENCE
from ..sql import T, Work
from .clock import Clock
from .dialect import PostgresTransaction
from .link import Link
from .messages import REPORT_TIME, Messages


class Reader:
    """A lone query is its own snapshot, and takes one round trip. Several need one more.

    `spawn` starts a task, in which a transaction is ended after its caller has the answer.
    """

    def __init__(
        self, link: Link, clock: Clock, spawn: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        self._link = link
        self._clock = clock
        self._spawn = spawn
        self._messages = Messages(link, clock)
        # The first queries of the operations that needed no other when they last ran.
        self._lone: set[str] = set()

    async def read(self, work: Work[T], patience: float = PATIENCE) -> T:
        return await self._link.with_retries(partial(self._read, work), patience)

    async def _read(self, work: Work[T]) -> T:
        link = self._link
        # New plans come with a transaction, which also keeps the clock fresh.
        if not (link.pooled or link.wants_new_plans or link.connection.is_in_transaction()):
            tx = self._transaction(self._clock.at_server())
            operation = work(tx)
            try:
                if (query := next(operation)).sql in self._lone:
                    operation.send(await tx.answer(link.fetch, query))
            except StopIteration as finished:
                return cast(T, finished.value)
        begin = "COMMIT;" * link.connection.is_in_transaction()
        begin += link.begin("REPEATABLE READ READ ONLY")
        now, _ = await self._messages.send(begin + REPORT_TIME)
        tx = self._transaction(now)
        result = await tx.run(work, link.fetch)
        if len(self._lone) > 1000:
            self._lone.clear()
        (self._lone.add if tx.statements == 1 else self._lone.discard)(tx.first_sql)
        self._spawn(self._end())
        return result

    def _transaction(self, now: int) -> PostgresTransaction:
        return PostgresTransaction(
            now, self._clock.offset(), has_queue_lock=False, is_unicode=self._link.is_unicode
        )

    async def _end(self) -> None:
        with suppress(StoreError):
            await self._link.with_retries(self._link.end_any_transaction, 0)
