"""Credit: how many jobs a runner may start.

Before each claim the runner asks for an `offer`. When the claim is back it calls `spend` for the
jobs that it got, and `lapse` if no more were ready.
"""

import asyncio
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, repeat


class WaitingPage:
    """A page that is not sent until its jobs have run, as in `sync` mode."""

    def __init__(self, jobs: int) -> None:
        self.unstarted = jobs
        self._running = 0
        self._has_fatal_job = False
        self._released = asyncio.Event()

    async def wait(self) -> bool:
        """Returns whether one of its jobs ended in a fatal error."""
        await self._released.wait()
        return self._has_fatal_job

    def pay_for(self, jobs: int) -> int:
        """Take on as many of these jobs as it still has credit for. Returns how many."""
        paid = min(jobs, self.unstarted)
        self.unstarted -= paid
        self._running += paid
        return paid

    def job_ended(self, *, fatal: bool = False) -> None:
        self._running -= 1
        self._has_fatal_job |= fatal
        self._release_if_finished()

    def give_up_unstarted(self) -> int:
        """Wait only for the jobs that have started. Returns the credit that is left over."""
        unstarted, self.unstarted = self.unstarted, 0
        self._release_if_finished()
        return unstarted

    def _release_if_finished(self) -> None:
        if not self.unstarted and not self._running:
            self._released.set()


class FixedCredit:
    """So many jobs in all, whatever pages do. With no limit, the runner takes all that is ready."""

    waiting_pages: Sequence[WaitingPage] = ()
    owed = 0

    def __init__(self, jobs: int = sys.maxsize) -> None:
        self.jobs = jobs

    def offer(self) -> int:
        return self.jobs

    def spend(self, jobs: int) -> Iterator[WaitingPage | None]:
        self.jobs -= jobs
        return repeat(None)

    def refund(self, jobs: int) -> None:
        self.jobs += jobs

    def lapse(self, keeping: int = 0) -> None:
        """It keeps what it has not spent."""

    def release_pages(self) -> None:
        """No page waits for it."""

    def exempt(self, awaited: Collection[int]) -> list[int]:
        """Every job counts against it."""
        return []

    def earn(self, jobs: int) -> int:
        """Pages add nothing to it."""
        return 0

    def unpaced_starts_for_enqueue(self, jobs: int) -> int:
        """How many jobs may skip pacing, to keep up with a page that enqueued these."""
        return jobs


class PageCredit:
    """What pages earn under a numeric run rate. It lapses when no job is ready."""

    def __init__(self) -> None:
        self._jobs = 0
        self.waiting_pages: list[WaitingPage] = []
        # What is earned while a claim is in flight is no part of that claim, and must not lapse.
        self._offered_jobs = 0
        self._offered_pages: list[WaitingPage] = []

    @property
    def owed(self) -> int:
        """How many jobs pages have earned, and not yet got."""
        return self._jobs

    def offer(self) -> int:
        self._offered_jobs, self._offered_pages = self._jobs, self.waiting_pages[:]
        return self._jobs + sum(page.unstarted for page in self.waiting_pages)

    def spend(self, jobs: int) -> Iterator[WaitingPage | None]:
        """Pay for claimed jobs, waiting pages first. Gives the page that waits for each job."""
        payers: list[WaitingPage] = []
        for page in self._offered_pages:
            payers += [page] * page.pay_for(jobs - len(payers))
        self._jobs -= jobs - len(payers)
        self._offered_jobs -= jobs - len(payers)
        self._forget_served_pages()
        return chain(payers, repeat(None))

    def refund(self, jobs: int) -> None:
        self._jobs += jobs

    def lapse(self, keeping: int = 0) -> None:
        """Release the waiting pages of the last offer, and cap its unused credit at `keeping`."""
        unused = self._offered_jobs + self._release(self._offered_pages)
        self._jobs += min(unused, keeping) - self._offered_jobs

    def release_pages(self) -> None:
        """Let waiting pages go without the jobs that they have not started. The credit is kept."""
        self._jobs += self._release(self.waiting_pages)

    def exempt(self, awaited: Collection[int]) -> list[int]:
        """The jobs that need no credit: those whose result this process awaits."""
        return list(awaited)

    def earn(self, jobs: int) -> int:
        """Add what a page earned. Returns how many jobs may skip pacing to keep up with it."""
        self._jobs += jobs
        return jobs

    def unpaced_starts_for_enqueue(self, jobs: int) -> int:
        """None, since the run rate says how many jobs keep up with a page."""
        return 0

    def add_waiting_page(self, jobs: int) -> WaitingPage:
        self.waiting_pages.append(WaitingPage(jobs))
        return self.waiting_pages[-1]

    def _release(self, pages: list[WaitingPage]) -> int:
        unused = sum(page.give_up_unstarted() for page in pages)
        self._forget_served_pages()
        return unused

    def _forget_served_pages(self) -> None:
        self.waiting_pages = [page for page in self.waiting_pages if page.unstarted]


Credit = FixedCredit | PageCredit
