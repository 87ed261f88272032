"""Choosing the jobs that a runner gets from those that were found. There is no SQL here."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ....core import json_text
from ....core.model import JobRow
from ..chunking import RUNNER_BYTES
from .limits import TaskLimits

# A claim holds the write lock while it reads arguments and rewrites checkpoints, so it takes only
# so many bytes. Arguments that are stored apart are of unknown size, and count as this much.
_LARGE_ARGUMENTS = 2**16

# A task's id stands for its `concurrency` and `rate_limit`, and a name for a quota of the runner's.
_Limit = int | str
THREADS = "threads"
# The limits of tasks whose jobs need no free slot to be claimed.
_MAY_PREFETCH = ((), (THREADS,))
# A claim locks each group with limits that it meets, and PostgreSQL has only so many locks.
_LIMITED_GROUPS = {"limited groups": 500}


class Demand(NamedTuple):
    """What a runner asks for."""

    runner: int
    tasks: Mapping[int, TaskLimits]
    slots: int
    # How many more to prefetch. Only jobs that are small, unlimited and never rescued qualify.
    ahead: int
    # What is left of each quota that `TaskLimits.quotas` names.
    quotas: Mapping[str, int]
    # How many jobs the run rate allows.
    credit: int
    # Jobs that someone waits for, which need no credit, and nor do their children.
    awaited: list[int]
    # One job that has been ready for this long needs no credit either.
    max_wait: int | None
    # Jobs that this process must not start yet, and nor their children.
    held: list[int]
    # So much of the quota `THREADS` is for prefetched jobs, which wait for a thread.
    threads_ahead: int = 0
    # Jobs with and without a group take turns. This says whose turn is first.
    groups_first: bool = False
    # Tasks whose rate limits an earlier claim found used up, and until when.
    closed: Mapping[int, int] = {}
    # Jobs that are stored from this time on may be missing from `held`, and are left too.
    stored_before: int | None = None


class Search(NamedTuple):
    """Tasks to search together, how many jobs their limits allow, and how many to read."""

    tasks: list[int]
    allowed: int
    limit: int


class Choice:
    """Chooses jobs for one demand, keeping count of the room that is left.

    `room` says how many more jobs each task with a limit of its own may start.
    """

    def __init__(
        self, demand: Demand, tasks: Mapping[int, TaskLimits], room: Mapping[int, int]
    ) -> None:
        self._demand = demand
        self._bytes = 0
        self.slots = demand.slots
        # How many more jobs each limit allows.
        self.room: dict[_Limit, int] = dict(
            [*_LIMITED_GROUPS.items(), *demand.quotas.items(), *room.items()]
        )
        # Whether it passed over a job that another claim could take.
        self.more = False
        # Tasks that are alike in this, and in having groups, are searched with one query.
        self._limits_of: dict[int, tuple[_Limit, ...]] = {}
        self._alike: dict[tuple[object, ...], list[int]] = {}
        for task, task_limits in tasks.items():
            its_limits: tuple[_Limit, ...] = task_limits.quotas
            if task_limits.limits_groups:
                its_limits += tuple(_LIMITED_GROUPS)
            kind: tuple[object, ...] = its_limits, task_limits.has_groups
            if task in room:
                its_limits += (task,)
                # A limit that this claim cannot reach needs no search of its own.
                kind += (task if room[task] <= self.slots + 1 else None,)
            self._alike.setdefault(kind, []).append(task)
            self._limits_of[task] = its_limits

    def searches(self, count: int, only: int | None) -> Iterator[Search]:
        """Where to look for `count` jobs: in each set of tasks, or in `only` one."""
        for tasks in self._alike.values() if only is None else [[only]]:
            its_limits = self._limits_of[tasks[0]]
            limit = allowed = min([count, *(self.room[name] for name in its_limits)])
            if its_limits not in _MAY_PREFETCH:
                # These need slots. One more than fits shows where the next of them stands.
                limit = min(allowed, self.slots + 1)
            yield Search(tasks, allowed, limit)

    def in_turn(self, plain: list[JobRow], grouped: list[JobRow]) -> list[JobRow]:
        """Both lists as one, each in its own order. At equal priority they alternate.

        By age, a backlog on either side would starve the other, since a group's head is always new.
        """
        if not plain or not grouped:
            return plain or grouped
        places = []
        for side, jobs in enumerate(
            (grouped, plain) if self._demand.groups_first else (plain, grouped)
        ):
            ahead: Counter[int] = Counter()
            for job in jobs:
                ahead[job.priority] += 1
                places.append((-job.priority, ahead[job.priority], side, job))
        return [job for *_, job in sorted(places)]

    def take(self, candidates: Sequence[JobRow], count: int) -> list[JobRow]:
        """The first `count` candidates that can run beside one another."""
        taken: list[JobRow] = []
        keys: set[tuple[int, str]] = set()
        room = self.room
        for job in candidates:
            its_limits, key = self._limits_of[job.task], job.unique_key
            is_limited = its_limits not in _MAY_PREFETCH
            needs_slot = is_limited or job.rescues or job.checkpoint or not job.arguments
            if needs_slot or its_limits or key:
                if needs_slot and len(taken) >= self.slots:
                    break
                if (
                    (is_limited or job.rescues)
                    and THREADS in its_limits
                    and room[THREADS] <= self._demand.threads_ahead
                ):
                    # It needs a free thread, and later jobs must not keep them all busy.
                    room[THREADS] = 0
                if (
                    any(room[name] <= 0 for name in its_limits)
                    or (job.task, key) in keys
                    or self._bytes > RUNNER_BYTES
                ):
                    self.more = True
                    continue
                for name in its_limits:
                    room[name] -= 1
                if key:
                    keys.add((job.task, key))
                if job.checkpoint:
                    self._bytes += json_text.size(job.checkpoint)
                if not job.arguments:
                    self._bytes += _LARGE_ARGUMENTS
            taken.append(job)
            if len(taken) == count:
                break
        self.slots -= len(taken)
        return taken
