"""Reads of one operation from many callers, which share its queries."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context
from itertools import chain
from typing import Any

from ..runtime.shielded import ShieldedTask
from .group_commit.batch import reject, resolve
from .sql import Operation, T, Transaction, chunks

# Gives a result for each of the ids.
ReadByIds = Callable[[Transaction, Sequence[int]], Operation[Mapping[int, T]]]

# What is read may be large, and a read holds its connection.
_IDS_PER_READ = 100


class GatheredReads:
    """Callers that come during a read share the next, so none gets an answer older than itself."""

    def __init__(self, read: Callable[[Sequence[int]], Awaitable[Mapping[int, Any]]]) -> None:
        self._read = read
        self._waiting: dict[int, list[asyncio.Future[Any]]] = {}
        self._task: asyncio.Task[None] | None = None

    def read(self, wanted: int) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(wanted, []).append(future)
        if self._task is None:
            # Tasks that are cancelled at shutdown may still read as they clean up.
            self._task = ShieldedTask(self._run(), context=Context())
        return future

    async def flush(self) -> None:
        """Wait until every caller has its answer."""
        if self._task is not None:
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while self._waiting:
            callers, self._waiting = self._waiting, {}
            try:
                for ids in chunks(list(callers), _IDS_PER_READ):
                    found = await self._read(ids)
                    for wanted in ids:
                        for future in callers[wanted]:
                            resolve(future, found[wanted])
            except Exception as error:
                # All of them, or each hundred would wait in turn for a database that is away.
                for future in chain.from_iterable(callers.values()):
                    reject(future, error)
        self._task = None
