"""Running no jobs between a shutdown signal and the app's exit."""

import asyncio
from collections.abc import Callable
from time import monotonic

from ..runtime.log import logger
from .awaited_jobs import AwaitedJobs
from .pausing import PausableRunner

# Servers may go on serving for a while after a signal, until a load balancer has let go of them.
RESUME_AFTER = 30.0
_CHECK_EVERY = 1.0

# Gives how many requests have begun, and how many have ended.
RequestCounts = Callable[[], tuple[int, int]]


class SignalPause:
    """Pauses a runner at SIGTERM or Ctrl-C, and resumes it if the app turns out not to exit."""

    def __init__(
        self, runner: PausableRunner, awaited: AwaitedJobs, request_counts: RequestCounts
    ) -> None:
        self._runner = runner
        self._awaited = awaited
        self._request_counts = request_counts
        self._signalled_at = 0.0
        self._pausing: asyncio.Task[None] | None = None

    async def close(self) -> None:
        """End the pause. Stop the runner first, or this cuts short a shutdown that is under way."""
        pausing, self._pausing = self._pausing, None
        if pausing is not None:
            pausing.cancel()
            await asyncio.wait([pausing])

    def on_signal(self) -> None:
        self._signalled_at = monotonic()
        if self._pausing is None or self._pausing.done():
            self._pausing = asyncio.create_task(self._pause())

    async def _pause(self) -> None:
        await self._runner.pause()
        answered = None
        # Another signal may come while the awaited jobs have their grace.
        while answered != self._signalled_at:
            self._awaited.begin()
            await self._until_the_app_carries_on()
            answered = self._signalled_at
            await self._awaited.end()
        logger.warning("the app has not exited after its signal, so it runs jobs again")
        self._runner.resume()

    async def _until_the_app_carries_on(self) -> None:
        (begun_before, _), was_idle = self._request_counts(), False
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            begun, ended = self._request_counts()
            # A server that is shutting down takes no new request, and exits after its last one.
            carries_on = was_idle or begun > begun_before
            if carries_on and monotonic() > self._signalled_at + RESUME_AFTER:
                return
            begun_before, was_idle = begun, begun == ended
