"""The app that a queue lives in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any


class Host:
    """Knows the app for `current_job().app`, and whether apps may start runners."""

    def __init__(self) -> None:
        self._app: Any = None
        # The context in which the app starts up, if it has a start-up.
        self.context: Context | None = None
        self._suppressions = 0

    @property
    def app(self) -> Any:
        return self._app

    @property
    def suppresses_runners(self) -> bool:
        return bool(self._suppressions)

    def attach(self, app: Any, context: Context | None) -> None:
        self._app, self.context = app, context

    @contextmanager
    def runners_suppressed(self) -> Iterator[None]:
        """A test or a command decides what runs: an app that starts in the block has no runner."""
        self._suppressions += 1
        try:
            yield
        finally:
            self._suppressions -= 1
