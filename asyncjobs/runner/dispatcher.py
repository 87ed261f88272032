"""The runner's main loop: board each commit with outcomes and a demand, start what it gives."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic

from ..alarm import Alarm
from ..model import SECOND, Ending, JobRow, Outcome, micros
from ..session import Session
from ..store import claiming, outcomes
from ..store.claiming import Claim, Demand
from ..store.limits import Terms
from ..store.sql import Operation, Transaction, Work
from .attempt import Attempt
from .credit import Credit
from .slots import Slots, terms_for
from .trouble import Trouble

# What can wait for the next commit waits at most this long before it causes one.
_UNHURRIED = 0.05
_LONGEST_PAUSE = 1.0
# How long after a failed commit the store may still turn out to hold its claims.
_DOUBT = 60.0


@dataclass(frozen=True)
class Policy:
    """Which jobs a runner takes."""

    # `None` is every task that is not manual.
    handles: Collection[str] | None = None
    throttle: bool = True
    max_wait: float | None = None
    # Whether it runs behind pages, whose holds it keeps.
    behind_pages: bool = False


class Dispatcher:
    def __init__(self, session: Session, runner: int, credit: Credit, policy: Policy) -> None:
        self._session = session
        self._runner = runner
        self._policy = policy
        self.credit = credit
        self.slots = Slots(session, self._attempt_ended, self._refund)
        self.due = False
        self.claiming = False
        # Whether the last claim took all that it could.
        self.drained = False
        # Set after each commit that it took part in, and each failure.
        self.changed = asyncio.Event()
        self.on_recorded: Callable[[Sequence[Attempt]], None] | None = None
        self.trouble = Trouble("claiming and recording jobs")
        self.doubtful_until = 0.0
        self._unstarted: list[JobRow] = []
        self._look = False
        self._paused = False
        self._ended: list[Attempt] = []
        self._in_flight: tuple[list[Attempt], Demand | None] | None = None
        self._owed_at_boarding = 0
        self._boarded_at = 0.0
        self._overdue: int | None = None
        self._terms: dict[int, Terms] = {}
        self._terms_for_definitions = 0
        self._alarm = Alarm(self._alarm_rang)

    def board(self) -> Work[Claim | None] | None:
        self.due = False
        if self._paused or not (self._look or self._ended):
            return None
        ended, self._ended, self._look = self._ended, [], False
        reports = [attempt.outcome for attempt in ended] + self._take_unstarted(ended)
        demand = self._demand(ended)
        if not reports and demand is None:
            return None
        self._in_flight, self._owed_at_boarding = (ended, demand), self.slots.owed
        self._boarded_at = monotonic()
        return partial(_exchange, runner=self._runner, reports=reports, demand=demand)

    def committed(self, claim: Claim | None) -> None:
        recorded, demand = self._land()
        self.trouble.succeeded()
        self.slots.reserve.commit_time = monotonic() - self._boarded_at
        if self.credit.lapses:
            for attempt in recorded:
                attempt.release_page()
        if self.on_recorded is not None:
            self.on_recorded(recorded)
        if claim is not None and demand is not None:
            self._start(claim, demand)

    def failed(self, error: Exception) -> None:
        """Keep the outcomes for later. The writer must not wait, or enqueues would stall."""
        unrecorded, _ = self._land()
        self._ended[:0] = unrecorded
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
        return not (self.slots.attempts or self._ended or self._unstarted or self._in_flight)

    @property
    def terms(self) -> dict[int, Terms]:
        """The tasks that it claims. Tasks may be defined after it has started."""
        definitions, policy = self._session.definitions, self._policy
        if self._terms_for_definitions != len(definitions):
            self._terms_for_definitions = len(definitions)
            self._terms = {
                task: terms_for(each, throttle=policy.throttle)
                for task, each in definitions.items()
                if (not each.manual if policy.handles is None else each.handle in policy.handles)
            }
        return self._terms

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

    def _demand(self, ended: Sequence[Attempt]) -> Demand | None:
        session, slots, policy = self._session, self.slots, self._policy
        # A waiting page's jobs start at once or not at all.
        ahead = 0 if self.credit.grants else slots.reserve.room(ended)
        if not self.claiming or slots.free + ahead <= 0:
            return None
        credit = self.credit.offer()
        awaited = session.results.waiters.keys() if policy.behind_pages else set()
        may_be_overdue = policy.max_wait is not None and self._overdue not in slots.attempts
        if not credit and not awaited and not may_be_overdue:
            return None
        held = session.holds.jobs - awaited if policy.behind_pages else set()
        return Demand(
            runner=self._runner,
            tasks=self.terms,
            slots=slots.free,
            ahead=ahead,
            pools=slots.pools,
            credit=credit,
            awaited=list(awaited) if self.credit.lapses else [],
            max_wait=micros(policy.max_wait or 0) if may_be_overdue else None,
            held=[*held, *slots.revoked],
            takes_suspect=slots.takes_suspect,
        )

    def _start(self, claim: Claim, demand: Demand) -> None:
        slots, credit, unpaid = self.slots, self.credit, claim.awaited + claim.overdue
        if not self.claiming:
            self.hand_back(unpaid + claim.on_credit)
            return
        slots.start(unpaid)
        slots.start(claim.on_credit, credit.spend(len(claim.on_credit)))
        if claim.overdue:
            self._overdue = claim.overdue[0].id
        claimed = len(unpaid) + len(claim.on_credit)
        more = claim.more or (claim.look_again_in is not None and claim.look_again_in <= 0)
        self.drained = not more and claimed < demand.slots and len(claim.on_credit) < demand.credit
        if more or (claim.limited and claimed):
            self.look()
        elif self.drained and claim.limited:
            credit.stop_waiting(offered_only=True)
        elif self.drained:
            credit.lapse()
            slots.forgive(self._owed_at_boarding - claimed)
        if claim.look_again_in is not None:
            # Never for long, since timers do not follow a clock that is set.
            self._alarm.ring_in(min(claim.look_again_in / SECOND, _LONGEST_PAUSE))

    def _attempt_ended(self, attempt: Attempt) -> None:
        self._ended.append(attempt)
        if self._paused:
            attempt.release_page()
        elif self.slots.pacer.line and attempt.grant is None:
            # There is work in hand, and a commit for each slow job would take the loop's time.
            if len(self._ended) == 1:
                self._alarm.ring_in(_UNHURRIED)
        elif not self.due:
            self._hurry()

    def _refund(self, rows: list[JobRow]) -> None:
        self.credit.jobs += len(rows)
        self.hand_back(rows)

    def _take_unstarted(self, ended: Sequence[Attempt]) -> list[Outcome]:
        if not self._unstarted:
            return []
        started = self.slots.claims | {(each.row.id, each.row.claim) for each in ended}
        rows = {(row.id, row.claim): row for row in self._unstarted}
        self._unstarted = []
        return [Outcome(rows[claim], Ending.UNSTARTED) for claim in rows.keys() - started]

    def _land(self) -> tuple[list[Attempt], Demand | None]:
        landed, self._in_flight = self._in_flight or ([], None), None
        self.changed.set()
        return landed

    def _hurry(self) -> None:
        if not self._paused:
            self.due = True
            self._session.store.writer.wake()

    def _alarm_rang(self) -> None:
        self._paused = False
        self.look()


def _exchange(
    tx: Transaction, runner: int, reports: Sequence[Outcome], demand: Demand | None
) -> Operation[Claim | None]:
    # Outcomes come first, so that the keys and limits that they free count for this claim.
    yield from outcomes.record(tx, runner, reports)
    return None if demand is None else (yield from claiming.claim(tx, demand))
