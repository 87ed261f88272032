"""Moving a stopped queue to another store, whole.

The target is written in many commits. Until it has been verified, a mark stands in place of its
secret: no app opens it then, and another copy may empty it and start again.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

from ..core.errors import InvalidValue, StoreError
from ..core.json_text import VALUE_COLUMNS, in_ascii
from ..store import Database, new_store
from ..store.base import Store
from ..store.location import parse
from ..store.operations.maintenance import copying
from ..store.operations.maintenance.copying import (
    COPIED,
    UNFINISHED_COPY,
    Identity,
    Page,
    Row,
    Table,
)
from ..store.operations.recovery import stuck
from ..store.schema.migrations import NoQueue
from ..store.sql import Operation, Transaction, Work
from .wording import amount

# Told what is going on, and how many of all the rows that has covered.
Progress = Callable[[str, int, int], None]
# In rows. Pages start small, since measuring one may read it, and its rows may be large.
_FIRST_PAGE, _LONGEST_PAGE = 100, 5000


class Copied(NamedTuple):
    """The names of the two stores, and the number of jobs in each."""

    source: str
    target: str
    jobs: int


class _Summary(NamedTuple):
    """A table's rows, whatever their order: the stores sort texts differently."""

    rows: int = 0
    checksum: int = 0

    def adding(self, table: Table, rows: list[Row]) -> "_Summary":
        records = list(map(tuple, rows))
        for at in map(table.columns.index, table.of_type("DOUBLE")):
            # SQLite may miss the last bit of a fraction that it is given as text.
            records = [
                row if row[at] is None else (*row[:at], f"{row[at]:.12g}", *row[at + 1 :])
                for row in records
            ]
        for at in (at for at, column in enumerate(table.columns) if column in VALUE_COLUMNS):
            # A database that is not in UTF-8 keeps the same values in ASCII.
            records = [
                row if (row[at] or "").isascii() else (*row[:at], in_ascii(row[at]), *row[at + 1 :])
                for row in records
            ]
        return _Summary(self.rows + len(records), self.checksum + sum(map(hash, records)))


async def copy(source: Database, target: Database, progress: Progress) -> Copied:
    """Raises `InvalidValue` if the source or the target does not suit, or `StoreError`."""
    async with AsyncExitStack() as stack:

        async def opened(database: Database, *, create: bool = False) -> Store:
            store = new_store(database, "full")
            stack.push_async_callback(store.close)
            await store.open(create=create)
            return store

        old = await opened(source)
        if old.secret.startswith(UNFINISHED_COPY):
            raise InvalidValue(f"{old.name} is itself an unfinished copy: copy from the original")
        await _require_stopped(old)
        try:
            new = await opened(target)
        except NoQueue:
            new = await opened(target, create=True)
        await _require_unused(new, old)
        return await _Copy(_End(old, _dialect(source)), _End(new, _dialect(target)), progress).run()


class _End(NamedTuple):
    """The source or the target."""

    store: Store
    dialect: copying.Dialect

    async def identity(self) -> Identity:
        return await self.store.read(copying.identity, self.dialect)

    async def each_page(self, table: Table, use: Callable[[Page], Awaitable[None]]) -> _Summary:
        """Go through a table. Each page is read while `use` works on the one before."""

        def read(after: Row | None, most: int) -> asyncio.Future[Page]:
            answer = self.store.read(copying.page, table, after, most)
            return asyncio.ensure_future(answer)

        ahead, summary = read(None, _FIRST_PAGE), _Summary()
        try:
            while (page := await ahead).rows:
                ahead = read(page.rows[-1], min(2 * len(page.rows), _LONGEST_PAGE))
                await use(page)
                summary = summary.adding(table, page.rows)
        finally:
            await asyncio.gather(ahead, return_exceptions=True)
        return summary


class _Copy:
    """One run, from a source and to a target that have been checked."""

    def __init__(self, source: _End, target: _End, progress: Progress) -> None:
        self._source, self._target, self._progress = source, target, progress
        # The target's secret, as this run expects to find it.
        self._mark = target.store.secret
        self._total = 0

    async def run(self) -> Copied:
        source, target = self._source, self._target
        identity = await source.identity()
        counts = [await source.store.read(copying.count, table.name) for table in COPIED]
        self._total = sum(counts)
        await self._set_identity(identity._replace(secret=UNFINISHED_COPY + secrets.token_hex()))
        await self._go_through(target, "Emptying the target", copying.delete)
        copied = await self._go_through(source, "Copying", copying.insert)
        if await self._go_through(target, "Verifying the target") != copied:
            raise self._unfinished("the target differs from what was copied")
        if (
            await self._go_through(source, "Verifying the source") != copied
            or [table.rows for table in copied] != counts
            or await source.identity() != identity
        ):
            raise self._unfinished(f"{source.store.name} changed while it was being copied")
        await self._set_identity(identity)
        jobs = await source.store.read(copying.count, "asyncjobs_jobs")
        return Copied(source.store.name, target.store.name, jobs)

    async def _go_through(
        self,
        end: _End,
        doing: str,
        write: Callable[[Transaction, Table, Page], Operation[None]] | None = None,
    ) -> list[_Summary]:
        """Read every table of `end`. `write` changes the target for each page."""
        done = 0

        async def use(table: Table, page: Page) -> None:
            nonlocal done
            if write is not None:
                await self._write(lambda tx: write(tx, table, page))
            done += len(page.rows)
            self._progress(doing, done, max(done, self._total))

        return [await end.each_page(table, partial(use, table)) for table in COPIED]

    async def _set_identity(self, identity: Identity) -> None:
        await self._write(lambda tx: copying.set_identity(tx, self._target.dialect, identity))
        self._mark = identity.secret

    async def _write(self, work: Work[None]) -> None:
        def if_still_ours(tx: Transaction) -> Operation[bool]:
            if is_ours := (yield from copying.lock_secret(tx)) == self._mark:
                yield from work(tx)
            return is_ours

        if not await self._target.store.write(if_still_ours):
            name = self._target.store.name
            raise StoreError(f"another copy has taken {name} over, so this one stops")

    def _unfinished(self, cause: str) -> StoreError:
        return StoreError(
            f"{cause}, so {self._target.store.name} cannot be used yet. Stop every process that "
            "has either open, also those that only enqueue, and run the copy again."
        )


async def _require_stopped(store: Store) -> None:
    census = await stuck.census(store)
    if alive := [census.runners[runner] for runner in census.silences]:
        raise InvalidValue(
            f"{store.name} is in use by {amount(len(alive), 'runner')}, such as pid {alive[0].pid} "
            f"on {alive[0].host}, so nothing was copied: stop the app and its runners first"
        )


async def _require_unused(target: Store, source: Store) -> None:
    if target.secret == source.secret:
        raise InvalidValue(
            f"{target.name} is the same queue as {source.name}, or a finished copy of it, so "
            "nothing was copied: for a new copy, name an empty database"
        )
    if not target.secret.startswith(UNFINISHED_COPY):
        for what in ("job", "schedule"):
            if number := await target.read(copying.count, f"asyncjobs_{what}s"):
                raise InvalidValue(
                    f"{target.name} has {amount(number, what)} already, and a copy does not merge "
                    "queues, so nothing was copied: name an empty database"
                )
    await _require_stopped(target)


def _dialect(database: Database) -> copying.Dialect:
    return copying.POSTGRES if parse(database)[0] == "postgresql" else copying.SQLITE
