"""Choosing the jobs that a runner gets: higher priority first, then oldest, within every limit."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ...core.model import QUEUED, RUNNING, SECOND, JobRow
from ..sql import Change, Operation, Query, Transaction
from . import backlog, children, limits, rows
from .chunking import RUNNER_BYTES
from .limits import TaskLimits

_NO_TWIN_RUNS = f"""AND (job.unique_key IS NULL OR (
    SELECT id FROM asyncjobs_jobs AS twin
    WHERE twin.state = {RUNNING} AND twin.task = job.task AND twin.unique_key = job.unique_key
) IS NULL)"""
_NOT_HELD = " AND NOT (+job.id IN :held OR coalesce(job.parent, 0) IN :held)"
# A job may have been stored this long after the transaction that sees it began.
_OVERLAP = 10 * SECOND
# A claim holds the write lock while it reads arguments and rewrites checkpoints, so it takes only
# so many bytes. Arguments that are stored apart are of unknown size, and count as this much.
_LARGE_ARGUMENTS = 2**16

# A task's id stands for its `concurrency` and `rate_limit`, and a name for a quota of the runner's.
_Limit = int | str
THREADS = "threads"

_AS_CLAIMED = {
    "state": str(RUNNING),
    "attempt": "attempt + 1",
    "claim": "claim + 1",
    "runner": ":runner",
    "started_at": ":now",
}
_SELECT_AS_CLAIMED = "SELECT {} FROM asyncjobs_jobs".format(
    ", ".join(_AS_CLAIMED.get(column, column) for column in rows.COLUMN_NAMES)
)
_CLAIM = "UPDATE asyncjobs_jobs SET {} WHERE id IN :ids".format(
    ", ".join(f"{column} = {value}" for column, value in _AS_CLAIMED.items())
)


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


class Claim(NamedTuple):
    """What a runner gets: its jobs, by the part of the `Demand` that each answers."""

    awaited: list[JobRow]
    on_credit: list[JobRow]
    overdue: list[JobRow]
    # A limit or a quota kept back jobs that may be ready.
    limited: bool
    # Asking again at once may give more.
    more: bool
    # How long until time alone may make another job claimable.
    claim_again_in: int | None

    @property
    def jobs(self) -> list[JobRow]:
        return self.awaited + self.on_credit + self.overdue


def claim(tx: Transaction, demand: Demand) -> Operation[Claim]:
    """Mark as running, and return, the jobs that `demand` and every limit allow."""
    survey = yield from backlog.survey(tx)
    tasks = {task: demand.tasks[task] for task in survey.tasks if task in demand.tasks}
    room = yield from limits.room(tx, tasks)
    # A job whose window is full is no more ready than a delayed one.
    for task in [task for task, window in room.windows.items() if window.room <= 0]:
        del tasks[task]
    picker = _Picker(tx, demand, tasks, room.jobs)
    awaited = yield from picker.awaited()
    on_credit = yield from picker.first(demand.credit)
    overdue, next_overdue = yield from picker.overdue()
    yield from limits.record_starts(tx, awaited + on_credit + overdue, room)
    openings = [each.opens_at for task, each in room.windows.items() if picker.room[task] <= 0]
    times = [at for at in (survey.next_due, next_overdue, *openings) if at is not None]
    claim_again_in = min(times) - tx.now if times else None
    return Claim(awaited, on_credit, overdue, picker.limited, picker.more, claim_again_in)


class _Picker:
    """Claims jobs for one demand, keeping count of the room that is left."""

    def __init__(
        self,
        tx: Transaction,
        demand: Demand,
        tasks: Mapping[int, TaskLimits],
        room: Mapping[int, int],
    ) -> None:
        self._tx = tx
        self._demand = demand
        self._slots = demand.slots
        self._bytes = 0
        # How many more jobs each limit allows.
        self.room: dict[_Limit, int] = dict([*demand.quotas.items(), *room.items()])
        self.limited = False
        self.more = False
        # Tasks that are under the same limits are searched with one query.
        self._tasks_by_limits: dict[tuple[_Limit, ...], list[int]] = {}
        self._limits_of: dict[int, tuple[_Limit, ...]] = {}
        for task, task_limits in tasks.items():
            its_limits: tuple[_Limit, ...] = task_limits.quotas
            if task in room:
                its_limits += (task,)
            self._tasks_by_limits.setdefault(its_limits, []).append(task)
            self._limits_of[task] = its_limits

    def awaited(self) -> Operation[list[JobRow]]:
        """The jobs that someone waits for, and their children."""
        taken: list[JobRow] = []
        for column in ("id", "parent") if self._demand.awaited else ():
            # Only `parent` has an index that the state narrows. Neither may use the queue's.
            queued = f"state <= {QUEUED}" if column == "parent" else f"+state = {QUEUED}"
            search = (
                f"SELECT id FROM asyncjobs_jobs AS job WHERE {column} IN :awaited "
                f"AND {queued} AND +task IN :tasks {self._condition()} "
                "LIMIT :limit FOR UPDATE SKIP LOCKED"
            )
            taken += yield from self._claim(self._slots, search, awaited=self._demand.awaited)
        return taken

    def first(self, count: int) -> Operation[list[JobRow]]:
        """The first `count` jobs in the queue's order."""
        return self._claim(count, None, ahead=self._demand.ahead)

    def overdue(self) -> Operation[tuple[list[JobRow], int | None]]:
        """One job that has waited too long, or else when one will have."""
        max_wait, now = self._demand.max_wait, self._tx.now
        if max_wait is None or not self._limits_of:
            return [], None
        heads = yield from backlog.heads(self._tx, self._limits_of)
        for head in sorted(heads, key=attrgetter("ready_since")):
            # A queued job seems to be far from due only when the clock was set back.
            if now - max_wait < head.ready_since <= now + _OVERLAP:
                return [], head.ready_since + max_wait
            condition = " AND job.priority = :priority AND job.run_at <= :ready_by"
            ready_by = max(now - max_wait, head.ready_since)
            search = self._tx.first_ready(self._condition() + condition, 1)
            taken = yield from self._claim(
                1, search, only=head.task, priority=head.priority, ready_by=ready_by
            )
            if taken:
                return taken, None
        # The overdue jobs are all kept back, and may hide others that will be overdue.
        return [], now + max_wait if heads else None

    def _condition(self) -> str:
        return _NO_TWIN_RUNS + (_NOT_HELD if self._demand.held else "")

    def _claim(
        self,
        count: int,
        search: str | None,
        only: int | None = None,
        ahead: int = 0,
        **parameters: Any,
    ) -> Operation[list[JobRow]]:
        """Claim up to `count` of the ids that the SQL `search` finds, by default the first ready.

        `only` narrows that to one task.
        """
        count = min(count, self._slots + ahead)
        if count <= 0:
            return []
        now, runner = self._tx.now, self._demand.runner
        candidates: list[JobRow] = []
        groups = self._tasks_by_limits if only is None else {self._limits_of[only]: [only]}
        for their_limits, tasks in groups.items():
            limit = min([count, *(self.room[name] for name in their_limits)])
            found = []
            if limit > 0:
                ids = search or self._tx.first_ready(self._condition(), len(tasks))
                # Without its own lock, the outer query would read rows as they were before theirs.
                found = yield Query(
                    f"{_SELECT_AS_CLAIMED} WHERE id IN ({ids}) FOR UPDATE",
                    tasks=tasks,
                    limit=limit,
                    held=self._demand.held,
                    runner=runner,
                    now=now,
                    **parameters,
                )
            self.limited |= len(found) >= limit < count
            candidates += map(rows.as_job, found)
        candidates.sort(key=lambda job: (-job.priority, job.run_at, job.id))
        wanted = yield from children.still_wanted(self._tx, candidates)
        self.more |= len(wanted) < len(candidates)
        taken = self._admit(wanted, count)
        if taken:
            yield Change(_CLAIM, ids=[job.id for job in taken], runner=runner, now=now)
            self._slots -= len(taken)
        return (yield from rows.with_arguments(taken))

    def _admit(self, candidates: Sequence[JobRow], count: int) -> list[JobRow]:
        """The first `count` candidates that can run beside one another."""
        taken: list[JobRow] = []
        keys: set[tuple[int, str]] = set()
        room = self.room
        for job in candidates:
            its_limits, key = self._limits_of[job.task], job.unique_key
            is_limited = its_limits and its_limits != (THREADS,)
            needs_slot = is_limited or job.rescues or job.checkpoint or not job.arguments
            if needs_slot or its_limits or key:
                if needs_slot and len(taken) >= self._slots:
                    break
                if (
                    needs_slot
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
                self._bytes += len(job.checkpoint or "") + (
                    0 if job.arguments else _LARGE_ARGUMENTS
                )
            taken.append(job)
            if len(taken) == count:
                break
        return taken
