"""Numbers of jobs by task and state, which several commands print."""

from collections.abc import Iterable, Mapping, Sequence

from ..admin.wording import amount
from ..api.queue import JobQueue
from ..api.selection import Filters, job_filter
from ..core.model import STATES
from ..store.operations.reports import searching
from . import terminal

Counts = Mapping[str, Mapping[str, int]]


async def counts_of(jobs: JobQueue, handles: Sequence[str], only: Filters | None = None) -> Counts:
    """The counts of these tasks, or of every task if none is given."""
    counts = await jobs.counts()
    if only:
        session = jobs.engine.current()
        found = await searching.counts(session.store, await job_filter(session, only))
        counts = {
            task.handle: dict(zip(STATES, found.get(task.id, [0] * len(STATES)), strict=True))
            for task in (await session.catalog.load()).values()
        }
    return {handle: counts[handle] for handle in handles or counts}


def total(counts: Counts, states: Iterable[str]) -> int:
    return sum(numbers[state] for state in set(states) for numbers in counts.values())


def note_other_work(counts: Counts, disabled: Iterable[str] = ()) -> None:
    """Mention the jobs that no runner is about to take."""
    for state in ("delayed", "failed"):
        if number := total(counts, [state]):
            terminal.note(
                f"{amount(number, 'job')} {state}: see `asyncjobs show --list --status {state}`."
            )
    for handle in disabled:
        terminal.note(
            f"{handle} is disabled, with {amount(counts[handle]['queued'], 'job')} queued."
        )
