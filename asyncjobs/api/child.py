"""The program of a child process, which runs the attempts of `process=True` tasks one by one.

An attempt finds here what it would in its runner: a thread of anyio's, and its queue open on that
thread's event loop. The queue connects only when the attempt first uses it.
"""

import asyncio
import inspect
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import anyio.to_thread

from ..core.errors import UsageError
from ..engine import secret_arguments
from ..engine.definition import Definition, define
from ..engine.engine import Engine
from ..engine.session import Session
from ..runner import attempt_errors
from ..runner.processes import messages
from ..runner.processes.messages import Began, Progress, Raised, Returned, Run, Start
from ..runner.processes.priority import lower_priority
from ..runner.threads import call_plain
from ..runtime import forks
from ..runtime.current import current_attempt
from .queue import JobQueue
from .running_job import RunningJob

# A loop that reports every step must not keep the runner's event loop busy. In seconds.
_PROGRESS_EVERY = 0.1


class _RunnerSocket:
    """The child's end of the socket."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._incoming = open(descriptor, "rb", closefd=False)  # noqa: SIM115 - for good
        self._lock = threading.Lock()
        # A process that a job forks would otherwise hide this one's death from the runner.
        os.register_at_fork(after_in_child=self._socket.close)

    def send(self, message: object) -> None:
        with self._lock, suppress(OSError):
            self._socket.sendall(messages.pack(message))

    def receive(self) -> Any:
        """The next message, or `None` when there will be no more."""
        if not (header := self._incoming.read(messages.LENGTH.size)):
            return None
        [length] = messages.LENGTH.unpack(header)
        return messages.unpack(self._incoming.read(length))


class _Attempt:
    """What `current_job()` finds here. It is never asked to stop, since its runner kills it."""

    is_stopping = False

    def __init__(
        self, runner: _RunnerSocket, session: Session, definition: Definition, run: Run
    ) -> None:
        self._runner = runner
        self._unsent: Progress | None = None
        self._sending = threading.Lock()
        self._next_report = 0.0
        self.loop = session.loop
        self.definition = definition
        self.is_running = True
        self.row = run.row
        self.job = _JobInChild(session, self)

    @property
    def workflow(self) -> Any:
        raise UsageError(
            "a job with process=True takes no steps: make it the child of an async task, with "
            "`await job.run(name, task.call(...))`"
        )

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        return await anyio.to_thread.run_sync(call_plain, function)

    def report(self, progress: Progress) -> None:
        self._unsent = progress
        if monotonic() >= self._next_report:
            self.send_progress()

    def send_progress(self) -> None:
        with self._sending:
            progress, self._unsent = self._unsent, None
            if progress is not None and self.is_running:
                self._next_report = monotonic() + _PROGRESS_EVERY
                self._runner.send(progress)


class _JobInChild(RunningJob):
    """A running job whose queue may not have connected yet, and whose runner is elsewhere."""

    __slots__ = ()
    _attempt: _Attempt

    @property
    def arguments(self) -> dict[str, Any]:
        signature = self._attempt.definition.signature
        return secret_arguments.decoded(
            self._row.arguments, signature.secret, signature.decode_arguments
        )

    def set_progress(self, *args: Any, **kwargs: Any) -> None:
        super().set_progress(*args, **kwargs)
        # As it was checked, since the runner could not unpickle a number of numpy's, say.
        row = self._row
        self._attempt.report(
            Progress(row.progress or 0, json.loads(row.progress_message or "null"))
        )

    async def save_checkpoint(self, value: object) -> None:
        await self._session.make_ready()
        await super().save_checkpoint(value)


class _Child:
    """Serves one runner until that dismisses it."""

    def __init__(self, runner: _RunnerSocket) -> None:
        self._runner = runner
        # For a function whose queue its app makes only later, as a factory does.
        self._spare_engine = JobQueue().engine
        self._tasks: dict[str, tuple[Engine, Definition]] = {}
        self._sessions: dict[Engine, Session] = {}

    def load(self, run: Run) -> None:
        """Import the task. Raises whatever the app's modules do."""
        found = run.origin.load()
        for engine in Engine.instances:
            definition = engine.definitions.get(run.handle)
            if definition and definition.origin and definition.origin[:2] == run.origin[:2]:
                break
        else:
            if not inspect.isroutine(found):
                raise UsageError(
                    f"importing {run.origin.module.file} in a child process did not define the "
                    f"task {run.handle}: define it whenever that module is imported"
                )
            same = [each for each in Engine.instances if run.is_of_queue_made_at(each.made_at)]
            engine = same[0] if len(same) == 1 else self._spare_engine
            definition = define(found, {"name": run.handle, "secret": run.secret})
        self._tasks[run.handle] = engine, definition

    async def serve(self, run: Run | None) -> Run | None:
        """Make attempts, until one needs an import, which is returned, or there are no more."""
        while run is not None and run.handle in self._tasks:
            ending = await self._attempt(*self._tasks[run.handle], run)
            # What is still in a buffer would be lost if a later attempt were killed.
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            self._runner.send(ending)
            run = await anyio.to_thread.run_sync(self._runner.receive)
        return run

    async def _attempt(self, engine: Engine, definition: Definition, run: Run) -> Returned | Raised:
        if engine not in self._sessions:
            engine.set_database(run.url)
            engine.require_existing()
            self._sessions[engine] = engine.acquire_lazily()
        session = self._sessions[engine]
        session.store.clock_offset = run.clock_offset
        session.catalog.assume(run.row.task, run.handle, run.secret)
        attempt = _Attempt(self._runner, session, definition, run)
        self._runner.send(Began())
        calling = asyncio.create_task(_call(attempt))
        while not calling.done():
            await asyncio.wait([calling], timeout=_PROGRESS_EVERY)
            attempt.send_progress()
        attempt.is_running = False
        if isinstance(calling.result(), Raised) and not session.is_ready:
            # If it failed to open, it would go on failing.
            await engine.release(self._sessions.pop(engine))
        return calling.result()

    async def close(self) -> None:
        for engine, session in self._sessions.items():
            await engine.release(session)


async def _call(attempt: _Attempt) -> Returned | Raised:
    current_attempt.set(attempt)
    definition = attempt.definition
    try:
        args, kwargs = definition.signature.decode_call(attempt.row.arguments)
        value = await attempt.in_thread(partial(definition.function, *args, **kwargs))
        # A plain decorator around an `async def` has only made the coroutine so far.
        value = await value if inspect.isawaitable(value) else value
        return Returned(attempt_errors.stored_result(definition, value))
    except BaseException as error:
        return Raised.of(attempt_errors.from_users_code(attempt_errors.unwrapped(error)))


def main(socket_descriptor: int, parent_pipe: int) -> None:
    os.set_inheritable(parent_pipe, False)
    lower_priority()
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    # A supervisor may signal every process of the app. The runner then gives the job its grace.
    # Not SIG_IGN, which the programs that a job starts would inherit.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: None)
    runner = _RunnerSocket(socket_descriptor)
    forks.protected.add(runner)
    start: Start = runner.receive()
    sys.path[:], sys.argv[:] = start
    child = _Child(runner)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop:
        loop.get_loop().add_reader(parent_pipe, os.killpg, 0, signal.SIGKILL)
        run = runner.receive()
        while run is not None:
            try:
                # While the loop is not running, as a module may run one of its own.
                child.load(run)
            except BaseException as error:
                runner.send(Raised.of(error))
                break
            run = loop.run(child.serve(run))
        loop.run(child.close())
