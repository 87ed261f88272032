"""Letting pages go before a child process when every core is busy."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

# This leaves pages three times the share of a job, as the pacer does.
NICENESS = 5
# Linux takes one such change in a tenth of a second, from all processes together.
_TRY_AGAIN_AFTER = 0.1


def lower_priority() -> None:
    """For a process that leads its own session."""
    os.nice(NICENESS)
    threading.Thread(target=_lower_session, name="asyncjobs-niceness", daemon=True).start()


def _lower_session() -> None:
    """Where Linux shares the processor between sessions, only the session's niceness counts."""
    with suppress(OSError):
        while True:
            try:
                Path("/proc/self/autogroup").write_text(str(NICENESS))
                return
            except BlockingIOError:
                time.sleep(_TRY_AGAIN_AFTER)
