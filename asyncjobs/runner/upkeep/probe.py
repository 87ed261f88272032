"""Noticing that the store is locked or away, long before a write would give up."""

import asyncio
from collections.abc import Callable

from ...store.base import Store
from ...store.sql import nothing

# An empty transaction that takes this long, in seconds, means trouble.
SLOW_WRITE = 1.0


class StoreProbe:
    """Times an empty transaction, so that pages can go on without their jobs if it hangs."""

    def __init__(self, store: Store, on_slow: Callable[[], None]) -> None:
        self._store = store
        self._on_slow = on_slow
        self.is_slow = False

    async def check(self) -> None:
        write = asyncio.ensure_future(self._store.write(nothing))
        try:
            # In steps, so that a job which blocks the loop does not use up the wait.
            for _ in range(10):
                await asyncio.wait([write], timeout=SLOW_WRITE / 10)
                if write.done():
                    break
            else:
                self.is_slow = True
                self._on_slow()
            await write
            self.is_slow = False
        finally:
            write.cancel()
