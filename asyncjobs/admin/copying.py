"""Moving a stopped queue to another store, whole.

The target is written in many commits. Until it has been verified, a mark stands in place of its
secret: no app opens it then, and another copy may empty it and start again.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import NamedTuple

from ..core.errors import InvalidValue, StoreError
from ..store import Database, new_store
from ..store.base import Store
from ..store.location import parse
from ..store.operations import copying, stuck
from ..store.operations.copying import COPIED, UNFINISHED_COPY, Page, Row, Table
from ..store.schema.migrations import NoQueue
from ..store.sql import Operation, Transaction, Work
from .wording import amount

# Told what is going on, and how many of all the rows that has covered.
Progress = Callable[[str, int, int], None]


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
        return _Summary(self.rows + len(records), self.checksum + sum(map(hash, records)))


async def copy(source: Database, target: Database, progress: Progress) -> Copied:
    """Raises `InvalidValue` before it has changed anything, or `StoreError`."""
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
        return await _Copy(old, _is_postgres(source), new, _is_postgres(target), progress).run()


class _Copy:
    """One run, from a source and to a target that have been checked."""

    def __init__(
        self, source: Store, from_postgres: bool, target: Store, to_postgres: bool, tell: Progress
    ) -> None:
        self._source, self._target, self._tell = source, target, tell
        self._read_identity = partial(copying.identity, is_postgres=from_postgres)
        self._set_identity = partial(copying.set_identity, is_postgres=to_postgres)
        # The target's secret, as this run expects to find it.
        self._mark = target.secret
        self._total = self._done = 0

    async def run(self) -> Copied:
        source, target = self._source, self._target
        identity = await source.read(self._read_identity)
        counts = {table.name: await source.read(copying.count, table.name) for table in COPIED}
        self._total = sum(counts.values())

        mark = UNFINISHED_COPY + secrets.token_hex()
        await self._write(partial(self._set_identity, given=identity._replace(secret=mark)))
        self._mark = mark
        for table in COPIED:
            await self._empty(table)
        copied = {table.name: await self._copy(table) for table in COPIED}

        self._done = 0
        for table in COPIED:
            stored = await self._summary(target, table)
            if stored != copied[table.name]:
                raise self._unfinished(f"{table.name} in the target differs from what was copied")
        for table in COPIED:
            again = await self._summary(source, table)
            if again != copied[table.name] or again.rows != counts[table.name]:
                raise self._source_changed()
        if await source.read(self._read_identity) != identity:
            raise self._source_changed()
        await self._write(partial(self._set_identity, given=identity))
        return Copied(source.name, target.name, counts["asyncjobs_jobs"])

    async def _empty(self, table: Table) -> None:
        while rows := (await self._target.read(copying.page, table, None, copying.MOST_ROWS)).rows:
            await self._write(partial(copying.delete_through, table=table, last=rows[-1]))
            self._tell("Emptying the target", 0, self._total)

    async def _copy(self, table: Table) -> _Summary:
        summary = _Summary()
        async with aclosing(_pages(self._source, table)) as pages:
            async for page in pages:
                await self._write(partial(copying.insert, table=table, found=page))
                summary = summary.adding(table, page.rows)
                self._done += len(page.rows)
                self._tell("Copying", self._done, self._total)
        return summary

    async def _summary(self, store: Store, table: Table) -> _Summary:
        summary = _Summary()
        async with aclosing(_pages(store, table)) as pages:
            async for page in pages:
                summary = summary.adding(table, page.rows)
                self._done += len(page.rows)
                self._tell("Verifying", self._done // 2, self._total)
        return summary

    async def _write(self, work: Work[None]) -> None:
        def if_still_ours(tx: Transaction) -> Operation[bool]:
            if is_ours := (yield from copying.lock_secret(tx)) == self._mark:
                yield from work(tx)
            return is_ours

        if not await self._target.write(if_still_ours):
            raise StoreError(f"another copy has taken {self._target.name} over, so this one stops")

    def _source_changed(self) -> StoreError:
        return self._unfinished(f"{self._source.name} changed while it was being copied")

    def _unfinished(self, cause: str) -> StoreError:
        return StoreError(
            f"{cause}, so {self._target.name} cannot be used yet. Stop every process that has "
            "either open, also those that only enqueue, and run the copy again."
        )


async def _pages(store: Store, table: Table) -> AsyncGenerator[Page, None]:
    """Each page is read while the caller works on the one before."""

    def read(after: Row | None, most: int) -> asyncio.Future[Page]:
        return asyncio.ensure_future(store.read(copying.page, table, after, most))

    # It starts small, since measuring a page reads it, and its rows may be large.
    ahead = read(None, 100)
    try:
        while (page := await ahead).rows:
            ahead = read(page.rows[-1], min(2 * len(page.rows), copying.MOST_ROWS))
            yield page
    finally:
        await asyncio.gather(ahead, return_exceptions=True)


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


def _is_postgres(database: Database) -> bool:
    return parse(database)[0] == "postgresql"
