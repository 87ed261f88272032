"""What holds a whole group back: a pause, a snooze, or its rate limit."""

import json
from typing import NamedTuple

# Beyond this many, neighbouring starts are remembered as one, until the later of their times.
_MOST_ENTRIES = 64
_as_json = json.JSONEncoder(separators=(",", ":")).encode


class GroupRow(NamedTuple):
    """A group of a task. It is stored only while it has something to remember."""

    task: int
    group_key: str
    paused: int = 0
    snoozed_until: int = 0
    # When to let its next job go, or else to forget it.
    wake_at: int | None = None
    # Pairs of a time and a number: so many starts count against its rate limit until then.
    starts: str = "[]"

    def allows(self, rate: tuple[int, int] | None, now: int, most: int) -> int:
        """How many of `most` jobs may start now."""
        if self.paused or self.snoozed_until > now:
            return 0
        if rate is None:
            return most
        return min(most, rate[0] - sum(count for _, count in self._counted(now, rate[1])))

    def after_starts(self, started: int, rate: tuple[int, int] | None, now: int) -> "GroupRow":
        """The group once a claim has started so many of its jobs, which may be none."""
        if rate is None:
            return self.resting(now)
        most, window = rate
        counted = self._counted(now, window) + [[now + window, started]] * bool(started)
        if len(counted) > _MOST_ENTRIES:
            at = min(range(_MOST_ENTRIES), key=lambda at: counted[at + 1][0] - counted[at][0])
            counted[at + 1][1] += counted[at][1]
            del counted[at]
        group = self._replace(starts=_as_json(counted))
        if self.paused or sum(count for _, count in counted) < most:
            return group.resting(now)
        return group._replace(wake_at=max(counted[0][0], self.snoozed_until))

    def resting(self, now: int) -> "GroupRow":
        """The group while no job is known to wait for its rate limit."""
        if self.paused:
            return self._replace(wake_at=None)
        if self.snoozed_until > now:
            return self._replace(wake_at=self.snoozed_until)
        last = max((until for until, _ in json.loads(self.starts)), default=now)
        return self._replace(wake_at=last if last > now else None)

    @property
    def is_forgettable(self) -> bool:
        return self.wake_at is None and not self.paused

    def _counted(self, now: int, window: int) -> list[list[int]]:
        # After the clock was set back, starts would seem to count for longer than a window.
        stored = json.loads(self.starts)
        return [[min(until, now + window), count] for until, count in stored if until > now]
