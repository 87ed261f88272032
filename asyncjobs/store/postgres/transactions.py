"""Running operations that write, in as few round trips as they allow."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, cast

import asyncpg

from ...core.errors import StoreError
from ..base import PATIENCE
from ..retrying import CommitUnknown
from ..sql import T, Work
from .clock import Clock
from .commits import Commits, Unanswered
from .dialect import QueueLockBusy, queue_lock
from .errors import is_refusal
from .link import Link
from .locks import BRIEF_WAIT, WriteTransaction
from .lone_insert import LoneInsert, Receipt
from .messages import REPORT_TIME_AND_ID, Messages

# For so many seconds after a transaction met a lock, the next ones write around locks at once.
_EXPECT_LOCKS_FOR = 1.0
# While transactions follow one another within so many seconds, each commit begins the next.
_BACK_TO_BACK = 0.005
# One that was begun so, and is not used within this time, is given up.
_UNUSED_FOR = 0.05
# A taken key wastes a round trip, and others tend to follow. So many writes then look first.
_TRIES_AFTER_TAKEN_KEY = 3


class _Begun(NamedTuple):
    """A transaction that the last commit began."""

    connection: object
    xid: str
    waits_briefly: bool
    at: float


class _ReceiptUnknown(Exception):
    """A lone insert got no answer."""

    def __init__(self, insert: LoneInsert[Any]) -> None:
        self.insert = insert


class Transactions:
    """Runs operations on one connection, each in a transaction that is retried if that is safe.

    `spawn` starts a task.
    """

    def __init__(
        self,
        link: Link,
        clock: Clock,
        name: str,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._link = link
        self._clock = clock
        self._name = name
        self._spawn = spawn
        self._messages = Messages(link, clock)
        self._commits = Commits(link, self._messages, name)
        self._receipt = Receipt.first()
        self._tries_without_keys = 0
        self._begun: _Begun | None = None
        self._is_watching_begun = False
        self._committed_at = self._expect_locks_until = 0.0
        # After two transactions that needed the queue's lock, the next one probably does too.
        self._needed_queue_lock = self._lock_queue_first = self._needed_brief_waits = False

    async def write_enqueues(self, work: Work[T]) -> tuple[T, int]:
        """Like `write`, but in one round trip if `work` only inserts jobs."""
        try:
            stored = await self._link.with_retries(partial(self._insert, work), PATIENCE)
        except _ReceiptUnknown as unknown:
            ids = await self._look_up_receipt()
            stored = None if ids is None else (unknown.insert.finish(ids), len(ids))
        return stored or await self.write(work)

    async def write(self, work: Work[T]) -> tuple[T, int]:
        """The result of `work`, and how many jobs and tasks it changed."""
        deadline = monotonic() + PATIENCE
        while True:
            try:
                return await self._link.with_retries(
                    partial(self._write, work), deadline - monotonic()
                )
            except Unanswered as commit:
                if await self._commits.went_through(commit):
                    await self._commits.wait_for_standby()
                    return cast(tuple[T, int], commit.outcome)
                if monotonic() > deadline:
                    raise StoreError(
                        f"{self._name} did not complete a commit, so nothing was stored "
                        f"({commit.__cause__})"
                    ) from commit.__cause__

    async def _insert(self, work: Work[T]) -> tuple[T, int] | None:
        link = self._link
        self._tries_without_keys -= 1
        with_keys = self._tries_without_keys < 0 and monotonic() > self._expect_locks_until
        insert = None if link.pooled else LoneInsert.of(work, self._clock, with_keys=with_keys)
        if insert is None:
            return None
        await link.end_any_transaction()
        self._receipt = self._receipt.following()
        self._messages.listen()
        began = monotonic()
        try:
            ids = await insert.store(link.fetch, link.is_unicode, receipt=self._receipt)
        except Exception as error:
            # The wait for a key is brief. One for the whole table has used up the caller's time.
            if (
                isinstance(error, asyncpg.LockNotAvailableError)
                and monotonic() - began < PATIENCE / 2
            ):
                return None
            # The server has said that the statement failed, so it has not committed.
            if isinstance(error, ValueError) or is_refusal(error):
                raise
            link.disconnect()
            raise _ReceiptUnknown(insert) from error
        if self._messages.warned:
            raise _ReceiptUnknown(insert)
        if ids is None:
            self._tries_without_keys = _TRIES_AFTER_TAKEN_KEY
            return None
        return insert.finish(ids), len(ids)

    async def _look_up_receipt(self) -> list[int] | None:
        """This commits too, which shows that a synchronous standby has the commit before it."""
        try:
            ids, _ = await self.write(self._receipt.look_up)
        except Exception as error:
            raise CommitUnknown(f"{self._commits.doubt}: {error}") from error
        return ids

    async def _write(self, work: Work[T]) -> tuple[T, int]:
        link, began = self._link, monotonic()
        has_queue_lock, self._lock_queue_first = self._lock_queue_first, False
        expects_locks = began < self._expect_locks_until
        begun, self._begun = self._begun, None
        is_open = link.connection.is_in_transaction()
        if is_open and begun and begun.connection is link.connection and not has_queue_lock:
            now, xid, waits_briefly = self._clock.at_server(), begun.xid, begun.waits_briefly
        else:
            waits_briefly = (has_queue_lock or self._needed_brief_waits) and not expects_locks
            begin = "ROLLBACK;" * is_open + self._begin(has_queue_lock, waits_briefly)
            now, xid = await self._messages.send(begin)
        tx = WriteTransaction(
            link,
            now,
            self._clock.offset(),
            has_queue_lock=has_queue_lock,
            waits_briefly=waits_briefly,
            expects_locks=expects_locks,
        )
        try:
            result = await tx.run(work, link.fetch)
            unsent = await tx.unsent()
            lock_next = self._needed_queue_lock and tx.needs_queue_lock
            # A pooler's session, or a lock, must not be kept while nothing is to be done.
            begin_next = began - self._committed_at < _BACK_TO_BACK and not (
                link.pooled or lock_next or expects_locks
            )
            following = self._begin(False, tx.needs_brief_waits) if begin_next else ""
            next_xid = await self._commits.send(
                xid, (result, tx.changed), f"{unsent} COMMIT; {following}"
            )
        except QueueLockBusy:
            self._lock_queue_first = True
            raise
        except asyncpg.LockNotAvailableError as error:
            if expects_locks or not (waits_briefly or tx.needs_queue_lock or tx.needs_brief_waits):
                raise
            self._lock_queue_first, self._expect_locks_until = True, monotonic() + _EXPECT_LOCKS_FOR
            raise QueueLockBusy from error
        self._lock_queue_first, self._needed_queue_lock = lock_next, tx.needs_queue_lock
        self._needed_brief_waits, self._committed_at = tx.needs_brief_waits, monotonic()
        if begin_next:
            self._begun = _Begun(link.connection, next_xid, tx.needs_brief_waits, monotonic())
            if not self._is_watching_begun:
                self._is_watching_begun = True
                self._spawn(self._give_up_unused())
        return result, tx.changed

    def _begin(self, has_queue_lock: bool, waits_briefly: bool) -> str:
        lock = f"SELECT {queue_lock(wait=True)};" * has_queue_lock
        limit = f"SET LOCAL lock_timeout = {BRIEF_WAIT};" * waits_briefly
        return self._link.begin() + lock + limit + REPORT_TIME_AND_ID

    async def _give_up_unused(self) -> None:
        while self._begun is not None and monotonic() < self._begun.at + _UNUSED_FOR:
            await asyncio.sleep(_UNUSED_FOR)
        self._is_watching_begun = False
        if self._begun is not None:
            self._begun = None
            with suppress(StoreError):
                await self._link.with_retries(self._link.end_any_transaction, 0)
