"""Running operations in transactions of the store's own, and finding out what became of them."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic, monotonic_ns
from typing import Any, cast

import asyncpg

from ...core.errors import StoreError
from ..base import PATIENCE
from ..retrying import CommitUnknown
from ..sql import T, Work
from .dialect import NOW, PostgresTransaction, QueueLockBusy, queue_lock
from .link import LAST_CRASH, Link
from .locks import BRIEF_WAIT, WriteTransaction

# asyncpg drops the rows of a message with several statements, but passes notices on. So this
# saves the round trip that a query after BEGIN would take.
_REPORT = "DO $$BEGIN RAISE INFO 'asyncjobs % %', {}, {}; END$$"
_REPORT_TIME = _REPORT.format(NOW, 0)
_REPORT_TIME_AND_ID = _REPORT.format(NOW, "pg_current_xact_id()")

# Asking for a new id makes this fail on a standby, which may not have heard of the commit yet.
_STATUS = f"SELECT pg_current_xact_id(), pg_xact_status($1::text::xid8), {LAST_CRASH}"
# No timeout of the server's ends a commit that waits for a synchronous standby.
_END_SESSION = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE backend_xid = $1::text::xid8::xid"""
# A commit waits for the standby only if it wrote to the log, as a row lock does.
_WRITE_TO_LOG = "SELECT 1 FROM asyncjobs_format FOR KEY SHARE"
# For so many seconds after a transaction met a lock, the next ones write around locks at once.
_EXPECT_LOCKS_FOR = 1.0


class Clock:
    """The server's time as last read, carried on by this machine's steady clock."""

    def __init__(self, offset: Callable[[], int]) -> None:
        self.offset = offset
        self._ahead = 0

    def set(self, now: int) -> None:
        self._ahead = now - monotonic_ns() // 1000

    def now(self) -> int:
        return monotonic_ns() // 1000 + self._ahead + self.offset()


class _Unanswered(Exception):
    """A COMMIT that may or may not have happened, here or on a synchronous standby."""

    def __init__(self, xid: str, last_crash: object, outcome: tuple[Any, int]) -> None:
        self.xid = xid
        self.last_crash = last_crash
        self.outcome = outcome


class Transactions:
    """Runs operations on one connection, each in a transaction that is retried if that is safe."""

    def __init__(self, link: Link, clock: Clock, name: str) -> None:
        self._link = link
        self._clock = clock
        self._name = name
        self._listening_on: object = None
        self._reported: list[str] = []
        self._warned = False
        self._expect_locks_until = 0.0
        # After two transactions that needed the queue's lock, the next one probably does too.
        self._needed_queue_lock = self._lock_queue_first = self._needed_brief_waits = False

    async def read(self, work: Work[T], patience: float = PATIENCE) -> T:
        return await self._link.with_retries(partial(self._read, work), patience)

    async def write(self, work: Work[T]) -> tuple[T, int]:
        """The result of `work`, and how many jobs and tasks it changed."""
        deadline = monotonic() + PATIENCE
        while True:
            try:
                return await self._link.with_retries(
                    partial(self._write, work), deadline - monotonic()
                )
            except _Unanswered as commit:
                if await self._went_through(commit):
                    await self._wait_for_standby()
                    return cast(tuple[T, int], commit.outcome)
                if monotonic() > deadline:
                    raise StoreError(
                        f"{self._name} did not complete a commit, so nothing was stored"
                    ) from commit.__cause__

    async def _read(self, work: Work[T]) -> T:
        begin = self._link.begin("REPEATABLE READ READ ONLY")
        now, _ = await self._begin(begin + _REPORT_TIME)
        tx = PostgresTransaction(now, self._clock.offset(), has_queue_lock=False)
        result = await tx.run(work, self._link.fetch)
        await self._link.connection.execute("COMMIT")
        return result

    async def _write(self, work: Work[T]) -> tuple[T, int]:
        has_queue_lock, self._lock_queue_first = self._lock_queue_first, False
        expects_locks = monotonic() < self._expect_locks_until
        begin = self._link.begin()
        if has_queue_lock:
            begin += f"SELECT {queue_lock(wait=True)};"
        waits_briefly = (has_queue_lock or self._needed_brief_waits) and not expects_locks
        if waits_briefly:
            begin += f"SET LOCAL lock_timeout = {BRIEF_WAIT};"
        now, xid = await self._begin(begin + _REPORT_TIME_AND_ID)
        tx = WriteTransaction(
            self._link,
            now,
            self._clock.offset(),
            has_queue_lock=has_queue_lock,
            waits_briefly=waits_briefly,
            expects_locks=expects_locks,
        )
        try:
            outcome = await tx.run(work, self._link.fetch), tx.changed
        except QueueLockBusy:
            self._lock_queue_first = True
            raise
        except asyncpg.LockNotAvailableError as error:
            if expects_locks or not (waits_briefly or tx.needs_queue_lock or tx.needs_brief_waits):
                raise
            self._lock_queue_first, self._expect_locks_until = True, monotonic() + _EXPECT_LOCKS_FOR
            raise QueueLockBusy from error
        self._lock_queue_first = self._needed_queue_lock and tx.needs_queue_lock
        self._needed_queue_lock, self._needed_brief_waits = (
            tx.needs_queue_lock,
            tx.needs_brief_waits,
        )
        await self._commit(xid, outcome)
        return outcome

    async def _commit(
        self, xid: str, outcome: tuple[Any, int], timeout: float | None = None
    ) -> None:
        self._warned = False
        try:
            await self._link.connection.execute("COMMIT", timeout=timeout)
        except Exception as error:
            self._link.disconnect()
            raise _Unanswered(xid, self._link.last_crash, outcome) from error
        if self._warned:
            # A commit that is cancelled while it waits for its standby succeeds, with a warning.
            raise _Unanswered(xid, self._link.last_crash, outcome)

    async def _wait_for_standby(self) -> None:
        """Make sure that a synchronous standby has every commit so far, by making one more.

        A commit whose backend was ended counts as committed, whether or not the standby has it.
        """

        async def commit_one_more() -> None:
            begin = f"{self._link.begin()} {_WRITE_TO_LOG}; {_REPORT_TIME_AND_ID}"
            _, xid = await self._begin(begin)
            await self._commit(xid, (None, 0), PATIENCE / 2)

        if not self._link.durable:
            return
        try:
            await self._link.with_retries(commit_one_more, PATIENCE)
        except (_Unanswered, StoreError) as error:
            if isinstance(error, _Unanswered):
                # This ends its backend.
                await self._went_through(error)
            raise CommitUnknown(
                f"a commit was not confirmed as durable, so it may or may not be stored in "
                f"{self._name}: is a synchronous standby missing?"
            ) from error

    async def _begin(self, sql: str) -> tuple[int, str]:
        """Returns the time and the transaction's id."""
        connection = self._link.connection
        if self._listening_on is not connection:
            self._listening_on = connection
            connection.add_log_listener(self._on_notice)
        self._reported = []
        await connection.execute(sql)
        now, xid = self._reported
        self._clock.set(int(now))
        return int(now), xid

    def _on_notice(self, connection: object, notice: Any) -> None:
        if notice.message.startswith("asyncjobs "):
            self._reported = notice.message.split()[1:]
        self._warned |= notice.severity_en == "WARNING"

    async def _went_through(self, commit: _Unanswered) -> bool:
        """Ask the server whether it committed. Raises `CommitUnknown` if it cannot tell."""
        doubt = f"the answer to a commit was lost, so it may or may not be stored in {self._name}"
        deadline = monotonic() + PATIENCE
        while monotonic() < deadline:
            try:
                status = await self._link.with_retries(
                    partial(self._status, commit), deadline - monotonic()
                )
            except StoreError as error:
                raise CommitUnknown(f"{doubt}: {error}") from error
            if status in ("committed", "aborted"):
                return status == "committed"
            if status is None:
                break
            await asyncio.sleep(0.02)
        raise CommitUnknown(doubt) from commit.__cause__

    async def _status(self, commit: _Unanswered) -> str | None:
        """The status of its transaction, if known. One that is still in progress is ended."""
        try:
            _, status, last_crash = await self._link.connection.fetchrow(_STATUS, commit.xid)
        except asyncpg.InvalidParameterValueError:
            # The id lies in the future: a crash took every trace of the transaction.
            return "aborted"
        if last_crash != commit.last_crash and status != "aborted":
            # After a crash, the id may have been given to another transaction.
            return None
        if status == "in progress":
            await self._link.connection.execute(_END_SESSION, commit.xid)
        return cast(str | None, status)
