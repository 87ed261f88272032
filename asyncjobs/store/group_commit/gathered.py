"""Calls of one operation from many callers, which share its statements."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from ..operations.chunking import CHUNK_BYTES
from ..sql import CHUNK, Operation, P, T, Transaction
from .batch import Item, reject

# Gives one result for each part, in order.
SetOperation = Callable[[Transaction, Sequence[P]], Operation[Sequence[T]]]


class Gathered:
    """The parts that wait for one operation."""

    def __init__(self, operation: SetOperation[Any, Any]) -> None:
        self._operation = operation
        self._parts: list[Any] = []
        self._futures: list[asyncio.Future[Any]] = []
        self._bytes = 0

    def add(self, part: object, size: int, future: asyncio.Future[Any]) -> bool:
        """Returns whether it has room for more."""
        self._parts.append(part)
        self._futures.append(future)
        self._bytes += size
        return len(self._parts) < CHUNK and self._bytes < CHUNK_BYTES

    def item(self) -> Item:
        return Item(self._work, self._committed, self._failed, split=self._split)

    def _work(self, tx: Transaction) -> Operation[Sequence[Any]]:
        return self._operation(tx, self._parts)

    def _committed(self, results: Sequence[Any]) -> None:
        for future, result in zip(self._futures, results, strict=True):
            if not future.done():
                future.set_result(result)

    def _failed(self, error: Exception) -> None:
        for future in self._futures:
            reject(future, error)

    def _split(self) -> list[Item]:
        items = []
        for part, future in zip(self._parts, self._futures, strict=True):
            alone = Gathered(self._operation)
            alone.add(part, 0, future)
            items.append(Item(alone._work, alone._committed, alone._failed))
        return items
