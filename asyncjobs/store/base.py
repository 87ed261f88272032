"""What a database must provide to be a store: transactions, a clock, changes and liveness."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from ..core.model import IN_ORDER, JobRow, NewJob, RunnerRow, micros
from ..runtime.blocked import on_callers_thread
from ..runtime.current import in_job
from ..runtime.gil import GilYielder
from ..runtime.listeners import Listeners
from .borrowing import is_blocking
from .gathered_reads import GatheredReads, ReadByIds
from .group_commit.gathered import SetOperation
from .group_commit.writer import Commit, Writer
from .retrying import retry_inside_job
from .sql import Operation, T, Transaction, Work

P = ParamSpec("P")
Part = TypeVar("Part")

# How many seconds a write waits for a database that is locked or away.
PATIENCE = 5.0


class Hazard(NamedTuple):
    """Something in a database's set-up that could lose jobs or hold them up."""

    kind: str
    problem: str
    fix: str


class Store(ABC):
    """An open database. It belongs to the event loop that made it.

    A failure of the database itself is raised as `StoreError`, in bounded time. A call from a
    job waits longer: see `retrying.py`.
    """

    # What messages call this database. It never holds a password.
    name: str
    # What opens it from any folder, with its password.
    url: str
    # Signs internal requests.
    secret: str
    # The format that `open` found, or `None` if it created the tables.
    format_found: int | None
    # How many seconds each of a long row of reads should take, so that it holds nobody up.
    short_read = 0.02

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # Called after each commit of this process.
        self.on_commit: Listeners[[]] = Listeners()
        self._gil_yielder = GilYielder()
        self.writer = self._new_writer(self._commit)
        # A store may give enqueues commits of their own, so that they wait for no claim.
        self._enqueue_writers: Sequence[Writer] = ()
        self._gathered_reads: dict[object, GatheredReads] = {}
        # Added to the clock, so that tests can move time.
        self.clock_offset = 0
        # Called shortly after any process may have changed something, once for several changes.
        self.on_change: Listeners[[]] = Listeners()

    def read(
        self,
        operation: Callable[Concatenate[Transaction, P], Operation[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Awaitable[T]:
        """Run an operation on one snapshot, beside the writer and without holding it up."""
        return retry_inside_job(
            lambda: self._gil_yielder.wait(self._read(lambda tx: operation(tx, *args, **kwargs)))
        )

    def gather_read(self, operation: ReadByIds[T], wanted: int) -> Awaitable[T]:
        """Read one id, with one run of `operation` for it and for those of other callers."""
        if (reads := self._gathered_reads.get(operation)) is None:
            reads = GatheredReads(lambda ids: self.read(operation, ids))
            self._gathered_reads[operation] = reads
        return retry_inside_job(partial(reads.read, wanted))

    def write(
        self,
        operation: Callable[Concatenate[Transaction, P], Operation[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Awaitable[T]:
        """Run an operation in the next commit. Cancelling the wait does not withdraw it."""
        return retry_inside_job(
            lambda: self.writer.write(lambda tx: operation(tx, *args, **kwargs))
        )

    def enqueue(self, calls: Sequence[NewJob]) -> Awaitable[list[JobRow]]:
        """Store new jobs in the next commit, all or none."""
        writer = self._writer_for(calls[0]) if self._enqueue_writers else self.writer
        # Pages take this path, so they are spared the call that only jobs need.
        if in_job():
            return retry_inside_job(partial(writer.enqueue, calls))
        return writer.enqueue(calls)

    def gather(self, operation: SetOperation[Part, T], part: Part, size: int) -> Awaitable[T]:
        """Have the next commit run one operation for this part and for those of other callers."""
        return retry_inside_job(partial(self.writer.gather, operation, part, size))

    async def write_on(self, connection: object, work: Work[T]) -> T:
        """Run `work`, whole or not at all, inside the transaction of the app's own connection.

        If this raises or is cancelled, the connection is in a transaction only if it was before.
        A synchronous connection is used on the thread that waits for this call in `jobs.blocking`.
        If none does, it blocks the loop, as the app's own statements on it do.
        """
        if is_blocking(connection):
            result = await on_callers_thread(partial(self._write_on_blocking, connection, work))
        else:
            result = await self._write_on(connection, work)
        self._after_borrowed_write()
        return result

    def write_on_blocking(self, connection: object, work: Work[T], then: Callable[[T], None]) -> T:
        """`write_on` for a synchronous connection, on its own thread. The loop later calls `then`.

        It never waits for the loop, since the connection may hold a lock that others wait for.
        """
        result = self._write_on_blocking(connection, work)

        def follow_up() -> None:
            self._after_borrowed_write()
            then(result)

        # A loop that has closed meanwhile has no runner to tell.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(follow_up)
        return result

    async def flush(self) -> None:
        """Wait until no gathered read and no write is left, except what is postponed."""
        for reads in [*self._gathered_reads.values()]:
            await reads.flush()
        for writer in (*self._enqueue_writers, self.writer):
            await writer.flush()

    def unannounced_since(self) -> int | None:
        """If a claim could see a new job before its caller has it: the earliest time of such a job.

        It cannot where enqueues and claims share their commits.
        """
        if not self._enqueue_writers:
            return None
        now = monotonic()
        began = min([writer.unanswered_since or now for writer in self._enqueue_writers])
        return self.clock() - micros(now - began)

    def is_gone(self) -> bool:
        """Whether the database was deleted or replaced, so that only a new store can use it."""
        return False

    def advance_clock(self, microseconds: int) -> None:
        self.clock_offset += microseconds

    async def hazards(self) -> list[Hazard]:
        """What `doctor` should report about the database itself."""
        return []

    def _writer_for(self, call: NewJob) -> Writer:
        """The first of the two takes what is surely one statement, and the last takes the rest.

        Jobs that run in order all take the first, so that they are stored in order.
        """
        key, extras = call.unique_key, call.extras
        if key is not None and key.startswith(IN_ORDER):
            return self._enqueue_writers[0]
        return self._enqueue_writers[
            bool(key or call.children or (extras and extras.idempotency_key))
        ]

    def _new_writer(self, commit: Commit) -> Writer:
        return Writer(
            lambda work: self._gil_yielder.wait(commit(work)), self.on_commit.notify, PATIENCE
        )

    @abstractmethod
    async def open(self, *, create: bool) -> None:
        """Connect and check the format. With `create`, create or migrate the tables if needed."""

    @abstractmethod
    async def close(self) -> None:
        """Release every connection and thread, also after `open` failed."""

    @abstractmethod
    def clock(self) -> int:
        """The store's time, as well as it is known without asking."""

    @abstractmethod
    def listen_for_changes(self) -> None:
        """Start calling `on_change`. A process that only enqueues never pays for that."""

    @abstractmethod
    async def join(self, runner: int, cut_off: Callable[[bool], None]) -> None:
        """Show that `runner` is alive until `leave`, whatever the event loop does.

        `cut_off(True)` is called before others may take it for dead, and `cut_off(False)` when
        they no longer will.
        """

    @abstractmethod
    async def liveness_token(self, runner: int) -> str:
        """What a joined runner stores in its row, for `dead_runners` to check later."""

    @abstractmethod
    async def leave(self, runner: int) -> None:
        """Stop showing that `runner` is alive."""

    @abstractmethod
    async def dead_runners(
        self, runners: Sequence[RunnerRow], silences: Mapping[int, int]
    ) -> Collection[int]:
        """Which of these runners are certainly dead.

        `silences` say how long ago the event loop of each one reported.
        """

    @abstractmethod
    async def _write_on(self, connection: object, work: Work[T]) -> T:
        """`write_on` for an async connection."""

    @abstractmethod
    def _write_on_blocking(self, connection: object, work: Work[T]) -> T:
        """`write_on` for a synchronous connection. Any thread may call this."""

    @abstractmethod
    def _after_borrowed_write(self) -> None:
        """Called on the loop when the app has a write of ours that it may commit."""

    @abstractmethod
    async def _read(self, work: Work[T]) -> T:
        """Run `work` in one read-only transaction."""

    @abstractmethod
    async def _commit(self, work: Work[T]) -> T:
        """Run `work` in one durable transaction. Only the writer calls this, one at a time."""
