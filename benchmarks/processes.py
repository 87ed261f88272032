"""Fresh processes to measure in, each with an event loop that runs what its parent sends."""

import asyncio
import gc
import multiprocessing
import os
import signal
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar
from unittest import mock

from .harness import Refused

T = TypeVar("T")
LoopFactory = Callable[[], asyncio.AbstractEventLoop]

# Forking from a process that has done the imports makes a fresh process cost milliseconds.
multiprocessing.set_forkserver_preload(["aiohttp.web", "benchmarks.__main__"])

_entered = AsyncExitStack()


class ChildFailed(Exception):
    """A call in a child raised, outlasted its time, or ended the process."""


class Child:
    """A process that is killed, with SIGKILL, at the end of its `with` block.

    Functions, arguments and results must be picklable. Calls raise ChildFailed.
    """

    def __init__(
        self, loop: LoopFactory | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        # Only a newly executed program obeys the dynamic linker's variables.
        context: Any = multiprocessing.get_context("spawn" if environment else "forkserver")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_child_main, args=(theirs, loop))
        with mock.patch.dict(os.environ, environment) if environment else nullcontext(), theirs:
            self._process.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def begin(self, function: Callable[..., Awaitable[Any]], *arguments: Any) -> None:
        """Start a call, whose result `finish` collects."""
        self._pipe.send((function, arguments))

    def finish(self, timeout: float | None = 90) -> Any:
        if not self._pipe.poll(timeout):
            raise ChildFailed(f"no answer in {timeout} s")
        try:
            result = self._pipe.recv()
        except EOFError:
            raise ChildFailed("the process ended") from None
        if isinstance(result, ChildFailed | Refused):
            raise result
        return result

    def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        self.begin(function, *arguments)
        return self.finish()

    def wait_until_ready(self) -> None:
        """Return once the process has started, so that its start is no part of a measurement."""
        self.call(asyncio.sleep, 0)

    def enter(self, manager: Callable[..., AbstractAsyncContextManager[T]], *arguments: Any) -> T:
        """Enter a context in the child and stay in it, as a server does."""
        return self.call(_enter, manager, arguments)

    def leave(self) -> None:
        """Exit those contexts cleanly."""
        self.call(_leave)


async def _enter(manager: Callable[..., AbstractAsyncContextManager[T]], arguments: Any) -> T:
    return await _entered.enter_async_context(manager(*arguments))


async def _leave() -> None:
    await _entered.aclose()


def _child_main(pipe: Connection, loop: LoopFactory | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    # Until a process has freed one large block, glibc maps new memory for each of asyncio's socket
    # reads, which costs a third of the page rate. A server that has been up a while is past that.
    bytes(2**20)
    gc.collect()  # The first collection after a fork copies every page that it touches.
    with asyncio.Runner(loop_factory=loop) as runner:
        runner.run(_obey(pipe))


async def _obey(pipe: Connection) -> None:
    calls: asyncio.Queue[Any] = asyncio.Queue()

    def receive() -> None:
        try:
            calls.put_nowait(pipe.recv())
        except EOFError:  # The parent was killed, so nobody else will end this process.
            os._exit(1)

    asyncio.get_running_loop().add_reader(pipe.fileno(), receive)
    os.set_blocking(pipe.fileno(), True)  # uvloop has just made it non-blocking.
    while True:
        function, arguments = await calls.get()
        try:
            result = await function(*arguments)
        except Refused as refusal:
            result = refusal
        except Exception:
            result = ChildFailed(traceback.format_exc())
        pipe.send(result)
