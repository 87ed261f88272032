"""How many jobs a runner may start."""

import asyncio
import sys
from collections.abc import Iterator
from itertools import chain, repeat


class Grant:
    """The credit of a page that waits for its jobs."""

    def __init__(self, jobs: int) -> None:
        self.unspent = jobs
        self.unrecorded = 0
        # Whether one of its jobs ended in a fatal error.
        self.fatal = False
        self.settled = asyncio.Event()

    def job_is_over(self) -> None:
        self.unrecorded -= 1
        self.settle_if_over()

    def settle_if_over(self) -> None:
        if not self.unspent and not self.unrecorded:
            self.settled.set()


class Credit:
    """A fixed number of jobs, or with `lapses` whatever pages earn while jobs are ready."""

    def __init__(self, jobs: int = sys.maxsize, *, lapses: bool = False) -> None:
        self.lapses = lapses
        self.jobs = jobs
        self.grants: list[Grant] = []
        self._offered_jobs = 0
        self._offered_grants: list[Grant] = []

    def offer(self) -> int:
        """All there is now. What is earned while a claim is in flight is no part of that claim."""
        self._offered_jobs, self._offered_grants = self.jobs, self.grants[:]
        return self.jobs + sum(grant.unspent for grant in self.grants)

    def spend(self, jobs: int) -> Iterator[Grant | None]:
        """Pay for claimed jobs, waiting pages first. Gives the grant that each job belongs to."""
        payers: list[Grant] = []
        for grant in self._offered_grants:
            paid = min(grant.unspent, jobs - len(payers))
            grant.unspent -= paid
            grant.unrecorded += paid
            payers += [grant] * paid
        self.jobs -= jobs - len(payers)
        self._offered_jobs -= jobs - len(payers)
        self.grants = [grant for grant in self.grants if grant.unspent]
        return chain(payers, repeat(None))

    def lapse(self, keeping: int = 0) -> None:
        """The rest of the offer found no job. Its pages go, and at most `keeping` of it stays."""
        if self.lapses:
            unspent = self._offered_jobs + self._release(self._offered_grants)
            self.jobs += min(unspent, keeping) - self._offered_jobs

    def stop_waiting(self) -> None:
        """Let pages go without the jobs that they have not started. The credit is kept."""
        self.jobs += self._release(self.grants)

    def _release(self, grants: list[Grant]) -> int:
        unspent = sum(grant.unspent for grant in grants)
        for grant in grants:
            grant.unspent = 0
            grant.settle_if_over()
        self.grants = [grant for grant in self.grants if grant.unspent]
        return unspent
