"""What a runner asks the store for, and what follows from the answer."""

from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from ..core.model import SECOND, micros
from ..engine.catalog import Catalog
from ..engine.definition import Definition
from ..store.operations.claims.choice import THREADS, Demand
from ..store.operations.claims.claiming import Claim
from ..store.operations.claims.limits import TaskLimits
from .attempt import Attempt
from .credit import Credit
from .executor import Executor
from .pacing.pacer import SLICE
from .trigger import Trigger

# The runner's own quotas: besides threads its processes, and the immediate jobs it has time for.
_PROCESSES, _IMMEDIATE = "processes", "immediate"
# The search for overdue jobs reads every task and priority, which is too much for every page.
_OVERDUE_SEARCH_EVERY = 0.5
# So that a job which waits long for its limit does not save up a flood of others.
_KEPT_CREDIT_PER_SLOT = 10


@dataclass(frozen=True)
class Policy:
    """Which jobs a runner takes."""

    # `None` is every task that is not manual.
    handles: Collection[str] | None = None
    throttle: bool = True
    max_wait: float | None = None
    # Live views of the jobs whose page is not written yet, and of those whose result is awaited.
    held: Set[int] = frozenset()
    awaited: Set[int] = frozenset()
    # See `Store.unannounced_since`.
    unannounced_since: Callable[[], int | None] = lambda: None

    def takes(self, task: Definition) -> bool:
        return not task.manual if self.handles is None else task.handle in self.handles


class CommitTimes(NamedTuple):
    """How long a commit was in flight, and how long the event loop worked meanwhile."""

    elapsed: float = 0.0
    worked: float = 0.0


class Demands:
    """Makes the demand for each claim, and decides from the answer when to claim again."""

    def __init__(
        self,
        runner: int,
        policy: Policy,
        catalog: Catalog,
        executor: Executor,
        credit: Credit,
        trigger: Trigger,
    ) -> None:
        self._runner = runner
        self._policy = policy
        self._catalog = catalog
        self._executor = executor
        self._credit = credit
        self._trigger = trigger
        self._overdue_job: int | None = None
        self._next_overdue_search = 0.0
        self._tasks: dict[int, TaskLimits] = {}
        self._definitions_seen = 0
        self._catch_up_asked_for = 0
        self._groups_first = False
        # Whether the last claim asked for fewer jobs than could have started.
        self._is_claiming_in_parts = False
        self._closed: dict[int, int] = {}
        # Whether the last claim took all that it could.
        self.is_drained = False

    @property
    def tasks(self) -> dict[int, TaskLimits]:
        """The tasks that it claims, with their limits. More may be defined after it has started."""
        definitions = self._catalog.definitions
        if self._definitions_seen != len(definitions):
            self._definitions_seen = len(definitions)
            self._tasks = {
                task: self._limits(task, definition)
                for task, definition in definitions.items()
                if self._policy.takes(definition)
            }
        return self._tasks

    def next(self, ended: Sequence[Attempt], last_commit: CommitTimes) -> Demand | None:
        """What to ask of the commit that records `ended`, if it could start any job."""
        executor, policy = self._executor, self._policy
        owed = max(self._credit.owed, executor.catch_up.starts)
        executor.prefetch.size_next_claim(last_commit.elapsed, owed)
        slots, ahead = self._plan_room(ended, last_commit)
        if slots + ahead <= 0:
            return None
        credit, max_wait = self._credit.offer(), self._plan_overdue_search()
        if not credit and not policy.awaited and max_wait is None:
            return None
        self._catch_up_asked_for = executor.catch_up.starts
        # On a busy loop commits are far apart, and one slice for each would starve immediate jobs.
        immediate = executor.startable_now(max(int(last_commit.worked / 2 / SLICE), 1))
        threads_ahead = (
            0 if self._credit.waiting_pages else executor.threads_ahead(ended, last_commit.elapsed)
        )
        return Demand(
            runner=self._runner,
            tasks=self.tasks,
            slots=slots,
            ahead=ahead,
            quotas={
                THREADS: executor.free_threads + threads_ahead,
                _PROCESSES: executor.slots.free_processes,
                _IMMEDIATE: immediate,
            },
            threads_ahead=threads_ahead,
            groups_first=self._groups_first,
            closed=self._closed,
            stored_before=policy.unannounced_since(),
            credit=credit,
            awaited=self._credit.exempt(policy.awaited),
            max_wait=max_wait,
            held=[*(policy.held - policy.awaited), *executor.excluded],
        )

    def answered(self, demand: Demand, claim: Claim) -> None:
        """Plan the next claim, and let credit lapse for which no job was ready."""
        self._note_overdue_search(demand, claim)
        executor, trigger = self._executor, self._trigger
        claimed = len(claim.jobs)
        self._groups_first ^= bool(claimed % 2)
        self._closed = claim.closed
        more = claim.more or (claim.claim_again_in is not None and claim.claim_again_in <= 0)
        more = more or (self._is_claiming_in_parts and claimed >= demand.slots)
        got_all_it_asked = claimed >= demand.slots or len(claim.on_credit) >= demand.credit
        self.is_drained = not (more or got_all_it_asked or claim.is_unsure)
        if more or (claim.limited and claimed):
            # Other jobs may be ready behind those that this claim had to pass over.
            trigger.request_claim()
        elif self.is_drained and claim.limited:
            # Jobs are ready, but a limit or a quota is full: keep some credit for them.
            self._credit.lapse(keeping=_KEPT_CREDIT_PER_SLOT * executor.slots.size)
            if not demand.quotas[_IMMEDIATE]:
                trigger.request_claim_in(executor.seconds_until_startable())
        elif self.is_drained:
            # Nothing is ready.
            self._credit.lapse()
            executor.catch_up.drop(self._catch_up_asked_for - claimed)
        if claim.claim_again_in is not None:
            trigger.request_claim_in(claim.claim_again_in / SECOND)

    def ask_again(self) -> None:
        """Count as drained only after another claim."""
        self.is_drained = False
        self._trigger.request_claim()

    def _limits(self, task: int, definition: Definition) -> TaskLimits:
        quotas = {
            THREADS: definition.threaded,
            _PROCESSES: definition.origin is not None,
            _IMMEDIATE: self._executor.must_start_on_claim(task),
        }
        throttle = self._policy.throttle
        return TaskLimits(
            definition.concurrency,
            definition.rate_limit if throttle else None,
            tuple(name for name in quotas if quotas[name]),
            has_groups=definition.group_by is not None,
            group_concurrency=definition.group_concurrency,
            group_rate=definition.group_rate_limit if throttle else None,
        )

    def _plan_room(self, ended: Sequence[Attempt], last_commit: CommitTimes) -> tuple[int, int]:
        """How many jobs to claim for free slots, and how many more to prefetch.

        Without room it releases waiting pages, or plans another try.
        """
        executor, free = self._executor, self._executor.slots.free
        self._is_claiming_in_parts = False
        if self._credit.waiting_pages:
            # Pages queue behind other pages' jobs, but not behind jobs that nobody waits for.
            if not free and not any(each.page for each in executor.slots.attempts.values()):
                self._credit.release_pages()
            # A waiting page's jobs start at once or not at all.
            return free, 0
        startable = executor.startable_soon()
        if (largest := executor.prefetch.largest_claim) < startable:
            self._is_claiming_in_parts = True
            return largest, 0
        if startable < free:
            if not self.is_drained or not startable:
                self._trigger.commit_soon()
            return startable, 0
        return free, executor.prefetch.room(ended, last_commit.elapsed)

    def _plan_overdue_search(self) -> int | None:
        """`max_wait`, if this claim should look for a job that has been ready for that long.

        Such jobs run one at a time.
        """
        if self._policy.max_wait is None or self._overdue_job in self._executor.slots.attempts:
            return None
        if (wait := self._next_overdue_search - monotonic()) > 0:
            self._trigger.request_claim_in(wait)
            return None
        return micros(self._policy.max_wait)

    def _note_overdue_search(self, demand: Demand, claim: Claim) -> None:
        if claim.overdue:
            self._overdue_job = claim.overdue[0].id
        elif demand.max_wait is not None:
            pause = min(self._policy.max_wait or 0, _OVERDUE_SEARCH_EVERY)
            self._next_overdue_search = monotonic() + pause
