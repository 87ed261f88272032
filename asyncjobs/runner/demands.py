"""What a runner asks the store for: which tasks, how many jobs, and which need no credit."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from time import monotonic

from ..model import micros
from ..session import Session
from ..store.claiming import Claim, Demand
from ..store.limits import Terms
from .attempt import Attempt
from .credit import Credit
from .slots import Slots, terms_for

# The search for overdue jobs reads every task and priority, which is too much for every page.
_OVERDUE_SEARCH_EVERY = 0.5


@dataclass(frozen=True)
class Policy:
    """Which jobs a runner takes."""

    # `None` is every task that is not manual.
    handles: Collection[str] | None = None
    throttle: bool = True
    max_wait: float | None = None
    # Whether it runs behind pages, whose holds it keeps.
    behind_pages: bool = False


class Demands:
    def __init__(
        self,
        runner: int,
        policy: Policy,
        slots: Slots,
        credit: Credit,
        ask_again_at: Callable[[float], None],
    ) -> None:
        self._session: Session = slots.session
        self._runner = runner
        self._policy = policy
        self._slots = slots
        self._credit = credit
        self._ask_again_at = ask_again_at
        self._overdue_job: int | None = None
        self._next_overdue_search = 0.0
        self._terms: dict[int, Terms] = {}
        self._definitions_seen = 0

    @property
    def terms(self) -> dict[int, Terms]:
        """The tasks that it claims. Tasks may be defined after it has started."""
        definitions, policy = self._session.definitions, self._policy
        if self._definitions_seen != len(definitions):
            self._definitions_seen = len(definitions)
            self._terms = {
                task: terms_for(self._session, task, throttle=policy.throttle)
                for task, each in definitions.items()
                if (not each.manual if policy.handles is None else each.handle in policy.handles)
            }
        return self._terms

    def next(self, ended: Sequence[Attempt]) -> Demand | None:
        """What to ask of the commit that records `ended`, if it could start any job."""
        session, slots, policy = self._session, self._slots, self._policy
        # A waiting page's jobs start at once or not at all.
        ahead = 0 if self._credit.grants else slots.reserve.room(ended)
        if slots.free + ahead <= 0:
            # Pages queue behind other pages' jobs, but not behind jobs that nobody waits for.
            if self._credit.grants and not any(each.grant for each in slots.attempts.values()):
                self._credit.stop_waiting()
            return None
        credit, max_wait = self._credit.offer(), self._max_wait()
        awaited = session.results.waiters.keys() if policy.behind_pages else set()
        if not credit and not awaited and max_wait is None:
            return None
        held = session.holds.jobs - awaited if policy.behind_pages else set()
        return Demand(
            runner=self._runner,
            tasks=self.terms,
            slots=slots.free,
            ahead=ahead,
            pools=slots.pools,
            credit=credit,
            awaited=list(awaited) if self._credit.lapses else [],
            max_wait=max_wait,
            held=[*held, *slots.revoked],
            takes_suspect=slots.takes_suspect,
        )

    def answered(self, demand: Demand, claim: Claim) -> None:
        if claim.overdue:
            self._overdue_job = claim.overdue[0].id
        elif demand.max_wait is not None:
            pause = min(self._policy.max_wait or 0, _OVERDUE_SEARCH_EVERY)
            self._next_overdue_search = monotonic() + pause

    def _max_wait(self) -> int | None:
        """Overdue jobs run one at a time."""
        if self._policy.max_wait is None or self._overdue_job in self._slots.attempts:
            return None
        if monotonic() < self._next_overdue_search:
            self._ask_again_at(self._next_overdue_search)
            return None
        return micros(self._policy.max_wait)
