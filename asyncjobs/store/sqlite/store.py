"""Opening a SQLite file, and running transactions on it."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from contextvars import Context
from functools import partial
from pathlib import Path

import aiosqlite

from ...core.errors import StoreError
from ...core.model import RunnerRow
from ..base import PATIENCE, Hazard, Store
from ..location import url_of_file
from ..schema import migrations
from ..schema.flavours import SQLITE
from ..sql import T, Work
from .borrowed import Borrower
from .checkpoints import LOG_LIMIT, Checkpoints, can_lose_commits, has_app_tables
from .connection import BUSY_TIMEOUT, Connection, connect, connect_here, on_thread
from .dialect import SqliteTransaction
from .errors import explained
from .files import Files
from .liveness import Locks
from .polling import ChangePoller

# For UPDATE FROM.
_OLDEST_SQLITE = (3, 33)
_CHECK_LOG_EVERY = 0.01


class SqliteStore(Store):
    """A queue in one SQLite file, with a connection that writes and one that reads."""

    # The loop takes a longer read for a starved thread, and pauses for it: see `runtime/gil.py`.
    short_read = 0.003

    _writing: aiosqlite.Connection
    _reading: aiosqlite.Connection
    _checkpoints: Checkpoints
    _poller: ChangePoller
    _borrower: Borrower

    def __init__(self, path: str, durability: str, test_queue: str = "") -> None:
        super().__init__()
        self._path = os.path.realpath(os.path.expanduser(path))
        self.name = f"{self._path} (test {test_queue})" if test_queue else self._path
        self.url = url_of_file(self._path, test_queue)
        self._test_queue = test_queue
        self._uri = f"{Path(self._path).as_uri()}?mode=rw"
        self._read_only_uri = f"{Path(self._path).as_uri()}?mode=ro"
        self._durability = durability
        self._files = Files(self._path)
        self._locks = Locks(self._path)
        # These close the connections that may write, and those that only read.
        self._writers = AsyncExitStack()
        self._readers = AsyncExitStack()
        self._closing = False
        self._next_log_check = 0.0
        self._checkpointing: asyncio.Task[None] | None = None
        self._salvaging: asyncio.Task[None] | None = None

    async def open(self, *, create: bool) -> None:
        self._check_path(create)
        if create:
            self._files.create()
        with explained(self.name):
            self._writing = await connect(self._uri, self._test_queue)
            self._writers.push_async_callback(self._writing.close)
            database = os.stat(self._path)
            self.secret = await on_thread(self._writing, lambda inner: self._prepare(inner, create))
            self._checkpoints = await on_thread(self._writing, lambda _: self._open_checkpoints())
            self._reading = await connect(self._read_only_uri, self._test_queue)
            self._readers.push_async_callback(self._reading.close)
            polling = self._readers.enter_context(closing(connect_here(self._read_only_uri)))
            await on_thread(self._reading, lambda reading: _open_log(reading, polling))
        self._poller = ChangePoller(polling, self.on_change.notify)
        self._readers.callback(self._poller.stop)
        self._files.note_opened(database)
        self._borrower = Borrower(self._files, self.secret, self._test_queue)
        self.on_change.add(self._checkpoint_early)
        self.on_commit.add(self._checkpoint_early)
        self._checkpoint_early()

    async def close(self) -> None:
        with suppress(StoreError):
            self._check_files()
        self._closing = True
        for task in (self._checkpointing, self._salvaging):
            if task is not None:
                await asyncio.wait([task])
        # The last connection to close checkpoints and deletes the log, unless it is read-only. Once
        # our files are gone, what has their names is someone else's.
        if self._files.are_gone:
            await self._writers.aclose()
        await self._readers.aclose()
        await self._writers.aclose()

    def clock(self) -> int:
        return time.time_ns() // 1000 + self.clock_offset

    def is_gone(self) -> bool:
        with suppress(StoreError):
            self._files.check()
        return self._files.are_gone

    async def hazards(self) -> list[Hazard]:
        self._check_files()
        with explained(self.name):
            if not (can_lose_commits() and await on_thread(self._reading, has_app_tables)):
                return []
        problem = (
            f"{self.name} also holds the app's tables, and on SQLite {sqlite3.sqlite_version} a "
            "checkpoint by one of the app's connections can lose another's commits. The queue "
            "keeps the log too short for that, except behind a large transaction or a long read."
        )
        fix = (
            "Upgrade SQLite to 3.51.3, or run PRAGMA wal_autocheckpoint = 0 on each of the app's "
            "connections, or give the queue a file of its own."
        )
        return [Hazard("shared-file", problem, fix)]

    def listen_for_changes(self) -> None:
        self._poller.start()

    async def join(self, runner: int, cut_off: Callable[[bool], None]) -> None:
        # A runner cannot lose its lock while its process lives, so `cut_off` is never called.
        await self.liveness_token(runner)

    async def liveness_token(self, runner: int) -> str:
        self._check_files()
        with self._explaining_lock_errors():
            self._locks.hold(runner)
            return self._locks.token()

    async def leave(self, runner: int) -> None:
        self._locks.release(runner)

    async def dead_runners(
        self, runners: Sequence[RunnerRow], silences: Mapping[int, int]
    ) -> Collection[int]:
        with self._explaining_lock_errors():
            self._locks.remove_stale_files({runner.id for runner in runners})
            return [each.id for each in runners if self._locks.is_dead(each, silences[each.id])]

    async def _write_on(self, connection: object, work: Work[T]) -> T:
        self._check_files()
        with explained(self.name):
            call = self._borrower.run(connection, self.clock_offset, work)
            return await self._gil_yielder.wait(call)

    def _write_on_blocking(self, connection: object, work: Work[T]) -> T:
        self._files.check()
        with explained(self.name):
            return self._borrower.run_blocking(connection, self.clock_offset, work)

    def _after_borrowed_write(self) -> None:
        if can_lose_commits() and not self._closing:
            self._checkpoints.share_with_app()
            self.listen_for_changes()
        # The app may have turned its own checkpoints off, and may be the only one to commit.
        self._checkpoint_soon()

    async def _read(self, work: Work[T]) -> T:
        def transact(connection: Connection) -> T:
            with explained(self.name), connection.transaction(writes=False):
                return connection.run(work(SqliteTransaction(self.clock_offset)))

        self._check_files()
        return await on_thread(self._reading, transact)

    async def _commit(self, work: Work[T]) -> T:
        # The files are checked on the loop. The thread would have to win the GIL back from a busy
        # loop after each system call.
        self._check_files()
        checkpoint_due, now = False, time.monotonic()
        if now > self._next_log_check:
            self._next_log_check = now + _CHECK_LOG_EVERY
            checkpoint_due = self._checkpoints.due()

        def transact(connection: Connection) -> T:
            with explained(self.name):
                if checkpoint_due:
                    self._checkpoints.run_if_due(connection)
                with connection.transaction(writes=True):
                    return connection.run(work(SqliteTransaction(self.clock_offset)))

        try:
            return await on_thread(self._writing, transact)
        finally:
            self._check_files()

    def _check_files(self) -> None:
        try:
            self._files.check()
        except StoreError:
            if self._files.are_gone and self._salvaging is None and not self._closing:
                self._salvaging = asyncio.create_task(self._salvage(), context=Context())
            raise

    async def _salvage(self) -> None:
        """Once files are gone: save the log into its own database, and keep it from any other."""

        def salvage(connection: Connection) -> None:
            with suppress(sqlite3.Error), connection.transaction(writes=True):
                if self._files.may_checkpoint():
                    self._checkpoints.run()
            self._files.remove_orphaned_log()

        with suppress(OSError):
            await on_thread(self._writing, salvage)

    def _checkpoint_early(self) -> None:
        """If the app's connections share the file, checkpoint before any of them would."""
        if self._checkpoints.are_early and not self._closing:
            self.listen_for_changes()
            self._checkpoint_soon()

    def _checkpoint_soon(self) -> None:
        idle = self._checkpointing is None or self._checkpointing.done()
        if idle and not self._closing and self._checkpoints.due():
            self._checkpointing = asyncio.create_task(self._checkpoint(), context=Context())

    async def _checkpoint(self) -> None:
        # In short tries, so that neither commits nor closing wait while the app holds the lock.
        deadline = time.monotonic() + PATIENCE
        while not self._closing and time.monotonic() < deadline:
            with suppress(StoreError):
                self._check_files()
            with suppress(sqlite3.Error):
                if not self._files.are_gone:
                    await on_thread(
                        self._writing, partial(self._checkpoints.run_if_due, patience=0)
                    )
                return
            await asyncio.sleep(BUSY_TIMEOUT)

    def _check_path(self, create: bool) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(f"asyncjobs needs SQLite 3.33 or later, not {sqlite3.sqlite_version}")
        path = Path(self._path)
        if os.path.isdir(path):
            raise StoreError(f"{path} is a folder: name a file in it, such as {path / 'jobs.db'}")
        if not os.path.isdir(path.parent):
            raise StoreError(f"the folder {path.parent} does not exist: create it first")
        if not create and not os.path.exists(path):
            raise migrations.NoQueue(
                f"{path} does not exist. Check the name, or start the app to create it."
            )

    def _prepare(self, connection: Connection, create: bool) -> str:
        """Check the format before changing anything, the journal mode included."""
        tx = SqliteTransaction(self.clock_offset)
        with connection.transaction(writes=False):
            found = connection.run(migrations.stored_format(tx, SQLITE, self.name))
        if not create:
            migrations.require_current(found, self.name)
        [[mode]] = connection.execute_when_free("PRAGMA journal_mode = WAL")
        if mode != "wal":
            raise StoreError(
                f"{self.name} cannot use a write-ahead log: it must be on a local disk"
            )
        self._configure(connection)
        if found != migrations.FORMAT:
            patience = None if found is None else migrations.PATIENCE
            with connection.transaction(writes=True, patience=patience):
                found = connection.run(migrations.migrate(tx, SQLITE, self.name))
        self.format_found = found
        with connection.transaction(writes=False):
            return connection.run(migrations.secret(tx))

    def _open_checkpoints(self) -> Checkpoints:
        connection = self._writers.enter_context(closing(connect_here(self._uri)))
        self._configure(connection)
        return self._writers.enter_context(closing(Checkpoints(self._files.log, connection)))

    def _configure(self, connection: Connection) -> None:
        for setting in (
            f"synchronous = {self._durability}",
            # On macOS a plain sync stops at the drive's cache.
            f"fullfsync = {self._durability == 'full'}",
            "wal_autocheckpoint = 0",
            f"journal_size_limit = {LOG_LIMIT}",
            "temp_store = MEMORY",
        ):
            connection.execute_when_free(f"PRAGMA {setting}").fetchall()

    @contextmanager
    def _explaining_lock_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"the runners' lock files beside {self.name} failed: {error}. Their folder "
                "must be on a local disk, and writable by whoever may write the database."
            ) from error


def _open_log(*connections: Connection) -> None:
    """Make each connection open the log now, which SQLite does by name at the first read.

    Later, that name could lead to another database's log, or make a new one in place of a deleted
    one. An open log is also not deleted by other connections as they close.
    """
    for connection in connections:
        connection.execute_when_free("PRAGMA schema_version").fetchall()
