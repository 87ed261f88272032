"""Storing new jobs, and telling this process's runners of them."""

from collections.abc import Sequence
from functools import partial

from ..core.model import JobRow, NewJob
from ..runtime.listeners import Listeners
from ..store.base import Store
from ..store.operations import enqueueing
from .holds import Holds


class Enqueuer:
    """Stores jobs. Runners hear of them at once, or when the page that enqueued them is written."""

    def __init__(self, store: Store, holds: Holds, jobs_ready: Listeners[[int]]) -> None:
        self._store = store
        self._holds = holds
        self._jobs_ready = jobs_ready
        # How many it has stored, for `doctor` to compare with the run rate.
        self.count = 0

    async def enqueue(self, calls: Sequence[NewJob], connection: object = None) -> list[JobRow]:
        """With a `connection`, in the app's transaction on that."""
        if connection is None:
            jobs = await self._store.enqueue(calls)
        else:
            jobs = await self._store.write_on(
                connection, partial(enqueueing.enqueue, calls=calls, is_all=True)
            )
        self._announce(jobs)
        return jobs

    def enqueue_blocking(self, calls: Sequence[NewJob], connection: object) -> list[JobRow]:
        """In the transaction of a synchronous connection, on that connection's thread."""
        work = partial(enqueueing.enqueue, calls=calls, is_all=True)
        return self._store.write_on_blocking(connection, work, self._announce)

    def _announce(self, jobs: list[JobRow]) -> None:
        self.count += len(jobs)
        if self._jobs_ready and not self._holds.hold([job.id for job in jobs]):
            self._jobs_ready.notify(0)
