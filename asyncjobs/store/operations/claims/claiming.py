"""Claiming jobs for a runner: higher priority first, then oldest, within every limit."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from ....core import transitions
from ....core.model import BLOCKED, ITS_TURN_IN_GROUP, QUEUED, SECOND, JobRow, as_job
from ...sql import Deferred, Operation, Query, Rows, Transaction
from .. import children, expiry, rows
from ..lines import keys
from ..lines.turns import Turns
from . import backlog, limits
from .choice import Choice, Demand, Search
from .limits import TaskLimits

_NOT_HELD = " AND +job.id NOT IN :held AND coalesce(job.parent, 0) NOT IN :held"
# A job may have been stored this long after the transaction that sees it began.
_OVERLAP = 10 * SECOND
# Any later, and it was stored before the clock was set back.
_STORED_BEFORE = f" AND job.enqueued_at NOT BETWEEN :before AND :now + {_OVERLAP}"
# How long to leave jobs to the runner that is claiming them.
_CONTENDED_FOR = SECOND // 200

_CLAIM = "UPDATE asyncjobs_jobs SET {} WHERE id IN :ids".format(
    ", ".join(f"{column} = {value}" for column, value in rows.AS_CLAIMED.items())
)
# Only `parent` has an index that the state narrows. Neither may use the queue's.
_AWAITED = (
    f"id IN :awaited AND (+state = {QUEUED} "
    f"OR (+state = {BLOCKED} AND +awaits = {ITS_TURN_IN_GROUP}))",
    f"parent IN :awaited AND state BETWEEN {QUEUED - 1} AND {QUEUED}",
)

_Place = tuple[int, int, int]


class Claim(NamedTuple):
    """What a runner gets: its jobs, by the part of the `Demand` that each answers."""

    awaited: list[JobRow]
    on_credit: list[JobRow]
    overdue: list[JobRow]
    # A limit or a quota kept back jobs that may be ready.
    limited: bool
    # Asking again at once may give more.
    more: bool
    # Jobs may be ready behind some that are locked or held. Asking again shortly will tell.
    is_unsure: bool
    # How long until time alone may make another job claimable.
    claim_again_in: int | None
    # For the next demand.
    closed: dict[int, int]

    @property
    def jobs(self) -> list[JobRow]:
        return self.awaited + self.on_credit + self.overdue


def claim(tx: Transaction, demand: Demand) -> Operation[Claim]:
    """Mark as running, and return, the jobs that `demand` and every limit allow."""
    # A job whose window is full is no more ready than a delayed one.
    closed = limits.still_closed(demand.closed, demand.tasks, tx.now)
    # Stepping over every closed task's backlog would take longer than asking for the others.
    few = list(demand.tasks.keys() - closed) if 2 * len(closed) > len(demand.tasks) else None
    survey = yield from backlog.survey(tx, few)
    tasks = {
        task: demand.tasks[task]
        for task in survey.tasks
        if task in demand.tasks and task not in closed
    }
    room = yield from limits.room(tx, tasks)
    for task in [task for task, window in room.windows.items() if window.room <= 0]:
        del tasks[task]
    search = _Search(tx, demand, tasks, Choice(demand, tasks, room.jobs))
    awaited = yield from search.awaited()
    on_credit = yield from search.first(demand.credit)
    overdue, next_overdue = yield from search.overdue()
    closed |= yield from limits.record_starts(tx, awaited + on_credit + overdue, room)
    contended = tx.now + _CONTENDED_FOR if search.was_contended or search.is_unsure else None
    times = (survey.next_due, next_overdue, contended, min(closed.values(), default=None))
    again = min((at - tx.now for at in times if at is not None), default=None)
    return Claim(
        awaited, on_credit, overdue, search.limited, search.more, search.is_unsure, again, closed
    )


class _Search:
    """Finds and claims the jobs for each part of one demand."""

    def __init__(
        self, tx: Transaction, demand: Demand, tasks: Mapping[int, TaskLimits], choice: Choice
    ) -> None:
        self._tx = tx
        self._demand = demand
        self._tasks = tasks
        self._choice = choice
        self._condition = _NOT_HELD if demand.held else ""
        self._condition += "" if demand.stored_before is None else _STORED_BEFORE
        # Where in the queue's order the latest search left ready jobs unread, for lack of slots.
        self._unread_after: list[_Place] = []
        self.limited = self.more = self.was_contended = self.is_unsure = False

    def awaited(self) -> Operation[list[JobRow]]:
        """The jobs that someone waits for, and their children."""
        taken: list[JobRow] = []
        for which in _AWAITED if self._demand.awaited else ():
            search = (
                f"SELECT id FROM asyncjobs_jobs AS job WHERE {which} AND +task IN :tasks "
                f"{self._condition} LIMIT :limit FOR UPDATE SKIP LOCKED"
            )
            count = self._choice.slots
            found = yield from self._find(count, search, awaited=self._demand.awaited)
            taken += yield from self._claim(found, count, only_these=which == _AWAITED[0])
        return taken

    def first(self, count: int) -> Operation[list[JobRow]]:
        """The first `count` jobs in the queue's order."""
        count = min(count, self._choice.slots + self._demand.ahead)
        return (yield from self._claim((yield from self._find(count)), count))

    def overdue(self) -> Operation[tuple[list[JobRow], int | None]]:
        """One job that has waited too long, or else when one will have."""
        max_wait, now = self._demand.max_wait, self._tx.now
        if max_wait is None or not self._tasks:
            return [], None
        heads = yield from backlog.heads(self._tx, self._tasks)
        for head in sorted(heads, key=attrgetter("ready_since")):
            # A queued job seems to be far from due only when the clock was set back.
            if now - max_wait < head.ready_since <= now + _OVERLAP:
                return [], head.ready_since + max_wait
            condition = " AND job.priority = :priority AND job.run_at <= :ready_by"
            found = yield from self._find(
                min(self._choice.slots, 1),
                self._tx.first_ready(self._condition + condition, 1),
                only=head.task,
                priority=head.priority,
                ready_by=max(now - max_wait, head.ready_since),
            )
            # The next job of its group is as overdue as this one was.
            if taken := (yield from self._claim(found, 1, turn=now - max_wait)):
                return taken, None
        # The overdue jobs are all kept back, and may hide others that will be overdue.
        return [], now + max_wait if heads else None

    def _find(
        self, count: int, search: str | None = None, only: int | None = None, **parameters: Any
    ) -> Operation[list[JobRow]]:
        """Lock candidates for `count` jobs: those that the SQL `search` finds, or the first ready.

        `only` narrows that to one task. They come as they would be once claimed.
        """
        candidates: list[JobRow] = []
        ends: list[_Place] = []
        self._unread_after = []
        searches = list(self._choice.searches(count, only)) if count > 0 else []
        found = yield from self._of_lone_tasks(searches, search, parameters)
        for tasks, allowed, limit in searches:
            if tasks[0] in found:
                jobs = found[tasks[0]]
            elif limit > 0:
                ids = search or self._tx.first_ready(self._condition, len(tasks))
                jobs = yield from self._locked(ids, tasks=tasks, limit=limit, **parameters)
            else:
                jobs = []
            self.limited |= len(jobs) >= allowed < count
            if 0 < len(jobs) == limit < allowed:
                self._unread_after.append(max(map(_place, jobs)))
            elif len(jobs) < limit and search is None and len(tasks) > self._tx.widest_search:
                # The search may have stopped early, and found only what others have locked.
                self.is_unsure |= not jobs
                ends += [max(map(_place, jobs))] if jobs else []
            candidates += jobs
        if ends:
            self.more, end = True, min(ends)
            candidates = [job for job in candidates if _place(job) <= end]
        candidates.sort(key=_place)
        return candidates

    def _of_lone_tasks(
        self, searches: list[Search], search: str | None, parameters: dict[str, Any]
    ) -> Operation[dict[int, list[JobRow]]]:
        """What the searches of a single task find, by task, if the store can run them together."""
        lone = {tasks[0]: limit for tasks, _, limit in searches if len(tasks) == 1 and limit > 0}
        if len(lone) < 2:
            return {}
        ids = self._tx.for_each_task(search or self._tx.first_ready(self._condition, 1))
        if ids is None:
            return {}
        found: dict[int, list[JobRow]] = {task: [] for task in lone}
        each = Rows(task=list(lone), most=list(lone.values()))
        for job in (yield from self._locked(ids, each=each, **parameters)):
            found[job.task].append(job)
        return found

    def _locked(self, ids: str, **parameters: Any) -> Operation[list[JobRow]]:
        # Without its own lock, the outer query would read rows as they were before theirs.
        found = yield Query(
            f"{rows.SELECT_AS_CLAIMED} WHERE id IN ({ids}) FOR UPDATE",
            held=self._demand.held,
            before=self._demand.stored_before,
            runner=self._demand.runner,
            now=self._tx.now,
            **parameters,
        )
        return list(map(as_job, found))

    def _claim(
        self, found: list[JobRow], count: int, *, only_these: bool = False, turn: int | None = None
    ) -> Operation[list[JobRow]]:
        """Claim up to `count` of the candidates, and of the jobs behind them in their groups."""
        if not found:
            return []
        tx, demand, turns = self._tx, self._demand, None
        # One look spares most jobs all the checks below.
        if any([job.unique_key or job.parent or job.group_key or job.expires_at for job in found]):  # noqa: C419
            if heads := [job for job in found if job.group_key]:
                turns = Turns(tx, self._tasks, heads)
                tasks = {job.task for job in heads}
                most = sum(
                    each.limit for task in tasks for each in self._choice.searches(count, task)
                )
                offered = yield from (
                    turns.offer_only_heads()
                    if only_these
                    else turns.offer(min(count, most), demand.runner, demand.held)
                )
                found = self._choice.in_turn([job for job in found if not job.group_key], offered)
                found = [job for job in found if job.priority >= turns.least_priority]
            found = yield from self._still_wanted(found)
        if self._unread_after:
            # No job is prefetched past those.
            last = min(self._unread_after)
            count = min(count, max(self._choice.slots, sum(_place(job) <= last for job in found)))
        taken = self._choice.take(found, count) if count > 0 else []
        self.more |= self._choice.more
        if taken:
            ids = [job.id for job in taken]
            yield Deferred(
                _CLAIM,
                rows=len(ids),
                matters_to="asyncjobs_jobs",
                ids=ids,
                runner=demand.runner,
                now=tx.now,
            )
        if turns is not None:
            yield from turns.finish(taken, tx.now if turn is None else turn)
            self.more |= turns.more
            self.limited |= turns.limited
            self.was_contended |= turns.was_contended
        return (yield from rows.with_arguments(taken))

    def _still_wanted(self, found: list[JobRow]) -> Operation[list[JobRow]]:
        """The candidates that may start. The others are cancelled or blocked."""
        tx = self._tx
        expired = {
            job.id for job in found if job.expires_at and transitions.has_expired(job, tx.now)
        }
        yield from expiry.expire(tx, list(expired))
        wanted = [job for job in found if job.id not in expired]
        wanted = yield from children.still_wanted(tx, wanted)
        wanted = yield from keys.free_to_start(tx, wanted)
        self.more |= len(wanted) < len(found)
        return wanted


def _place(job: JobRow) -> _Place:
    """Where a job stands in the queue's order."""
    return -job.priority, job.run_at, job.id
