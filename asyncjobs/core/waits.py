"""What a sleeping job waits for, as kept in `JobRow.waits_for`."""

import json
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

# A job that wakes, or looks at its waits, goes through all of them. Beyond so many, it rests this
# many seconds for each in between, or children that end one by one would take quadratic time.
_FEW_WAITS, _REST_PER_WAIT = 50, 0.002


def rest_after(waits: int) -> float:
    """How many seconds to leave a job alone that has just gone through so many waits."""
    return max(waits - _FEW_WAITS, 0) * _REST_PER_WAIT


class WhenDue(IntEnum):
    """What happens when a job that waits for children reaches its `run_at`."""

    WAKE = 0
    # It is a deadline: the children are cancelled, and the job wakes when they have stopped.
    CANCEL_CHILDREN = 1
    # They have had their time to stop.
    ABANDON_CHILDREN = 2


class Waits(NamedTuple):
    """Any one of these wakes the job. A failed job keeps here what its retry must repeat."""

    # For people.
    words: str = ""
    # When it wakes in any case.
    until: int | None = None
    # As stored.
    signals: Sequence[str] = ()
    # The first and last id of each set of children. A set counts when all of it has ended.
    children: Sequence[Sequence[int]] = ()
    when_due: int = WhenDue.WAKE
    # Whether a retry forgets the steps that were recorded.
    starts_over: bool = False
    # When it fell asleep, which its history does not say.
    since: int | None = None

    @classmethod
    def read(cls, text: str | None) -> "Waits":
        # A later release that runs beside this one may have added fields.
        return cls(*json.loads(text or "[]")[: len(cls._fields)])

    def as_text(self) -> str:
        return json.dumps(self, separators=(",", ":"))
