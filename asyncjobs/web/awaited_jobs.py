"""Running the jobs that open requests wait for, once a shutdown has stopped the app's runner."""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress
from contextvars import Context

from ..core.errors import StoreError
from ..engine.session import Session
from ..runner.runner import Runner
from ..store.operations.reports import prerequisites

_CHECK_EVERY = 0.05


class AwaitedJobs:
    """A server waits for its open requests, and they would wait for these jobs for ever.

    `new_runner` makes a runner that takes only the jobs of a live set, and their children.
    """

    def __init__(self, session: Session, new_runner: Callable[[Set[int]], Runner]) -> None:
        self._session = session
        self._new_runner = new_runner
        self._task: asyncio.Task[None] | None = None

    def begin(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._run(), context=Context())

    async def end(self) -> None:
        """Shut its runner down cleanly, or wait for the shutdown that is under way."""
        if (task := self._task) is not None:
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])
            self._task = None

    async def _run(self) -> None:
        session, awaited = self._session, self._session.results.awaited_by_pages
        # Most shutdowns need no runner.
        while not awaited:
            await asyncio.sleep(_CHECK_EVERY)
        wanted: set[int] = set()
        runner = self._new_runner(wanted)
        runner.start_in_background()
        try:
            while True:
                with suppress(StoreError):
                    found = await session.store.read(prerequisites.find, list(awaited))
                    if found != wanted:
                        wanted.clear()
                        wanted.update(found)
                        session.request_claim()
                await asyncio.sleep(_CHECK_EVERY)
        finally:
            await runner.stop()
