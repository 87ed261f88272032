"""`run --procs`: child processes, each joined to its parent by a socket.

A child sends a line of JSON when its app has started, one for each attempt, and one when it ends.
The parent sends a byte when all have started, and another to ask for a clean shutdown. The socket's
end means that the parent is dead, and ends the child at once.
"""

import asyncio
import json
import os
import socket
import sys
import threading
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

import anyio

from ..core.errors import UsageError
from . import stopping, terminal
from .run_report import DIED, SIGNAL, Attempted, Ended, Report

# The first of these that any child gives is why the whole run ended.
_PRECEDENCE = (DIED, SIGNAL, "time-limit", "none-ready", "job-limit")
_STARTED = "Started"
_GO, _STOP = b"g", b"s"


class Parent:
    """A child's end of the socket."""

    def __init__(self, descriptor: int, stop: asyncio.Event) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        # A process that a job forks would otherwise hide this one's death from the parent.
        os.register_at_fork(after_in_child=self._socket.close)
        self._go = asyncio.Event()
        loop, events = asyncio.get_running_loop(), {_GO: self._go, _STOP: stop}

        # On a thread, so that a job which blocks the loop does not outlive the parent.
        def listen() -> None:
            with suppress(ConnectionError):
                while word := self._socket.recv(1):
                    with suppress(RuntimeError):
                        loop.call_soon_threadsafe(events[word].set)
            os._exit(1)

        threading.Thread(target=listen, name="asyncjobs-parent", daemon=True).start()

    def send(self, message: Attempted | Ended | str) -> None:
        """Send an attempt, the end of the run, or the message of an error."""
        self._send(type(message).__name__, message)

    async def wait_for_siblings(self) -> None:
        """Begin together, or the first to have started would take all of a few jobs."""
        self._send(_STARTED, None)
        await self._go.wait()

    def _send(self, kind: str, message: object) -> None:
        with suppress(ConnectionError):
            self._socket.sendall(json.dumps([kind, message]).encode() + b"\n")


async def run_in_children(args: Namespace, stop: asyncio.Event, report: Report) -> Ended:
    """Share the run among `--procs` children. Raises `UsageError` for an error of theirs."""
    began, failed = monotonic(), 0
    while True:
        seconds = None if args.maxtime is None else max(args.maxtime - (monotonic() - began), 0)
        left = None if args.maxjobs is None else args.maxjobs - report.attempts
        shares = _shares(left, args.procs)
        started = asyncio.Barrier(len(shares) or 1)
        children = [
            _run_child(_command(args, share, seconds), started, stop, report) for share in shares
        ]
        endings = []
        for result in await asyncio.gather(*children, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            endings.append(result)
        failed += sum(each.failed for each in endings)
        reasons = {each.reached for each in endings}
        reached = min(reasons, key=_PRECEDENCE.index)
        # A limit may have kept one child from its share while another used up its own. Then jobs
        # are left, and so is part of --maxjobs: share that out again.
        if reached != "none-ready" or "job-limit" not in reasons:
            return Ended(reached, failed)


def _shares(jobs: int | None, processes: int) -> list[int | None]:
    """Each child's `--maxjobs`. With fewer jobs than processes, there are fewer children."""
    if jobs is None:
        return [None] * processes
    even = ((jobs + each) // processes for each in range(processes))
    return [share for share in even if share]


def _command(args: Namespace, jobs: int | None, seconds: float | None) -> list[str]:
    values = {
        "--app": args.app,
        "--type": args.types and ",".join(args.types),
        "--concurrency": args.concurrency,
        "--threads": args.threads,
        "--maxjobs": jobs,
        "--maxtime": None if seconds is None else f"{seconds:.3f}",
    }
    flags = {"--wait": args.wait, "--nothrottle": args.nothrottle}
    return [
        *(sys.executable, "-m", "asyncjobs", "run"),
        *(f"{name}={value}" for name, value in values.items() if value is not None),
        *(name for name, given in flags.items() if given),
    ]


async def _run_child(
    command: list[str], started: asyncio.Barrier, stop: asyncio.Event, report: Report
) -> Ended:
    ours, theirs = socket.socketpair()
    with theirs:
        child = await anyio.open_process(
            [*command, f"--parent-socket={theirs.fileno()}"],
            stdin=asyncio.subprocess.DEVNULL,
            stdout=sys.stdout,
            stderr=None,
            pass_fds=[theirs.fileno()],
            # Ctrl-C reaches the parent alone, which passes it on once.
            start_new_session=True,
        )
    reader, writer = await asyncio.open_unix_connection(sock=ours)

    async def pass_on_stop() -> None:
        await stop.wait()
        writer.write(_STOP)

    async def begin_together() -> None:
        await stopping.unless(stop, started.wait())
        if not stop.is_set():
            writer.write(_GO)

    passing_on = asyncio.create_task(pass_on_stop())
    ended = None
    try:
        ended = await _read_messages(reader, report, begin_together)
    finally:
        if ended is None or ended.reached == SIGNAL:
            # Going on with fewer processes would hide the loss from whatever supervises this one.
            stop.set()
        # The child must not block on a full socket while it shuts down.
        draining = asyncio.create_task(_drain(reader))
        await child.wait()
        passing_on.cancel()
        draining.cancel()
        writer.close()
    if ended is None:
        terminal.note(f"Process {child.pid} died with status {child.returncode}.")
        return Ended(DIED)
    return ended


async def _read_messages(
    reader: asyncio.StreamReader, report: Report, on_started: Callable[[], Awaitable[None]]
) -> Ended | None:
    with suppress(asyncio.IncompleteReadError, ConnectionResetError):
        while True:
            kind, message = json.loads(await reader.readuntil())
            if kind == Attempted.__name__:
                report.add(Attempted(*message))
            elif kind == _STARTED:
                await on_started()
            elif kind == Ended.__name__:
                return Ended(*message)
            else:
                raise UsageError(message)
    return None


async def _drain(reader: asyncio.StreamReader) -> None:
    with suppress(ConnectionError):
        while await reader.read(2**16):
            pass
