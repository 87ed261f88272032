"""A clean shutdown: jobs get their grace, and those that are left are handed back."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ..core.model import Ending
from ..runtime.log import logger
from ..store.base import PATIENCE
from .dispatcher import Dispatcher
from .slots import Slots

# How long cancelled jobs may take to end before the log says what the shutdown is waiting for.
_CLEANING_UP = 0.5


async def finish_jobs(slots: Slots, dispatcher: Dispatcher, grace: float) -> None:
    """Wait until every job has ended and is recorded, or recording has failed for too long."""

    async def within(seconds: float, condition: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await dispatcher.until(condition)
        return condition()

    attempts = slots.attempts
    for attempt in attempts.values():
        if attempt.began is None:
            attempt.stop(Ending.UNSTARTED)
    await within(grace, lambda: dispatcher.is_settled)
    interrupt(slots)
    if not await within(_CLEANING_UP, lambda: not attempts):
        logger.warning(
            "waiting for jobs of %s, which cannot be handed back while their code runs: it is "
            "in a thread, or has not obeyed its cancellation",
            ", ".join(sorted({each.definition.handle for each in attempts.values()})),
        )
        await dispatcher.until(lambda: not attempts)
    patience = PATIENCE if dispatcher.is_failing else 2 * PATIENCE
    if not await within(patience, lambda: dispatcher.is_settled):
        logger.error("some outcomes could not be recorded: those jobs come back as after a crash")


def interrupt(slots: Slots) -> None:
    """Cancel every job. One in a thread goes on, unless it looks at `stopping`."""
    for attempt in slots.attempts.values():
        attempt.stop(Ending.INTERRUPTED, "its runner shut down")
