"""Following jobs as they change. However many watch, each change costs them one read."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from contextvars import Context
from time import monotonic

from ..core.errors import StoreError, UsageError
from ..core.model import JobRow
from ..runtime.current import in_job
from ..store.base import Store
from ..store.operations.reports import inspection
from ..store.sql import Operation, Transaction, chunks

# In seconds. A delayed job becomes queued with no commit, so it also looks without one.
_LEAST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class _Watched:
    """A job as it was last read, which is `None` once it is gone."""

    def __init__(self) -> None:
        self.watchers = 0
        self.row: JobRow | None = None
        self.mark: object = None
        self.changed = asyncio.Event()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class Watchers:
    """The jobs that someone watches, by id."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs: dict[int, _Watched] = {}
        self._stale = asyncio.Event()
        # Set when the read that begins next has ended.
        self._next_read = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._winding_down_until = 0.0

    def __bool__(self) -> bool:
        return bool(self._jobs)

    async def watch(self, job_id: int) -> AsyncGenerator[JobRow | None, None]:
        """The job now, and after each change. A slow reader gets only the latest."""
        self._raise_if_ended()
        watched = self._jobs.setdefault(job_id, _Watched())
        watched.watchers += 1
        if self._task is None:
            self._task = asyncio.Task(self._keep_reading(), context=Context())
        self._stale.set()
        try:
            await self._next_read.wait()
            while True:
                self._raise_if_ended()
                event = watched.changed
                yield watched.row
                # A job has its grace, and is then cancelled.
                if monotonic() < self._winding_down_until and not in_job():
                    return
                await event.wait()
        finally:
            watched.watchers -= 1
            if not watched.watchers:
                del self._jobs[job_id]

    def wind_down(self, seconds: float) -> None:
        """For so long, end each watch after one look. A server waits for its streams to end."""
        self._winding_down_until = monotonic() + seconds
        for watched in self._jobs.values():
            watched.wake()

    async def close(self) -> None:
        self._error = UsageError("the queue was closed before the job ended")
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._wake_all()

    def _raise_if_ended(self) -> None:
        if self._error is not None:
            raise type(self._error)(*self._error.args) from self._error

    def _wake_all(self) -> None:
        self._next_read.set()
        for watched in self._jobs.values():
            watched.wake()

    async def _keep_reading(self) -> None:
        store = self._store
        store.listen_for_changes()
        for listeners in store.on_change, store.on_commit:
            listeners.add(self._stale.set)
        try:
            while self._jobs:
                began = monotonic()
                await self._read()
                await asyncio.sleep(max(_LEAST_PAUSE, 2 * (monotonic() - began)))
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LONGEST_PAUSE):
                        await self._stale.wait()
        except Exception as error:
            self._error = error
            self._wake_all()
        finally:
            self._task = None
            for listeners in store.on_change, store.on_commit:
                listeners.remove(self._stale.set)

    async def _read(self) -> None:
        newcomers, self._next_read = self._next_read, asyncio.Event()
        try:
            while True:
                self._stale.clear()
                jobs = dict(self._jobs)
                with suppress(StoreError):
                    marks = {job_id: watched.mark for job_id, watched in jobs.items()}
                    changes = await self._store.read(_changes, marks)
                    break
                await asyncio.sleep(_LONGEST_PAUSE)
            for job_id, (mark, row) in changes.items():
                jobs[job_id].mark, jobs[job_id].row = mark, row
                jobs[job_id].wake()
        finally:
            newcomers.set()


def _changes(
    tx: Transaction, known: Mapping[int, object]
) -> Operation[dict[int, tuple[object, JobRow | None]]]:
    marks = yield from inspection.marks(tx, list(known))
    changed = [job_id for job_id, mark in known.items() if marks.get(job_id, ()) != mark]
    found: dict[int, JobRow | None] = {}
    for ids in chunks(changed):
        found |= yield from inspection.by_id(tx, ids)
    return {job_id: (marks.get(job_id, ()), found[job_id]) for job_id in changed}
