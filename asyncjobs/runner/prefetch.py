"""Claiming short jobs a moment before their slots are free, so that they wait for no commit."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from time import monotonic

from ..core.model import JobRow
from ..runtime.alarm import Alarm
from .attempt import Attempt

# A job that has not started by then is handed back, since another runner may have room.
LONGEST_WAIT = 0.1
_MOST_PER_SLOT = 12
# So many commits' worth of jobs, which makes a commit's own cost a small part of the whole.
_COMMITS = 4
# Beside pages, it claims only for so many jobs a second, or so many at a time. A larger claim keeps
# the GIL from pages for milliseconds, and its objects bring on full garbage collections.
_PACE_BESIDE_PAGES = 10_000
_CLAIM_BESIDE_PAGES = 48
# Many pages keep commits far apart, and a backlog would then get less than its share of the loop.
_CLAIM_PER_PAGE = 4
# In seconds: for how long after a page it expects another.
_PAGES_EXPECTED_FOR = 60.0


def horizon(commit_time: float) -> float:
    """For how many seconds ahead to claim jobs."""
    return min(_COMMITS * commit_time, LONGEST_WAIT / 2)


class Prefetch:
    """Claimed jobs that wait for a slot, oldest first."""

    def __init__(self, slots: int, hand_back: Callable[[list[JobRow]], None]) -> None:
        self._slots = slots
        # When the app last began a page, and how many it has begun since the last claim.
        self.page_seen_at = -math.inf
        self.pages_seen = 0
        # How many jobs the next claim may bring, for free slots and ahead together.
        self.largest_claim = sys.maxsize
        self._hand_back = hand_back
        self._alarm = Alarm(self._check)
        # Each job with the time after which it must not start.
        self._jobs: deque[tuple[float, JobRow]] = deque()

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[JobRow]:
        return (row for _, row in self._jobs)

    def size_next_claim(self, commit_time: float, owed: int) -> None:
        """Set `largest_claim`, which never keeps back the jobs that are `owed` to pages."""
        pages, self.pages_seen = self.pages_seen, 0
        if monotonic() >= self.page_seen_at + _PAGES_EXPECTED_FOR:
            self.largest_claim = sys.maxsize
        else:
            paced = int(_PACE_BESIDE_PAGES * commit_time)
            self.largest_claim = max(_CLAIM_BESIDE_PAGES, paced, _CLAIM_PER_PAGE * pages, owed)

    def room(self, ended: Sequence[Attempt], commit_time: float) -> int:
        """How many more it should hold, at the pace of the attempts that have just ended."""
        if not ended:
            return 0
        pace = len(ended) / (monotonic() - min([attempt.created for attempt in ended]) + 1e-6)
        wanted = int(pace * horizon(commit_time))
        most = min(self._slots * _MOST_PER_SLOT, self.largest_claim - self._slots)
        return max(min(wanted, most) - len(self._jobs), 0)

    def add(self, rows: Sequence[JobRow]) -> None:
        stale_at = monotonic() + LONGEST_WAIT
        self._jobs.extend([(stale_at, row) for row in rows])
        self._alarm.ring_at(stale_at)

    def take(self) -> JobRow | None:
        if not self._jobs:
            return None
        # After a freeze the alarm is late, and others may have taken these jobs meanwhile.
        if self._jobs[0][0] < monotonic():
            self.hand_all_back()
            return None
        return self._jobs.popleft()[1]

    def hand_all_back(self) -> None:
        self._alarm.cancel()
        if rows := list(self):
            self._jobs.clear()
            self._hand_back(rows)

    def _check(self) -> None:
        if self._jobs and self._jobs[0][0] > monotonic():
            self._alarm.ring_at(self._jobs[0][0])
        else:
            self.hand_all_back()
