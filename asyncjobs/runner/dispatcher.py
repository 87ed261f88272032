"""The body of the runner's main loop: claim, start, record.

The loop itself is the store's writer. For each commit it calls `prepare`, and then `committed` or
`failed`. One commit records the jobs that have ended and claims the next ones.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import monotonic, thread_time

from ..core.model import JobRow, Outcome
from ..store.operations import outcomes
from ..store.operations.claims import claiming
from ..store.operations.claims.choice import Demand
from ..store.operations.claims.claiming import Claim
from ..store.sql import Operation, Transaction, Work
from .attempt import Attempt
from .credit import Credit
from .demands import CommitTimes, Demands
from .executor import Executor
from .failure_log import FailureLog
from .lifecycle import Lifecycle, State
from .outbox import Outbox
from .trigger import Trigger

# How long after a failed commit the store may still turn out to hold its claims, in seconds.
_DOUBT = 60.0
# When jobs wait for room, the pause after a commit is this share of the time that it waited for the
# database, within these seconds. With a database nearby there is none.
_PAUSE_PER_COMMIT = 1 / 4
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.003, 0.025


@dataclass(slots=True)
class _PendingCommit:
    """What the runner has put into the commit that is in flight."""

    ended: list[Attempt]
    unstarted: list[Outcome]
    demand: Demand | None
    began: float = field(default_factory=monotonic)
    worked_before: float = field(default_factory=thread_time)
    # Whether older jobs were handed back meanwhile, which the claimed ones must not overtake.
    would_overtake: bool = False


class Dispatcher:
    """Carries outcomes to the store, and claimed jobs from there to the executor."""

    def __init__(
        self,
        runner: int,
        lifecycle: Lifecycle,
        credit: Credit,
        demands: Demands,
        executor: Executor,
        trigger: Trigger,
        on_recorded: Callable[[Sequence[Attempt]], None],
    ) -> None:
        self._runner = runner
        self._lifecycle = lifecycle
        self._credit = credit
        self._demands = demands
        self._executor = executor
        self._trigger = trigger
        self._on_recorded = on_recorded
        self._outbox = Outbox()
        self._failure_log = FailureLog("claiming and recording jobs")
        self._pending: _PendingCommit | None = None
        self._last_commit = CommitTimes()
        self._doubtful_until: float | None = None
        self._commit_ended = asyncio.Event()

    def prepare(self) -> Work[Claim | None] | None:
        """Claim: put the waiting outcomes, and a demand for more jobs, into the next commit."""
        outbox = self._outbox
        if not self._trigger.take_part(bool(outbox)):
            return None
        unstarted = outbox.take_unstarted(self._executor.claims) if outbox.has_unstarted else []
        ended = outbox.take_ended()
        reports = unstarted + [attempt.outcome for attempt in ended]
        is_claiming = self._lifecycle.state is State.CLAIMING
        demand = self._demands.next(ended, self._last_commit) if is_claiming else None
        if not reports and demand is None:
            return None
        if outbox:
            self._trigger.commit_now()
        self._pending = _PendingCommit(ended, unstarted, demand)
        return partial(_record_and_claim, runner=self._runner, reports=reports, demand=demand)

    def committed(self, claim: Claim | None) -> None:
        """Start: the outcomes are stored, and the claimed jobs are this runner's."""
        commit = self._end_commit()
        self._failure_log.succeeded()
        for attempt in commit.ended:
            if attempt.page is not None:
                attempt.release_page()
        self._on_recorded(commit.ended)
        if claim is None or commit.demand is None:
            return
        if self._lifecycle.state is not State.CLAIMING or commit.would_overtake:
            self.hand_back(claim.jobs)
            return
        self._executor.start(claim.awaited + claim.overdue)
        self._executor.start(claim.on_credit, self._credit.spend(len(claim.on_credit)))
        self._demands.answered(commit.demand, claim)
        self._let_short_jobs_end(commit.demand, claim)

    def attempt_ended(self, attempt: Attempt) -> None:
        """Record: keep its outcome for the next commit."""
        self._outbox.ended.append(attempt)
        if attempt.page is not None or not self._executor.slots.attempts:
            self._trigger.resume()
        if self._trigger.is_suspended:
            attempt.release_page()
        elif attempt.page is not None or not self._executor.pacer.has_line:
            self._trigger.commit_now()
        elif len(self._outbox.ended) == 1:
            # There is work in hand, and a commit for each slow job would take the loop's time.
            self._trigger.commit_soon()

    def store_changed(self) -> None:
        """Claim soon or at once, as for an outcome. Its own commits count as changes too."""
        if self._executor.pacer.has_line:
            self._trigger.request_claim_soon()
        else:
            self._trigger.request_claim()

    def failed(self, error: Exception) -> None:
        """Keep the outcomes for later. The writer must not wait, or enqueues would stall."""
        commit = self._end_commit()
        self._outbox.put_back(commit.ended)
        self._outbox.hand_back(outcome.job for outcome in commit.unstarted)
        self._failure_log.failed(error)
        self._doubtful_until = monotonic() + _DOUBT
        self._release_pages()
        self._trigger.back_off(self._failure_log.failures)

    @property
    def is_failing(self) -> bool:
        """Whether its last commit failed."""
        return bool(self._failure_log.failures)

    @property
    def is_settled(self) -> bool:
        """Whether every job that it claimed has ended and is recorded."""
        return not (self._executor.slots.attempts or self._outbox or self._pending)

    @property
    def may_have_unknown_claims(self) -> bool:
        """Whether a commit failed, which may have claimed jobs all the same."""
        return self._doubtful_until is not None

    def claims_checked(self, at: float) -> None:
        """Its claims were read from the store at that time, and the unknown ones handed back."""
        if self._doubtful_until is not None and at > self._doubtful_until:
            self._doubtful_until = None

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for something that a commit brings about."""
        while not condition():
            self._commit_ended.clear()
            await self._commit_ended.wait()

    def hand_back(self, rows: Iterable[JobRow]) -> None:
        """Return claimed jobs to the queue, except any that turn out to have been started."""
        self._outbox.hand_back(rows)
        self._trigger.request_claim()

    def hand_back_and_refund(self, rows: list[JobRow]) -> None:
        """The same for jobs that credit was spent on, which is returned."""
        self._credit.refund(len(rows))
        if self._pending is not None:
            self._pending.would_overtake = True
        self.hand_back(rows)

    def close(self) -> None:
        self._trigger.suspend()
        self._release_pages()

    def _let_short_jobs_end(self, demand: Demand, claim: Claim) -> None:
        """A job that ends just after a slow commit has begun keeps its place for all of it."""
        pause = (self._last_commit.elapsed - self._last_commit.worked) * _PAUSE_PER_COMMIT
        if pause < _SHORTEST_PAUSE or self._executor.prefetch or self._credit.waiting_pages:
            return
        if (claimed := len(claim.jobs)) and (claim.limited or claimed >= demand.slots):
            self._trigger.pause(min(pause, _LONGEST_PAUSE))

    def _release_pages(self) -> None:
        self._credit.release_pages()
        self._outbox.release_pages()

    def _end_commit(self) -> _PendingCommit:
        commit, self._pending = self._pending, None
        assert commit is not None
        worked = thread_time() - commit.worked_before
        self._last_commit = CommitTimes(monotonic() - commit.began, worked)
        self._commit_ended.set()
        return commit


def _record_and_claim(
    tx: Transaction, runner: int, reports: Sequence[Outcome], demand: Demand | None
) -> Operation[Claim | None]:
    # Outcomes come first, so that the keys and limits that they free count for this claim.
    yield from outcomes.record(tx, runner, reports, {} if demand is None else demand.tasks)
    return None if demand is None else (yield from claiming.claim(tx, demand))
