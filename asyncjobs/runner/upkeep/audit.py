"""Comparing the running jobs with the store: this delivers cancellations and saves progress."""

from operator import attrgetter
from time import monotonic

from ...core.model import ITS_CANCELLATION, Ending
from ...store.base import Store
from ...store.operations import outcomes
from ..dispatcher import Dispatcher
from ..executor import Executor

_PROGRESS = ("progress", "progress_message")
_progress = attrgetter(*_PROGRESS)


async def audit(store: Store, runner: int, executor: Executor, dispatcher: Dispatcher) -> None:
    """Stop the jobs that were cancelled or taken away, and store the others' progress."""
    attempts = list(executor.slots.attempts.values())
    doubtful = dispatcher.may_have_unknown_claims
    if not attempts and not doubtful:
        return
    read_at = monotonic()
    claimed = {(job.id, job.claim): job for job in await store.read(outcomes.held_by, runner)}
    progress = []
    for attempt in attempts:
        stored = claimed.pop((attempt.row.id, attempt.row.claim), None)
        if not attempt.is_running:
            continue
        if stored is None:
            executor.revoke(attempt)
        elif stored.awaits == ITS_CANCELLATION:
            attempt.stop(Ending.CANCELLED)
        elif (row := attempt.reported) and _progress(row) not in (_progress(stored), (None, None)):
            progress.append(row)
    if doubtful and claimed:
        dispatcher.hand_back(claimed.values())
    dispatcher.claims_checked(read_at)
    if progress:
        await store.write(outcomes.save, progress, _PROGRESS)
