"""Running the jobs that open requests wait for, once a shutdown has stopped the app's runner."""

from collections.abc import Callable

from ..engine.session import Session
from ..runner.runner import Runner


class AwaitedJobs:
    """A server waits for its open requests, and they would wait for these jobs for ever."""

    def __init__(self, session: Session, new_runner: Callable[[], Runner]) -> None:
        self._session = session
        self._new_runner = new_runner
        self._runner: Runner | None = None
        self._is_on = False
        session.results.on_page_waits.add(self._start_if_needed)

    def begin(self) -> None:
        """From now on, start a runner as soon as a page waits. Most shutdowns need none."""
        self._is_on = True
        self._start_if_needed()

    async def end(self) -> None:
        runner, self._runner, self._is_on = self._runner, None, False
        if runner is not None:
            await runner.stop()

    async def close(self) -> None:
        self._session.results.on_page_waits.remove(self._start_if_needed)
        await self.end()

    def _start_if_needed(self) -> None:
        if self._is_on and self._runner is None and self._session.results.awaited_by_pages:
            self._runner = self._new_runner()
            self._runner.start_in_background()
