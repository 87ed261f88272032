"""What the pages of an app ask of its runner."""

from collections.abc import Callable

from ..engine.holds import Holds
from .credit import Credit, PageCredit
from .demands import Demands
from .executor import Executor
from .trigger import Trigger

# A page that fans out to many jobs lets only a few start unpaced, unless the loop is saturated.
_UNPACED_PER_PAGE = 8


class Pages:
    """Turns what pages do into credit and claims.

    `can_wait` says whether the runner is in a state to run jobs that a page waits for.
    """

    def __init__(
        self,
        holds: Holds,
        credit: Credit,
        demands: Demands,
        executor: Executor,
        trigger: Trigger,
        can_wait: Callable[[], bool],
    ) -> None:
        self._holds = holds
        self._credit = credit
        self._demands = demands
        self._pacer = executor.pacer
        self._catch_up = executor.catch_up
        self.prefetch = executor.prefetch
        self._trigger = trigger
        self._can_wait = can_wait

    def earn(self, jobs: int) -> None:
        """Credit from pages that are written."""
        starts = self._credit.earn(jobs)
        if self._pacer.is_saturated:
            self._catch_up.add(starts)
        # With nothing ready, a commit for each page would only slow the pages down.
        if self._demands.is_drained:
            self._trigger.request_claim_soon()
        else:
            self._trigger.request_claim()

    async def run_for_page(self, jobs: int) -> bool:
        """Run so many jobs, if they are ready, and wait for them. Returns whether one was fatal."""
        if not isinstance(self._credit, PageCredit) or not self._can_wait():
            self.earn(jobs)
            return False
        page = self._credit.add_waiting_page(jobs)
        self._trigger.request_claim()
        return await page.wait()

    def jobs_ready(self, released: int) -> None:
        """Jobs may have become claimable here, of which a written page has `released` so many."""
        if released:
            starts = self._credit.unpaced_starts_for_enqueue(released)
            if self._pacer.is_saturated:
                self._catch_up.add(starts)
            elif self._holds.pages:
                # Other pages that enqueued are still open. The loop then looks idle only because
                # they wait for a commit, and paced jobs would fall behind them.
                self._catch_up.add(min(starts, _UNPACED_PER_PAGE))
        self._trigger.request_claim()
