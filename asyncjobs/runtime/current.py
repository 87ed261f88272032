"""Whether the calling code runs inside a job, and in which."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from ..core.model import JobRow


class CurrentJob(Protocol):
    """What the layers below the API may ask of a `RunningJob`."""

    @property
    def task(self) -> str: ...

    @property
    def row(self) -> JobRow: ...

    def set_progress(self, fraction: float, message: str | None = None) -> None: ...


class CurrentAttempt(Protocol):
    """What the layers below the runner may ask of an attempt."""

    row: JobRow

    @property
    def job(self) -> CurrentJob: ...

    @property
    def loop(self) -> asyncio.AbstractEventLoop: ...

    @property
    def workflow(self) -> Any:
        """Its `Workflow`, which belongs to a higher layer."""

    @property
    def is_running(self) -> bool:
        """False once it has ended, which the asyncio tasks that it started may outlive."""

    @property
    def is_stopping(self) -> bool:
        """Whether its code has been cancelled."""

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        """Call a plain function in one of the queue's threads, with the caller's context.

        The attempt does not end before the function has. A cancellation waits for it too, and is
        dropped if it then returns.
        """


# Makes what `current_job()` returns.
JobFactory = Callable[[CurrentAttempt], CurrentJob]


current_attempt: ContextVar[CurrentAttempt | None] = ContextVar("attempt", default=None)


def in_job() -> bool:
    attempt = current_attempt.get()
    return attempt is not None and attempt.is_running
