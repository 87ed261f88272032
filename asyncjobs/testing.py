"""Testing an app's jobs, on a real store that is thrown away afterwards."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from . import options
from .model import micros
from .options import Duration
from .queue import JobQueue
from .runner.run import AttemptReport, RunReport
from .session import Session

__all__ = ["Isolated", "isolated"]


class Isolated:
    """Decides when the jobs of an isolated queue run."""

    def __init__(self, jobs: JobQueue, session: Session) -> None:
        self._jobs = jobs
        self._session = session

    @property
    def database(self) -> str:
        """The temporary SQLite file, for a connection that is passed to `using`."""
        return self._session.store.name

    async def run(self, advance: Duration = 0, raise_errors: bool = True) -> RunReport:
        """Move the queue's clock forward by `advance`, and run what is due, manual tasks too.

        With `raise_errors`, the first exception of any attempt is raised once the run is over.
        Cancelling it is a clean shutdown.
        """
        self._session.store.clock_offset += micros(options.seconds("advance", advance))
        errors: list[BaseException] = []

        def collect(attempt: AttemptReport) -> None:
            if attempt.exception is not None:
                errors.append(attempt.exception)

        every_task = list(self._session.registry.definitions)
        report = await self._jobs.run(tasks=every_task, on_attempt=collect)
        if errors and raise_errors:
            raise errors[0]
        return report


@asynccontextmanager
async def isolated(jobs: JobQueue) -> AsyncIterator[Isolated]:
    """Swap in an empty temporary store, whatever the app configures, before or after it starts.

    Nothing runs until `await t.run()`. However the block ends, the store is deleted.
    """
    registry = jobs._registry
    usual = registry.session
    with tempfile.TemporaryDirectory(prefix="asyncjobs-") as folder:
        session = registry.session = Session(registry, Path(folder, "jobs.db"))
        session.passive = True
        session.app = usual and usual.app
        try:
            await registry.acquire()
            try:
                yield Isolated(jobs, session)
            finally:
                await registry.release(session)
        finally:
            registry.session = usual if usual is not None and usual.users else None
