"""Waiting for jobs to end. However many wait, each commit costs them one read."""

import asyncio
from collections import Counter
from contextvars import Context
from time import monotonic

from ..core.errors import StoreError, UsageError
from ..core.model import JobRow
from ..store.base import Store
from ..store.operations.reports import inspection
from .holds import current_page

_RETRY_AFTER = 0.5
# For more waiters than this, a read after every commit would take the jobs' time.
_MANY = 2000


class Results:
    """The callers that wait for jobs to end, by job id."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stale = False
        self._task: asyncio.Task[None] | None = None
        self.waiters: dict[int, list[asyncio.Future[JobRow | None]]] = {}
        # How many of each job's waiters are pages.
        self.awaited_by_pages: Counter[int] = Counter()
        store.on_change.add(self._look_again)
        store.on_commit.add(self._look_again)

    async def wait(self, job_id: int) -> JobRow | None:
        """The job once it has ended, or `None` if it is gone."""
        future: asyncio.Future[JobRow | None] = asyncio.get_running_loop().create_future()
        waiters = self.waiters.setdefault(job_id, [])
        waiters.append(future)
        self._store.listen_for_changes()
        self._look_again()
        if is_page := current_page.get() is not None:
            self.awaited_by_pages[job_id] += 1
        try:
            return await future
        finally:
            if is_page and (others := self.awaited_by_pages.pop(job_id) - 1):
                self.awaited_by_pages[job_id] = others
            waiters.remove(future)
            if not waiters:
                del self.waiters[job_id]

    async def close(self) -> None:
        self._fail_all(UsageError("the queue was closed before the job ended"))
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _look_again(self) -> None:
        if self.waiters:
            self._stale = True
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._look(), context=Context())

    async def _look(self) -> None:
        try:
            while self._stale and self.waiters:
                self._stale, began = False, monotonic()
                try:
                    ended = await self._store.read(inspection.endings, list(self.waiters))
                except StoreError:
                    self._stale = True
                    await asyncio.sleep(_RETRY_AFTER)
                    continue
                for job_id, job in ended.items():
                    for future in self.waiters.get(job_id, ()):
                        if not future.done():
                            future.set_result(job)
                if len(self.waiters) > _MANY:
                    await asyncio.sleep(2 * (monotonic() - began))
        except Exception as error:
            self._fail_all(error)

    def _fail_all(self, error: Exception) -> None:
        for waiters in self.waiters.values():
            for future in waiters:
                if not future.done():
                    future.set_exception(error)
