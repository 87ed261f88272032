"""Committing long work a chunk at a time. `chunking.py` says how large a chunk may be."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic

from ..base import Store
from ..sql import Operation, T, Transaction
from . import chunking

# Below this share of a full chunk, the time goes on round trips and not on the jobs.
_SMALLEST_SHARE = 1 / 16


class Chunker:
    """Writes one piece of long work a chunk at a time, and leaves the lock free in between."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._share = 1.0
        self._rest_until = 0.0

    async def write(self, operation: Callable[[Transaction, float], Operation[T]]) -> T:
        """Commit one chunk. `operation` is given the share to pass to `first_chunk`."""
        # Other processes only poll for SQLite's write lock, so the gap is half a chunk's time.
        await asyncio.sleep(self._rest_until - monotonic())
        began = monotonic()
        result = await self._store.write(operation, self._share)
        took = monotonic() - began
        self._rest_until = began + took * 1.5
        self._share = max(_SMALLEST_SHARE, self._share * chunking.CHUNK_SECONDS / max(took, 0.001))
        self._share = min(self._share, 1.0)
        return result

    async def each(
        self,
        ids: Sequence[int],
        step: Callable[[Transaction, Sequence[int]], Operation[T]],
        *,
        deletes: bool = False,
    ) -> list[T]:
        """Run `step` on all these jobs. Returns its result for each chunk."""

        def next_chunk(tx: Transaction, share: float) -> Operation[tuple[int, T]]:
            chunk = yield from chunking.first_chunk(ids, share, deletes=deletes)
            return len(chunk), (yield from step(tx, chunk))

        results = []
        while ids:
            count, result = await self.write(next_chunk)
            ids = ids[count:]
            results.append(result)
        return results
