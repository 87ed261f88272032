"""Judges a run by its ledger. The queue is asked only which jobs it failed, and why."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from . import group_audit, workflow_audit
from .ledger import Event, Record
from .mix import JOBS_PER_PAGE, LIMIT, key_of, kind_of, numbers_of

VIOLATIONS = (
    "lost",
    "overlapping",
    "limit violations",
    "once-only jobs started twice",
    "parents fired twice",
    "parents fired early",
    "re-run without a fault",
    "exceptions logged",
    "other jobs failed",
    "poison jobs not failed",
    *workflow_audit.VIOLATIONS,
    *group_audit.VIOLATIONS,
)


class Failure(NamedTuple):
    """A job that ended `failed`, and whether a crash or a shutdown was given as the reason."""

    task: str
    number: int
    was_interrupted: bool
    id: int
    error: str | None = None


class Audit:
    """`failed` are the jobs that the queue failed, and `poison` is how many deserved it.

    `effects` are the rows that jobs added to the app's own table.
    """

    def __init__(
        self,
        records: Iterable[Record],
        failed: Collection[Failure],
        poison: int,
        effects: Iterable[tuple[str, int]],
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.unexpected: list[str] = []
        self._groups = group_audit.GroupAudit(self.counts)
        workflows = workflow_audit.WorkflowAudit(self.counts)
        # From each kill to the next start of each job that it cut off.
        self.rescue_seconds: list[float] = []
        # By job: the members that are running it now, each with its start's place in the ledger.
        self._running: dict[int, dict[int, int]] = {}
        self._last_member: dict[int, int] = {}
        self._finished: set[int] = set()
        self._cut_short: set[int] = set()
        self._killed_at: dict[int, float] = {}
        self._dead: set[int] = set()
        self._leaving: set[int] = set()
        self._asked: dict[int, int] = {}
        # By key: where in the ledger its latest finished run began.
        self._key_served: dict[int, int] = {}
        acknowledged = []
        for place, (event, member, number, at) in enumerate(records):
            workflows.note(event, number)
            self._groups.note(event, number, place)
            if event in (Event.RAN, Event.STARTED):
                self._start(number, member, place, at)
            if event in (Event.RAN, Event.FINISHED, Event.CUT_SHORT):
                self._end(number, member, finished=event != Event.CUT_SHORT)
            elif event == Event.ASKED:
                self._asked[number] = place
            elif event == Event.ACKNOWLEDGED:
                acknowledged.append(number)
            elif event == Event.KILLED:
                self._bury(member, at)
            elif event == Event.TERMINATED:
                self._leaving.add(member)
            elif event == Event.WITHDRAWN:
                self._finished.add(number)
            elif event == Event.BROKE:
                self.counts["exceptions logged"] += 1
        workflows.finish(effects, [job.id for job in failed])
        self._groups.finish(len(self._dead))
        self.counts["acknowledged"] = len(acknowledged) * JOBS_PER_PAGE
        self.counts["lost"] = self._lost(acknowledged, self._excused(failed, poison))

    def _excused(self, failed: Iterable[Failure], poison: int) -> set[int]:
        """Count the failed jobs. Returns the once-only ones that were interrupted."""
        once_only = set()
        for task, number, was_interrupted, job, error in failed:
            if task == "poison" and was_interrupted:
                self.counts["poison jobs failed"] += 1
            elif task == "once" and was_interrupted:
                once_only.add(number)
            elif task != "doomed":
                self.counts["other jobs failed"] += 1
                self.unexpected.append(f"job {job} of {task} failed: {error}")
        self.counts["once-only jobs failed"] = len(once_only)
        self.counts["poison jobs not failed"] = max(poison - self.counts["poison jobs failed"], 0)
        return once_only

    def _start(self, number: int, member: int, place: int, at: float) -> None:
        kind = kind_of(number)
        if number in self._last_member:
            self._start_again(number, kind, at)
        self._last_member[number] = member
        self.counts["overlapping"] += self._overlaps(number, kind)
        if kind == "limited":
            running = sum(kind_of(other) == kind for other in self._running)
            self.counts["limit violations"] += running >= LIMIT
        elif kind in group_audit.KINDS and member not in self._dead:
            self._groups.start(number, self._running)
        elif kind == "parent":
            children = numbers_of(number // JOBS_PER_PAGE, "child")
            self.counts["parents fired early"] += any(each in self._running for each in children)
        elif kind == "child":
            [parent] = numbers_of(number // JOBS_PER_PAGE, "parent")
            self.counts["parents fired early"] += parent in self._last_member
        # A member may still write in the instant between the record of its kill and the signal.
        if member not in self._dead:
            self._running.setdefault(number, {})[member] = place

    def _start_again(self, number: int, kind: str, at: float) -> None:
        self.counts["re-run"] += 1
        self.counts["once-only jobs started twice"] += kind == "once"
        before = self._last_member[number]
        if not (before in self._dead or before in self._leaving or number in self._cut_short):
            self.counts["re-run without a fault"] += 1
            self.counts["parents fired twice"] += kind == "parent"
        self._cut_short.discard(number)
        if number in self._killed_at:
            self.rescue_seconds.append(at - self._killed_at.pop(number))

    def _overlaps(self, number: int, kind: str) -> bool:
        if kind != "keyed":
            return number in self._running
        key = key_of(number)
        return any(kind_of(other) == kind and key_of(other) == key for other in self._running)

    def _end(self, number: int, member: int, *, finished: bool) -> None:
        (self._finished if finished else self._cut_short).add(number)
        began = self._leave(number, member)
        if finished and began is not None and kind_of(number) == "keyed":
            self._key_served[key_of(number)] = began

    def _bury(self, member: int, at: float) -> None:
        self._dead.add(member)
        for number in list(self._running):
            if self._leave(number, member) is not None:
                self._killed_at[number] = at

    def _leave(self, number: int, member: int) -> int | None:
        """Returns where the member's run of this job began, if it had one."""
        members = self._running.pop(number, {})
        began = members.pop(member, None)
        if members:
            self._running[number] = members
        return began

    def _lost(self, acknowledged: list[int], given_up: Collection[int]) -> int:
        accounted_for = self._finished.union(given_up)

        def merged_into_a_later_run(number: int, page: int) -> bool:
            return self._key_served.get(key_of(number), -1) > self._asked[page]

        return sum(
            not (kind_of(number) == "keyed" and merged_into_a_later_run(number, page))
            for page in acknowledged
            for number in range(page * JOBS_PER_PAGE, (page + 1) * JOBS_PER_PAGE)
            if number not in accounted_for
        )
