"""Running an operation inside the app's own transaction, until it has won or lost for good."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, cast

import asyncpg

from ...core.errors import InvalidValue, StoreError
from ..borrowing import (
    IN_A_TEST,
    POSTGRES,
    blocking_driver_connection,
    driver_connection,
)
from ..sql import T, Work
from . import on_asyncpg, on_psycopg
from .app_transaction import Identity, OtherDatabase, Unusable, identity
from .clock import Clock
from .errors import explained, sqlstate
from .reading import Reader
from .thread import StoreThread

_TRIES = 10
_UNIQUE_VIOLATION = "23505"


class Borrower:
    """Runs operations on the app's connections, if they are to the queue's database."""

    def __init__(self, name: str, thread: StoreThread, reading: Reader, clock: Clock) -> None:
        self._name = name
        self._thread = thread
        self._reading = reading
        self._clock = clock
        # The store sets it when it opens. It changes if the database is restored from a dump.
        self.identity = Identity("", "")

    async def run(self, connection: object, work: Work[T]) -> T:
        with self._explaining_misuse():
            # Asked before any wait, in which the app may give its transaction up.
            nested = on_asyncpg.app_has_begun(connection)
            async with driver_connection(connection, POSTGRES) as driver:
                attempt: Callable[[Any, Clock, Work[T], Identity], Awaitable[T]] = (
                    partial(on_asyncpg.run, nested or on_asyncpg.app_has_begun(driver))
                    if isinstance(driver, asyncpg.Connection)
                    else on_psycopg.run
                )
                return await self._keep_trying(
                    partial(attempt, driver, self._clock, work),
                    partial(self._thread.call, self._reading.read, identity),
                )

    def run_blocking(self, connection: object, work: Work[T]) -> T:
        async def read_identity() -> Identity:
            return cast(Identity, self._thread.call_blocking(self._reading.read, identity))

        with self._explaining_misuse(), blocking_driver_connection(connection, POSTGRES) as driver:
            attempt = partial(on_psycopg.run_blocking, driver, self._clock, work)
            return _without_loop(self._keep_trying(attempt, read_identity))

    async def _keep_trying(
        self,
        attempt: Callable[[Identity], Awaitable[T]],
        read_identity: Callable[[], Awaitable[Identity]],
    ) -> T:
        tries = count(1)
        with explained(self._name):
            while True:
                tried, known = next(tries), self.identity
                try:
                    return await attempt(known)
                except OtherDatabase:
                    self.identity = await read_identity()
                    if self.identity == known:
                        raise InvalidValue(
                            "connection is to another database than the queue, which is in "
                            f"{self._name}: one transaction can only cover both if they are the "
                            f"same. {IN_A_TEST}"
                        ) from None
                except on_asyncpg.InUse:
                    if tried >= _TRIES:
                        raise
                    await asyncio.sleep(on_asyncpg.POLL_EVERY * 2**tried)
                except Exception as error:
                    # Another transaction stored the same key first. The next try can see its job.
                    if sqlstate(error) != _UNIQUE_VIOLATION or tried >= _TRIES:
                        raise

    @contextmanager
    def _explaining_misuse(self) -> Iterator[None]:
        try:
            yield
        except (asyncpg.InterfaceError, Unusable) as error:
            raise StoreError(
                f"the connection given for {self._name} is unusable: {error}"
            ) from error


def _without_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine whose every await blocks instead of yielding to a loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    raise AssertionError("a synchronous connection has nothing to await")
