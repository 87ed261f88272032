"""One child process, which can be killed and does not outlive its parent."""

import asyncio
import fcntl
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, Self
from weakref import WeakSet

import anyio
from anyio.abc import Process

from ...runtime.shielded import ShieldedTask
from .messages import LENGTH, Start, pack, unpack

# Its arguments are the folder that holds this package, and the child's two descriptors.
_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from asyncjobs.api.child import main; main(*map(int, sys.argv[2:]))"
)
# Such as -O and -X utf8, which multiprocessing passes on in the same way.
_FLAGS = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # noqa: SLF001
_PACKAGES = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))

# The write end of a pipe to each child, which only ever tells it that its parent has died.
_parent_pipes: WeakSet[BinaryIO] = WeakSet()


class Child:
    """A process that leads a process group, so that what it starts is killed with it."""

    def __init__(
        self,
        process: Process,
        parent_pipe: BinaryIO,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._process = process
        self._parent_pipe = parent_pipe
        self._reader = reader
        self._writer = writer

    @classmethod
    async def start(cls) -> Self:
        with ExitStack() as childs_ends, ExitStack() as on_failure:
            ours, theirs = socket.socketpair()
            childs_ends.enter_context(theirs)
            on_failure.enter_context(ours)
            watched, held = os.pipe()
            childs_ends.callback(os.close, watched)
            parent_pipe = on_failure.enter_context(open(held, "wb", buffering=0))
            _parent_pipes.add(parent_pipe)
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            on_failure.callback(writer.close)
            descriptors = [theirs.fileno(), watched]
            process = await anyio.open_process(
                [sys.executable, *_FLAGS, "-P", "-c", _PROGRAM, _PACKAGES, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=None,
                stderr=None,
                pass_fds=descriptors,
                # Ctrl-C then reaches the parent alone, which gives the job its grace.
                start_new_session=True,
            )
            # When this process dies its end closes, and the kernel sends the group SIGIO. On Linux
            # that is fatal, even to code that never lets go of the GIL. Elsewhere the child's own
            # event loop notices the closed pipe.
            with suppress(ProcessLookupError):
                fcntl.fcntl(watched, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
            on_failure.pop_all()
        child = cls(process, parent_pipe, reader, writer)
        child.send(Start(sys.path, sys.argv))
        return child

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None and not self._reader.at_eof()

    def send(self, message: object) -> None:
        self._writer.write(pack(message))

    async def receive(self) -> Any:
        """Its next message. Raises `ChildProcessError` if it has died."""
        try:
            [length] = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            return unpack(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        await self.kill()
        raise ChildProcessError(f"its process {_fate(self._process.returncode or 0)}")

    async def dismiss(self, patience: float) -> None:
        """Have an idle child exit as a program does, and kill it if that takes too long."""
        try:
            with suppress(OSError):
                self._writer.write_eof()
            with anyio.move_on_after(patience):
                await self._process.wait()
        finally:
            # The id of one that died while it was idle may be another's by now.
            await (self.kill() if self._process.returncode is None else self._close())

    async def kill(self) -> None:
        """It is dead when this returns, even if the call is cancelled."""
        # Also if it has just died, since the programs that it started may be running.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._close()

    async def _close(self) -> None:
        self._parent_pipe.close()
        self._writer.transport.abort()
        await ShieldedTask(self._process.aclose()).outcome()


def _fate(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"


def _close_parent_pipes() -> None:
    # A process that this one forks would otherwise keep the children alive.
    for parent_pipe in _parent_pipes:
        parent_pipe.close()


os.register_at_fork(after_in_child=_close_parent_pipes)
