"""What one commit carries, and the operation that writes it."""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from ...core.errors import StoreError
from ...core.model import JobRow, NewJob
from ..operations import chunking, enqueueing
from ..sql import CHUNK, Operation, Partial, T, Transaction, Work

# A call that tells someone the result of their write, once it is committed.
Answer = Callable[[], None]


@dataclass(slots=True)
class Item:
    """An operation, and whom to tell what became of it."""

    work: Work[Any]
    committed: Callable[[Any], None]
    failed: Callable[[Exception], None]
    # Set once it has met a lock: when to stop trying.
    deadline: float = math.inf
    # If several callers share it: gives an item for each.
    split: Callable[[], list["Item"]] | None = None


@dataclass(slots=True)
class Enqueue:
    """The calls of one caller, which are stored together or not at all."""

    calls: Sequence[NewJob]
    future: asyncio.Future[list[JobRow]]
    deadline: float = math.inf

    def unique_keys(self) -> frozenset[tuple[int, str]]:
        """The keys that another transaction could hold."""
        return frozenset(
            (call.task, key)
            for call in self.calls
            for key in (call.unique_key, call.extras and call.extras.idempotency_key)
            if key
        )

    def failed(self, error: Exception) -> None:
        reject(self.future, error)


class Batch(NamedTuple):
    """The writes of one commit, in their order."""

    # Participants go first, so that a claim never sees a job whose enqueue has yet to return.
    participants: list[Item]
    items: list[Item]
    enqueues: list[Enqueue]

    def writes(self) -> list[Item | Enqueue]:
        return [*self.participants, *self.items, *self.enqueues]

    def one_by_one(self) -> Iterator["Batch"]:
        yield from (Batch([participant], [], []) for participant in self.participants)
        yield from (Batch([], [item], []) for item in by_caller(self.items))
        yield from (Batch([], [], [enqueue]) for enqueue in self.enqueues)


class Written(NamedTuple):
    """What became of a batch. `held` and `untried` are as in `Partial`."""

    answers: list[Answer]
    held: Batch
    untried: Batch
    follow_ups: Sequence[Work[None]]


def write(batch: Batch, tx: Transaction) -> Operation[Written]:
    """Write as much of a batch as one transaction should hold. The rest is left untried."""
    answers = yield from _in_order(tx, batch.participants)
    fitting = chunking.enqueues_in_first_chunk([each.calls for each in batch.enqueues])
    enqueues, too_many = batch.enqueues[:fitting], batch.enqueues[fitting:]
    if tx.expects_locks:
        items = yield from tx.around_locks(batch.items, partial(_in_order, tx), lambda item: CHUNK)
        stored = yield from _enqueue_around_locks(tx, enqueues)
        answers += items.results + stored.results
        held = Batch([], items.held, stored.held)
        untried = Batch([], items.untried, stored.untried + too_many)
    else:
        results = yield from _in_order(tx, batch.items, chunking.CHUNK_SECONDS)
        answers += results + (yield from _enqueue(tx, enqueues, is_all=not answers and not results))
        held = Batch([], [], [])
        untried = Batch([], batch.items[len(results) :], too_many)
    return Written(answers, held, untried, tx.follow_ups)


def by_caller(items: Sequence[Item]) -> list[Item]:
    """The same work in items that nobody shares, so that what stops one stops no other."""
    return [each for item in items for each in (item.split() if item.split else [item])]


def resolve(future: asyncio.Future[T], result: T) -> None:
    if not future.done():
        future.set_result(result)


def reject(future: asyncio.Future[Any], error: Exception) -> None:
    if not future.done():
        # Each caller gets its own, or one traceback would collect every caller's frames.
        future.set_exception(type(error)(*error.args) if isinstance(error, StoreError) else error)


def _in_order(
    tx: Transaction, items: Sequence[Item], seconds: float = math.inf
) -> Operation[list[Answer]]:
    deadline = perf_counter() + seconds
    answers: list[Answer] = []
    for item in items:
        answers.append(partial(item.committed, (yield from item.work(tx))))
        if perf_counter() > deadline:
            break
    return answers


def _enqueue(
    tx: Transaction, enqueues: Sequence[Enqueue], is_all: bool = False
) -> Operation[list[Answer]]:
    """Store the jobs of all these callers with one set of statements."""
    if not enqueues:
        return []
    calls = [call for each in enqueues for call in each.calls]
    jobs = yield from enqueueing.enqueue(tx, calls, is_all)

    def answer() -> None:
        end = 0
        for each in enqueues:
            start, end = end, end + len(each.calls)
            if not each.future.done():
                each.future.set_result(jobs[start:end])

    return [answer]


def _enqueue_around_locks(
    tx: Transaction, enqueues: Sequence[Enqueue]
) -> Operation[Partial[Enqueue, Answer]]:
    # Enqueues with the same keys are written or postponed together, and keep their order.
    by_keys: dict[frozenset[tuple[int, str]], list[Enqueue]] = {}
    for enqueue in enqueues:
        by_keys.setdefault(enqueue.unique_keys(), []).append(enqueue)
    answers = yield from _enqueue(tx, by_keys.pop(frozenset(), []))
    keyed = yield from tx.around_locks(
        list(by_keys.values()),
        lambda groups: _enqueue(tx, _joined(groups)),
        lambda group: len(group[0].calls),
    )
    return Partial(answers + keyed.results, _joined(keyed.held), _joined(keyed.untried))


def _joined(groups: Sequence[Sequence[Enqueue]]) -> list[Enqueue]:
    return [enqueue for group in groups for enqueue in group]
