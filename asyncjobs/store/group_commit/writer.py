"""Group commit: everything that waits to be written goes into one transaction.

There is no timer. A lone caller is served at once, and batches form while a commit is in flight
and while the loop works through what that commit set going.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from functools import partial
from time import monotonic, perf_counter
from typing import Any, Protocol

from ...core.errors import StoreError
from ...core.model import JobRow, NewJob
from ...runtime.listeners import call_safely
from ...runtime.shielded import ShieldedTask
from ..sql import P, T, Work
from .batch import Batch, Enqueue, Item, Written, reject, resolve, write
from .gathered import Gathered, SetOperation
from .postponed import Postponed

Commit = Callable[[Work[Any]], Awaitable[Any]]

# In seconds. A pass of the loop that takes this long did some work, which may well lead to a write.
_BUSY_PASS = 40e-6
_LONGEST_GATHERING = 0.003


class Participant(Protocol):
    """Takes part in any commit that happens, and may cause one with `Writer.request_commit`."""

    def prepare(self) -> Work[Any] | None:
        """Its work, decided at the last moment. No commit is in flight during this call."""

    def committed(self, result: Any) -> None:
        """Its work was committed, with this result."""

    def failed(self, error: Exception) -> None:
        """Its work was not committed, or that is unknown."""


class Writer:
    """Gathers the writes of one process into commits, of which one is in flight at a time."""

    def __init__(self, commit: Commit, on_commit: Callable[[], None], patience: float) -> None:
        self._commit = commit
        self._on_commit = on_commit
        self._loop = asyncio.get_running_loop()
        self._items: list[Item] = []
        self._enqueues: list[Enqueue] = []
        # Those of the items that can take more parts.
        self._gathering: dict[object, Gathered] = {}
        self._task: asyncio.Task[None] | None = None
        self._is_requested = False
        self._participants: list[Participant] = []
        self._postponed = Postponed(patience, self._wake)
        # When the commit began whose callers have yet to run, by `monotonic`.
        self.unanswered_since: float | None = None

    def write(self, work: Work[T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        self._items.append(Item(work, partial(resolve, future), partial(reject, future)))
        # Later calls must not join an item that comes before this one.
        self._gathering.clear()
        self._wake()
        return future

    def enqueue(self, calls: Sequence[NewJob]) -> asyncio.Future[list[JobRow]]:
        """Like `write`, but all callers share their statements too."""
        future: asyncio.Future[list[JobRow]] = self._loop.create_future()
        self._enqueues.append(Enqueue(calls, future))
        if self._task is None:
            self._wake()
        return future

    def gather(self, operation: SetOperation[P, T], part: P, size: int) -> asyncio.Future[T]:
        """The same for any operation on a list of parts. `size` is that of its texts."""
        future: asyncio.Future[T] = self._loop.create_future()
        gathered = self._gathering.get(operation)
        if gathered is None:
            gathered = self._gathering[operation] = Gathered(operation)
            self._items.append(gathered.item())
            self._wake()
        if not gathered.add(part, size, future):
            del self._gathering[operation]
        return future

    def add_participant(self, participant: Participant) -> None:
        self._participants.append(participant)

    def remove_participant(self, participant: Participant) -> None:
        self._participants.remove(participant)

    def request_commit(self) -> None:
        """Have a commit happen for the sake of a participant."""
        self._is_requested = True
        self._wake()

    def _wake(self) -> None:
        if self._task is None:
            # Tasks that are cancelled at shutdown still have to write as they clean up.
            self._task = ShieldedTask(self._run(), loop=self._loop, context=Context())

    async def flush(self) -> None:
        """Wait until nothing is left to write, except what is postponed."""
        while self._task is not None:
            await asyncio.wait([self._task])

    async def finish_follow_ups(self) -> None:
        """Wait a limited time for the work that was passed to `Transaction.retry_later`."""
        await self._postponed.finish_follow_ups()

    async def close(self) -> None:
        """Write what is left. What is postponed gets one more try, and then fails."""
        self._postponed.close()
        await self.flush()

    async def _run(self) -> None:
        try:
            while self._items or self._enqueues or self._postponed.due or self._is_requested:
                self.unanswered_since = monotonic()
                await self._commit_batch(self._take_batch())
                self._loop.call_soon(self._callers_have_run)
                # Callers run before the next commit. So they can hold their new jobs back before
                # this process claims them, and what they write next joins the next batch.
                await _let_the_loop_catch_up()
        finally:
            self._task = None

    def _callers_have_run(self) -> None:
        self.unanswered_since = None

    def _take_batch(self) -> Batch:
        self._is_requested = False
        participants = [
            Item(work, participant.committed, participant.failed)
            for participant in self._participants
            if (work := call_safely(participant.prepare)) is not None
        ]
        new = Batch(participants, self._items, self._enqueues)
        self._items, self._enqueues, self._gathering = [], [], {}
        return self._postponed.add_to(new)

    async def _commit_batch(self, batch: Batch) -> None:
        if not any(batch):
            return
        began = perf_counter()
        try:
            written: Written = await self._commit(partial(write, batch))
        except Exception as error:
            one_by_one = [] if isinstance(error, StoreError) else list(batch.one_by_one())
            if len(one_by_one) < 2:
                for each in batch.writes():
                    call_safely(each.failed, error)
                return
            # One bad item must not fail its batch.
            for alone in one_by_one:
                await self._commit_batch(alone)
            return
        if written.follow_ups or any(written.held) or any(written.untried):
            untried = self._postponed.keep(written, perf_counter() - began)
            self._items[:0], self._enqueues[:0] = untried.items, untried.enqueues
        for answer in written.answers:
            call_safely(answer)
        self._on_commit()


async def _let_the_loop_catch_up() -> None:
    """Yield while the loop has work in hand, which is what fills the next batch."""
    began = now = perf_counter()
    while now - began < _LONGEST_GATHERING:
        before = now
        await asyncio.sleep(0)
        now = perf_counter()
        if now - before < _BUSY_PASS:
            return
