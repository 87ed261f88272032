"""The runner's main loop: board each commit with outcomes and a demand, start what it gives."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic, thread_time
from typing import cast

from ..alarm import Alarm
from ..model import SECOND, Ending, JobRow, Outcome
from ..session import Session
from ..store import claiming, outcomes
from ..store.claiming import Claim, Demand
from ..store.sql import Operation, Transaction, Work
from .attempt import Attempt
from .credit import Credit
from .demands import Demands, Policy
from .slots import Slots
from .trouble import Trouble

# What can wait for the next commit waits at most this long before it causes one.
_UNHURRIED = 0.05
_LONGEST_PAUSE = 1.0
# How long after a failed commit the store may still turn out to hold its claims.
_DOUBT = 60.0
# So that a job which waits long for its limit does not save up a flood of others.
_KEPT_CREDIT_PER_SLOT = 10


@dataclass(slots=True)
class _Trip:
    """What it has put into the commit that is in flight."""

    ended: list[Attempt]
    demand: Demand | None
    owed: int
    boarded_at: float
    worked_before: float
    # Whether older jobs were given back meanwhile, which the claimed ones must not overtake.
    overtakes: bool = False


class Dispatcher:
    def __init__(self, session: Session, runner: int, credit: Credit, policy: Policy) -> None:
        self._writer = session.store.writer
        self._runner = runner
        self._alarm = Alarm(self._alarm_rang)
        self.credit = credit
        self.slots = Slots(session, self._attempt_ended, self._refund)
        self.demands = Demands(runner, policy, self.slots, credit, self._alarm.ring_at)
        self.trouble = Trouble("claiming and recording jobs")
        self.due = False
        self.claiming = False
        # Whether the last claim took all that it could.
        self.drained = False
        self.doubtful_until = 0.0
        # Set after each commit that it took part in, and each failure.
        self.changed = asyncio.Event()
        self.on_recorded: Callable[[Sequence[Attempt]], None] | None = None
        self._look = False
        self._paused = False
        self._ended: list[Attempt] = []
        self._unstarted: list[JobRow] = []
        self._trip: _Trip | None = None

    def board(self) -> Work[Claim | None] | None:
        self.due = False
        if self._paused or not (self._look or self._ended):
            return None
        ended, self._ended, self._look = self._ended, [], False
        reports = [attempt.outcome for attempt in ended] + self._take_unstarted(ended)
        demand = self.demands.next(ended) if self.claiming else None
        if not reports and demand is None:
            return None
        self._trip = _Trip(ended, demand, self.slots.owed, monotonic(), thread_time())
        return partial(_exchange, runner=self._runner, reports=reports, demand=demand)

    def committed(self, claim: Claim | None) -> None:
        trip = self._land()
        self.trouble.succeeded()
        self.slots.reserve.commit_time = monotonic() - trip.boarded_at
        self.slots.work_per_commit = thread_time() - trip.worked_before
        for attempt in trip.ended if self.credit.lapses else ():
            attempt.release_page()
        if self.on_recorded is not None:
            self.on_recorded(trip.ended)
        if claim is None or trip.demand is None:
            return
        unpaid = claim.awaited + claim.overdue
        if not self.claiming or trip.overtakes:
            self.hand_back(unpaid + claim.on_credit)
            return
        self.slots.start(unpaid)
        self.slots.start(claim.on_credit, self.credit.spend(len(claim.on_credit)))
        self.demands.answered(trip.demand, claim)
        self._plan_next_look(trip.demand, claim, trip.owed)

    def failed(self, error: Exception) -> None:
        """Keep the outcomes for later. The writer must not wait, or enqueues would stall."""
        self._ended[:0] = self._land().ended
        self.trouble.failed(error)
        self.doubtful_until = monotonic() + _DOUBT
        self.credit.stop_waiting()
        # A page does not wait for an outcome that cannot be recorded now.
        for attempt in self._ended:
            attempt.release_page()
        self._paused = True
        self._alarm.cancel()
        self._alarm.ring_in(min(_UNHURRIED * 2 ** min(self.trouble.failures, 10), _LONGEST_PAUSE))

    @property
    def settled(self) -> bool:
        """Whether every job that it claimed has ended and is recorded."""
        return not (self.slots.attempts or self._ended or self._unstarted or self._trip)

    def look(self) -> None:
        """Something may have become claimable."""
        self._look = True
        self._hurry()

    def look_soon(self) -> None:
        """Like `look`, but unlikely enough to wait for a commit that happens anyway."""
        self._look = True
        self._alarm.ring_in(_UNHURRIED)

    def hand_back(self, rows: Iterable[JobRow]) -> None:
        """Return claimed jobs to the queue, except any that turn out to have been started."""
        self._unstarted += rows
        self.look()

    def stop_claiming(self) -> None:
        self.claiming = False
        self.credit.stop_waiting()
        self.slots.reserve.empty()

    def close(self) -> None:
        self._paused = True
        self._alarm.cancel()
        self.slots.close()
        self.credit.stop_waiting()
        for attempt in (*self._ended, *self.slots.attempts.values()):
            attempt.release_page()

    def _plan_next_look(self, demand: Demand, claim: Claim, owed: int) -> None:
        slots, credit = self.slots, self.credit
        claimed = len(claim.awaited) + len(claim.overdue) + len(claim.on_credit)
        more = claim.more or (claim.look_again_in is not None and claim.look_again_in <= 0)
        self.drained = not more and claimed < demand.slots and len(claim.on_credit) < demand.credit
        if more or (claim.limited and claimed):
            self.look()
        elif self.drained and claim.limited:
            credit.lapse(keeping=_KEPT_CREDIT_PER_SLOT * slots.size)
        elif self.drained:
            credit.lapse()
            slots.forgive(owed - claimed)
        if claim.look_again_in is not None:
            # Never for long, since timers do not follow a clock that is set.
            self._alarm.ring_in(min(claim.look_again_in / SECOND, _LONGEST_PAUSE))

    def _attempt_ended(self, attempt: Attempt) -> None:
        self._ended.append(attempt)
        if self._paused:
            attempt.release_page()
        elif self.slots.pacer.has_line and attempt.grant is None:
            # There is work in hand, and a commit for each slow job would take the loop's time.
            if len(self._ended) == 1:
                self._alarm.ring_in(_UNHURRIED)
        elif not self.due:
            self._hurry()

    def _refund(self, rows: list[JobRow]) -> None:
        self.credit.jobs += len(rows)
        if self._trip is not None:
            self._trip.overtakes = True
        self.hand_back(rows)

    def _take_unstarted(self, ended: Sequence[Attempt]) -> list[Outcome]:
        if not self._unstarted:
            return []
        started = self.slots.claims | {(each.row.id, each.row.claim) for each in ended}
        rows = {(row.id, row.claim): row for row in self._unstarted}
        self._unstarted = []
        return [Outcome(rows[claim], Ending.UNSTARTED) for claim in rows.keys() - started]

    def _land(self) -> _Trip:
        trip, self._trip = cast(_Trip, self._trip), None
        self.changed.set()
        return trip

    def _hurry(self) -> None:
        if not self._paused:
            self.due = True
            self._writer.wake()

    def _alarm_rang(self) -> None:
        self._paused = False
        self.look()


def _exchange(
    tx: Transaction, runner: int, reports: Sequence[Outcome], demand: Demand | None
) -> Operation[Claim | None]:
    # Outcomes come first, so that the keys and limits that they free count for this claim.
    yield from outcomes.record(tx, runner, reports)
    return None if demand is None else (yield from claiming.claim(tx, demand))
