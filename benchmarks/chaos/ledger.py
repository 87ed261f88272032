"""What happened, written down outside the queue.

Every process appends to one file, so the order of its records is the order of events, and a record
survives `kill -9` as soon as it is written.
"""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

# A power of two in size, so that no record straddles two of the kernel's pages.
_RECORD = struct.Struct("<HHId")

# The event, the member that it happened to, the number of its job or page, and when.
Record = tuple[int, int, int, float]


class Event(IntEnum):
    ASKED = 1
    ACKNOWLEDGED = 2
    STARTED = 3
    FINISHED = 4
    CUT_SHORT = 5
    # Both the start and the finish of a job that takes no time.
    RAN = 6
    # These two are written just before the signal is sent.
    KILLED = 7
    TERMINATED = 8
    # A member logged an exception that no fault accounts for.
    BROKE = 9
    # `job.step` has returned.
    RECORDED = 10
    SIGNAL_REPEATED = 11
    SIGNAL_MISSED = 12
    # Written just before a job is cancelled or purged.
    WITHDRAWN = 13
    # The periodic check found a key or a group blocked with nothing running.
    UNBLOCKED = 14


class Ledger:
    """One member's way to write, for as long as its process lasts."""

    def __init__(self, path: Path, member: int) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._member = member

    def write(self, event: Event, number: int = 0, member: int | None = None) -> None:
        record = _RECORD.pack(event, member or self._member, number, time.monotonic())
        os.write(self._descriptor, record)

    @contextmanager
    def running(self, number: int) -> Iterator[None]:
        self.write(Event.STARTED, number)
        ending = Event.CUT_SHORT
        try:
            yield
            ending = Event.FINISHED
        finally:
            self.write(ending, number)


def read(path: Path) -> Iterator[Record]:
    return _RECORD.iter_unpack(path.read_bytes())
