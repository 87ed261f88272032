"""What a runner and its child process tell each other.

Messages are pickled, each after its length. They travel only on a socket that the two alone hold,
and nothing that is stored is ever unpickled.
"""

import io
import pickle
import struct
import sys
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from ...core.errors import Fail, Snooze
from ...core.model import JobRow
from ...engine.module_lines import ModuleLine
from ...engine.origins import SCRIPT_IN_CHILD, Origin

LENGTH = struct.Struct("!Q")


class Start(NamedTuple):
    """The runner's first message: what a child needs to import as the runner does."""

    path: list[str]
    argv: list[str]


class Run(NamedTuple):
    """Asks for one attempt. The child answers with `Returned` or `Raised` in the end."""

    origin: Origin
    handle: str
    secret: frozenset[str]
    row: JobRow
    url: str
    queue_made_at: ModuleLine | None
    # How far a test has moved the queue's clock, in microseconds.
    clock_offset: int

    def is_of_queue_made_at(self, line: ModuleLine | None) -> bool:
        return line is not None and line.is_at(self.queue_made_at)


class Began(NamedTuple):
    """The child has imported the function, and calls it now."""


class Progress(NamedTuple):
    """What the job last gave to `set_progress`."""

    fraction: float
    message: str | None


class Returned(NamedTuple):
    """A result, as it is stored."""

    text: str | None


class ProcessTraceback(Exception):
    """The cause of an error from another process, which shows where it was raised there."""


class Raised(NamedTuple):
    """An error. One that does not survive pickling comes back under its name, with its message."""

    pickled: bytes
    name: str
    message: str
    is_final: bool
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        if isinstance(error, Snooze):
            # A subclass may not survive pickling, and would then count as an error.
            error = Snooze(error.seconds, whole_group=error.whole_group)
        details = traceback.TracebackException.from_exception(error, compact=True)
        pickled = b""
        with suppress(Exception):
            pickled = pickle.dumps(error)
        name, text = type(error).__name__, "".join(details.format())
        return cls(pickled, name, str(details), isinstance(error, Fail), text)

    def rebuilt(self) -> Exception:
        error: Exception | None = None
        with suppress(Exception):
            copy = unpack(self.pickled)
            # A constructor that builds the message would have built it twice. And what would end
            # a process, as KeyboardInterrupt does, must not end the runner's.
            error = copy if isinstance(copy, Exception) and str(copy) == self.message else None
        if error is None:
            error = type(self.name, (Fail if self.is_final else Exception,), {})(self.message)
        error.__cause__ = ProcessTraceback("\n" + self.traceback.rstrip())
        return error


class _Unpickler(pickle.Unpickler):
    """Imports nothing, which would block pages to load a library that only a child needs."""

    def find_class(self, module: str, name: str) -> Any:
        # A script has another name in a child.
        module = "__main__" if module == SCRIPT_IN_CHILD else module
        if module not in sys.modules:
            raise pickle.UnpicklingError(f"{module} is not imported here")
        return super().find_class(module, name)


def pack(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body


def unpack(body: bytes) -> Any:
    return _Unpickler(io.BytesIO(body)).load()
