"""Jobs claimed a moment before their slots are free, so that short jobs do not wait for commits."""

from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

from ..alarm import Alarm
from ..model import JobRow
from .attempt import Attempt

# A job that has not started by then is given back, since another runner may have room.
LONGEST_WAIT = 0.1
_MOST_PER_SLOT = 12
# So many commits' worth of jobs, which makes a commit's own cost a small part of the whole.
_COMMITS = 4


class Reserve:
    def __init__(self, slots: int, give_back: Callable[[list[JobRow]], None]) -> None:
        self._most = slots * _MOST_PER_SLOT
        self._give_back = give_back
        self._alarm = Alarm(self._check)
        self.commit_time = 0.0
        # Each job with the time after which it must not start.
        self.jobs: deque[tuple[float, JobRow]] = deque()

    def room(self, ended: Sequence[Attempt]) -> int:
        """How many more it should hold, at the pace of the attempts that have just ended."""
        if not ended:
            return 0
        pace = len(ended) / (monotonic() - min([attempt.created for attempt in ended]) + 1e-6)
        wanted = int(pace * min(_COMMITS * self.commit_time, LONGEST_WAIT / 2))
        return max(min(wanted, self._most) - len(self.jobs), 0)

    def add(self, rows: Sequence[JobRow]) -> None:
        stale_at = monotonic() + LONGEST_WAIT
        self.jobs.extend([(stale_at, row) for row in rows])
        self._alarm.ring_at(stale_at)

    def take(self) -> JobRow | None:
        # After a freeze the alarm is late, and others may have taken these jobs meanwhile.
        if self.jobs[0][0] < monotonic():
            self.empty()
            return None
        return self.jobs.popleft()[1]

    def empty(self) -> None:
        self._alarm.cancel()
        if self.jobs:
            rows = [row for _, row in self.jobs]
            self.jobs.clear()
            self._give_back(rows)

    def _check(self) -> None:
        if self.jobs and self.jobs[0][0] > monotonic():
            self._alarm.ring_at(self.jobs[0][0])
        else:
            self.empty()
