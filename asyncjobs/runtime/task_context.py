"""`Task.get_context()`, which Python 3.11 lacks."""

import asyncio
import gc
from contextvars import Context
from typing import Any


def context_of(task: asyncio.Task[Any] | None) -> Context | None:
    """A task's own context and not a copy, so it shows what the task sets later."""
    return next((each for each in gc.get_referents(task) if type(each) is Context), None)
