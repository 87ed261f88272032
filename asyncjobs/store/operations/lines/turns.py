"""The claim's check of groups: they take turns, each within its own limits.

A claim that meets a group's head may take more jobs from behind it, and then puts the group's next
job at the back of the queue. A group that may start no more is left with no head at all.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest

from ....core.groups import GroupRow
from ....core.model import ITS_KEY, ITS_TURN_IN_GROUP, JobRow, as_job
from ...sql import CHUNK, Operation, Query, Transaction
from .. import rows
from ..claims.limits import TaskLimits
from . import groups, lines
from .lines import NEXT_IN_GROUP, QUEUED_IN_GROUP, RUNNING_IN_GROUP, Line

_OTHER_HEADS = f"{QUEUED_IN_GROUP} AND id <> line.head LIMIT :limit FOR UPDATE SKIP LOCKED"
_FOLLOWERS = f"{NEXT_IN_GROUP} LIMIT :limit FOR UPDATE SKIP LOCKED"
# A job that was enqueued by itself is queued, and may be met before those that are ahead of it.
_AHEAD_OF_HEAD = """ AND (found.priority > line.priority
    OR (found.priority = line.priority AND +found.id < line.head))"""
# A group's use is counted from its jobs, so no crash can leak it.
_RUNNING = f"""SELECT task, group_key, (SELECT count(*) FROM (
    SELECT id FROM asyncjobs_jobs
    WHERE {RUNNING_IN_GROUP} AND +awaits <> {ITS_KEY} {{}}
) AS running) FROM :lines AS line"""


class Turns:
    """The groups whose heads one search has met. Call `offer`, claim some jobs, then `finish`."""

    def __init__(
        self, tx: Transaction, limits: Mapping[int, TaskLimits], heads: Sequence[JobRow]
    ) -> None:
        self._tx = tx
        self._limits = limits
        self._heads: dict[Line, JobRow] = {}
        for job in heads:
            self._heads.setdefault(_line(job), job)
        self._has_limits = any(limits[task].limits_groups for task in {job.task for job in heads})
        self._stored: dict[Line, GroupRow] = {}
        # How many jobs each group may start.
        self._room: dict[Line, int] = {}
        # A group has more jobs of this priority than it offered, so none below it may start yet.
        self.least_priority: float = -math.inf
        # Whether another runner was at one of the groups, which this one had to leave alone.
        self.was_contended = False
        # Whether a group's limit keeps jobs back, and whether asking again may give more.
        self.limited = self.more = False

    def offer(self, count: int, runner: int, held: Sequence[int]) -> Operation[list[JobRow]]:
        """About `count` jobs that may start, as claimed by `runner`: one of each group in turn."""
        yield from self._find_room(count)
        if not self._heads:
            return []
        yield from self._block_other_heads()
        heads = {line: head for line, head in self._heads.items() if self._room[line] > 0}
        top = max([head.priority for head in heads.values()], default=0)
        offered: list[JobRow] = []
        # The groups whose jobs are most urgent share the whole count, and the others what is left.
        for is_urgent in (True, False):
            some = {at: head for at, head in heads.items() if (head.priority == top) == is_urgent}
            if some and self.least_priority < top:
                offered += yield from self._in_turn(some, count - len(offered), runner, held)
        return sorted(offered, key=lambda job: -job.priority)

    def offer_only_heads(self) -> Operation[list[JobRow]]:
        """Those of the jobs that were met that may start, wherever they stand in their groups."""
        yield from self._find_room(1 + len(self._heads))
        return [head for line, head in self._heads.items() if self._room[line] > 0]

    def finish(self, taken: Sequence[JobRow], turn: int) -> Operation[None]:
        """Note the claimed jobs, and give each open group that was served a head at `turn`."""
        served = Counter([_line(job) for job in taken if job.group_key])
        closed = {line for line, room in self._room.items() if room <= served.get(line, 0)}
        claimed = {job.id for job in taken}
        passed_over = [
            head.id
            for line, head in self._heads.items()
            if (line in served or line in closed) and head.id not in claimed
        ]
        blocked = yield from lines.block(passed_over, ITS_TURN_IN_GROUP)
        continued = yield from lines.give_turns(served.keys() - closed, turn)
        yield from self._save(served, closed)
        self.limited = bool(closed)
        self.more |= bool(blocked or continued)

    def _in_turn(
        self, heads: Mapping[Line, JobRow], count: int, runner: int, held: Sequence[int]
    ) -> Operation[list[JobRow]]:
        """These heads, and as many jobs from behind them as make about `count` in all."""
        firsts = list(heads.values())
        heads_suffice = len(heads) >= count
        share = 1 if heads_suffice else min(-(-count // len(heads)), max(self._room.values()))
        wanted = self._tx.for_each_line(_FOLLOWERS) + _AHEAD_OF_HEAD * heads_suffice
        found = yield Query(
            f"{rows.SELECT_AS_CLAIMED} WHERE id IN (SELECT found.id {wanted}) FOR UPDATE",
            lines=lines.as_groups(
                heads, head=[job.id for job in firsts], priority=[job.priority for job in firsts]
            ),
            limit=share,
            runner=runner,
            now=self._tx.now,
        )
        if not found:
            return firsts
        jobs, unwanted = {line: [head] for line, head in heads.items()}, set(held)
        for job in map(as_job, found):
            if job.id not in unwanted and job.parent not in unwanted:
                jobs[job.task, job.group_key or ""].append(job)
        for line, its_jobs in jobs.items():
            its_jobs.sort(key=_place_in_group)
            del its_jobs[self._room[line] :]
            if share < len(its_jobs) < self._room[line]:
                self.least_priority = max(self.least_priority, its_jobs[-1].priority)
        in_turn = filter(None, chain.from_iterable(zip_longest(*jobs.values())))
        return sorted(in_turn, key=lambda job: -job.priority)

    def _find_room(self, count: int) -> Operation[None]:
        limits, now = self._limits, self._tx.now
        if self._has_limits:
            limited = {str(line): line for line in self._heads if limits[line[0]].limits_groups}
            locked = yield from self._tx.try_locks(list(limited))
            self._leave_alone([limited[name] for name in limited.keys() - locked])
        self._stored, busy = yield from groups.try_lock(self._tx, self._heads)
        self._leave_alone(busy)
        # One more than any claim takes, so that only a limit can use it up.
        self._room = dict.fromkeys(self._heads, count + 1)
        for line in self._heads if self._has_limits else self._stored:
            group = self._stored.get(line) or GroupRow(*line)
            self._room[line] = group.allows(limits[line[0]].group_rate, now, count + 1)
        if concurrent := [line for line in self._heads if limits[line[0]].group_concurrency]:
            for line, free in (yield from self._free_places(concurrent, "")).items():
                self._room[line] = min(self._room[line], free)

    def _leave_alone(self, busy: Collection[Line]) -> None:
        for line in busy:
            del self._heads[line]
            self.was_contended = True

    def _free_places(self, wanted: Sequence[Line], lock: str) -> Operation[dict[Line, int]]:
        found = yield Query(_RUNNING.format(lock), lines=lines.as_groups(wanted))
        return {
            (task, group_key): (self._limits[task].group_concurrency or 0) - running
            for task, group_key, running in found
        }

    def _block_other_heads(self) -> Operation[None]:
        """Every enqueue queues a job of its own, but a group has only one turn."""
        found = yield Query(
            f"SELECT found.id {self._tx.for_each_line(_OTHER_HEADS)}",
            lines=lines.as_groups(self._heads, head=[job.id for job in self._heads.values()]),
            limit=max(CHUNK // len(self._heads), 2),
        )
        self.more = bool((yield from lines.block([job for (job,) in found], ITS_TURN_IN_GROUP)))

    def _save(self, served: Mapping[Line, int], closed: set[Line]) -> Operation[None]:
        """Count starts, and see to it that something will open each closed group again."""
        now, full = self._tx.now, []
        changed: list[GroupRow] = []
        fresh: list[GroupRow] = []
        counted = served.keys() if self._has_limits else served.keys() & self._stored
        for line in closed.union(counted):
            rate, group = self._limits[line[0]].group_rate, self._stored.get(line)
            if rate or group:
                old = group or GroupRow(*line)
                if (group := old.after_starts(served[line], rate, now)) != old:
                    (changed if line in self._stored else fresh).append(group)
            if not served[line] and (group is None or group.allows(rate, now, 1) > 0):
                full.append(line)
        yield from groups.save(changed)
        yield from groups.add(fresh)
        if full:
            # A running job that is locked here ends after this commit, and so advances the line.
            free = yield from self._free_places(full, "FOR UPDATE SKIP LOCKED")
            if unsure := [line for line in full if free[line] > 0]:
                self._tx.retry_later(partial(lines.advance_groups, lines=unsure))


def _line(job: JobRow) -> Line:
    return job.task, job.group_key or ""


def _place_in_group(job: JobRow) -> tuple[int, int]:
    return -job.priority, job.id
