"""Logging what keeps going wrong once, and when it is over."""

import logging

from ..errors import StoreError

logger = logging.getLogger("asyncjobs")


class Trouble:
    def __init__(self, activity: str) -> None:
        self.activity = activity
        self._last_error: str | None = None
        self.failures = 0

    def failed(self, error: Exception) -> None:
        self.failures += 1
        if repr(error) != self._last_error:
            self._last_error = repr(error)
            # A store's message is the whole story. Anything else is a fault worth a traceback.
            details = None if isinstance(error, StoreError) else error
            logger.error(
                "%s failed, and will be tried again: %s", self.activity, error, exc_info=details
            )

    def succeeded(self) -> None:
        if self.failures:
            self.failures, self._last_error = 0, None
            logger.info("%s works again", self.activity)
