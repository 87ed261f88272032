"""Opening a PostgreSQL database, and wiring up its connections."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial

from ...core.model import RunnerRow
from ..base import PATIENCE, Hazard, Store
from ..schema import migrations
from ..schema.flavours import POSTGRES
from ..sql import Operation, T, Transaction, Work
from . import address, app_transaction, borrowed, hazards, liveness, migrating, vacuum
from .clock import Clock
from .hosts import Hosts
from .link import Link
from .notifications import Notifications
from .reading import Reader
from .thread import StoreThread
from .transactions import Transactions


class PostgresStore(Store):
    """A queue in a PostgreSQL database, which the processes of several machines can share."""

    def __init__(self, url: str, durability: str) -> None:
        super().__init__()
        hosts = Hosts(address.parse(url))
        self.name, self.url = hosts.name, url
        self._clock = Clock(lambda: self.clock_offset)
        writing = Link(hosts, PATIENCE, durable=durability == "full")
        # Pages wait for their enqueues, so those do not wait for claims, nor plain ones for keys.
        enqueueing = [Link(hosts, PATIENCE, durable=writing.durable) for _ in ("plain", "keyed")]
        # Counting a large backlog takes a while.
        reading = Link(hosts, 2 * PATIENCE)
        # A silent connection must be replaced before its runners are cut off.
        signalling = Link(hosts, liveness.CUT_OFF_AFTER / 4)
        self._durable = writing.durable
        self._migrating = Link(hosts, migrating.LONGEST_STATEMENT, durable=True)
        self._links = writing, *enqueueing, reading, signalling, self._migrating
        self._thread = thread = StoreThread()
        self._writing = Transactions(writing, self._clock, self.name, thread.spawn)
        self._enqueueing = [
            Transactions(each, self._clock, self.name, thread.spawn) for each in enqueueing
        ]
        self._enqueue_writers = [
            self._new_writer(partial(thread.call, self._write_and_notify, each.write_enqueues))
            for each in self._enqueueing
        ]
        self._reading = Reader(reading, self._clock, thread.spawn)
        self._borrower = borrowed.Borrower(self.name, thread, self._reading, self._clock)
        self._notifications = Notifications(thread, reading, signalling, self.on_change.notify)
        self._heartbeats = liveness.Heartbeats(self._thread, signalling)
        self._vacuum = vacuum.Vacuum(self._thread, hosts)
        self._listening = False
        self._joined: set[int] = set()

    async def open(self, *, create: bool) -> None:
        # With no retries, so that a wrong address is reported at once.
        found = await self._thread.call(self._reading.read, self._stored_format, 0)
        if not create:
            migrations.require_current(found, self.name)
        if found != migrations.FORMAT:
            found = await self._thread.call(migrating.migrate, self._migrating, self.name)
        self.format_found = found
        self.secret, self._borrower.identity = await self.read(_secret_and_identity)

    async def close(self) -> None:
        try:
            for writer in (*self._enqueue_writers, self.writer):
                await writer.close()
            await self._thread.call(self._notifications.flush)
        finally:
            await self._thread.stop(self._disconnect)

    async def hazards(self) -> list[Hazard]:
        standbys = await hazards.missing_standbys(self) if self._durable else []
        return standbys + await hazards.open_transactions(self)

    def clock(self) -> int:
        return self._clock.now()

    def listen_for_changes(self) -> None:
        if not self._listening:
            self._listening = True
            self._thread.soon(self._notifications.listen)

    async def join(self, runner: int, cut_off: Callable[[bool], None]) -> None:
        if runner not in self._joined:
            await self._thread.call(self._heartbeats.join, runner, cut_off)
            self._joined.add(runner)

    async def liveness_token(self, runner: int) -> str:
        # Heartbeats are in the database itself, and go wherever it is copied.
        return ""

    async def leave(self, runner: int) -> None:
        # An outcome that still waits for its key would make its job count as lost.
        await self.writer.finish_follow_ups()
        self._joined.discard(runner)
        await self._thread.call(self._heartbeats.leave, runner)

    async def dead_runners(
        self, runners: Sequence[RunnerRow], silences: Mapping[int, int]
    ) -> Collection[int]:
        others = [runner.id for runner in runners if runner.id not in self._joined]
        return await self.read(liveness.dead, others, list(self._joined)) if others else []

    async def _write_on(self, connection: object, work: Work[T]) -> T:
        return await self._borrower.run(connection, work)

    def _write_on_blocking(self, connection: object, work: Work[T]) -> T:
        return self._borrower.run_blocking(connection, work)

    def _after_borrowed_write(self) -> None:
        self._thread.soon(self._notifications.send_later)

    async def _read(self, work: Work[T]) -> T:
        return await self._thread.call(self._reading.read, work)

    async def _commit(self, work: Work[T]) -> T:
        return await self._thread.call(self._write_and_notify, self._writing.write, work)

    async def _write_and_notify(
        self, write: Callable[[Work[T]], Awaitable[tuple[T, int]]], work: Work[T]
    ) -> T:
        result, changed = await write(work)
        if changed:
            self._notifications.send()
            self._vacuum.count(changed)
        return result

    def _stored_format(self, tx: Transaction) -> Operation[int | None]:
        return migrations.stored_format(tx, POSTGRES, self.name)

    def _disconnect(self) -> None:
        for link in self._links:
            link.disconnect()


def _secret_and_identity(tx: Transaction) -> Operation[tuple[str, app_transaction.Identity]]:
    return (yield from migrations.secret(tx)), (yield from app_transaction.identity(tx))
