"""SIGTERM and Ctrl-C: the first is a clean shutdown, and the second ends the process at once."""

import asyncio
import itertools
import os
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

import anyio

from ..runtime import forks
from . import terminal

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def on_signal(*, quiet: bool = False) -> Iterator[asyncio.Event]:
    """An event that the first signal sets."""
    stop = asyncio.Event()
    with anyio.open_signal_receiver(*_SIGNALS) as received:

        async def wait() -> None:
            await anext(received)
            stop.set()
            if not quiet:
                terminal.note("Stopping. A second signal ends it at once.")

        # The loop hears of signals through its wake-up socket, whatever the handler is. This one
        # runs even while a job blocks the loop. It counts, since a handler can interrupt itself.
        earlier = itertools.count()

        def end_at_second(number: int, frame: FrameType | None) -> None:
            if next(earlier):
                os._exit(128 + number)

        for number in _SIGNALS:
            signal.signal(number, end_at_second)
        waiting = asyncio.create_task(wait())
        # The app may make a pool of processes as it is imported, before its queue is open.
        forks.protected.add(stop)
        try:
            yield stop
        finally:
            forks.protected.discard(stop)
            waiting.cancel()


async def unless(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """What `work` returns, or `None` when `stop` has cancelled it and it has ended."""
    if stop.is_set():
        work.close()
        return None
    working, stopping = asyncio.create_task(work), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        working.cancel()
        await asyncio.wait([working])
    return None if working.cancelled() else working.result()
