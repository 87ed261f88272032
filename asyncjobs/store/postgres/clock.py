"""The server's clock, which is the only one that all machines share."""

from collections.abc import Callable
from time import monotonic_ns

from ...core.model import SECOND

# How long a statement may take to reach the server, beyond the usual, with its time still good.
_LEEWAY = SECOND // 20


class Clock:
    """The server's time as last read, carried on by this machine's steady clock.

    It moves only as far as a reading proves that it must, so a slow answer does not set it back.
    """

    def __init__(self, offset: Callable[[], int]) -> None:
        self.offset = offset
        self._ahead = self._round_trip = 0

    def set(self, now: int, asked_at: int) -> None:
        """The server has just said `now`, to a question of the steady time `asked_at`."""
        answered_at = steady()
        if not now - answered_at <= self._ahead <= now - asked_at:
            self._ahead = now - answered_at
        self._round_trip = answered_at - asked_at

    def at_server(self) -> int:
        """Its time, without the offset of tests."""
        return steady() + self._ahead

    def now(self) -> int:
        return steady() + self._ahead + self.offset()

    @property
    def tolerance(self) -> int:
        """By how much the server's time may have passed `at_server` when a statement arrives."""
        return _LEEWAY + min(self._round_trip, SECOND // 4)


def steady() -> int:
    return monotonic_ns() // 1000
