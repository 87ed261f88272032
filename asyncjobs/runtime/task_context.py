"""`Task.get_context()`, which Python 3.11 lacks."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any


class _Probe(asyncio.Future[Any]):
    """A task that awaits a future hands it its context, to be woken in."""

    def add_done_callback(self, fn: Callable[..., object], /, *, context: Any = None) -> None:
        self.set_result(context)
        super().add_done_callback(fn, context=context)


async def task_context() -> Context:
    """The calling task's own context and not a copy, so it shows what the task sets later."""
    context: Context = await _Probe()
    return context
