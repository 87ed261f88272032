"""The outcomes that a runner has yet to record."""

from collections.abc import Iterable, Sequence, Set

from ..core import json_text
from ..core.model import Ending, JobRow, Outcome
from ..store.operations.chunking import RUNNER_BYTES
from .attempt import Attempt


class Outbox:
    """Attempts that have ended, and claimed jobs that are handed back unstarted."""

    def __init__(self) -> None:
        self.ended: list[Attempt] = []
        self._unstarted: list[JobRow] = []

    def __bool__(self) -> bool:
        return bool(self.ended or self._unstarted)

    def hand_back(self, rows: Iterable[JobRow]) -> None:
        self._unstarted += rows

    def take_ended(self) -> list[Attempt]:
        """As many attempts as one commit should record, oldest first."""
        count = size = 0
        for attempt in self.ended:
            if size > RUNNER_BYTES:
                break
            outcome, count = attempt.outcome, count + 1
            size += (
                json_text.size(outcome.result) if outcome.result else len(outcome.traceback or "")
            )
            # Recording an outcome also rewrites the job's checkpoint.
            if checkpoint := attempt.row.checkpoint:
                size += json_text.size(checkpoint)
        taken, self.ended = self.ended[:count], self.ended[count:]
        return taken

    def put_back(self, ended: Sequence[Attempt]) -> None:
        """Keep attempts whose commit failed for the next one."""
        self.ended[:0] = ended

    @property
    def has_unstarted(self) -> bool:
        return bool(self._unstarted)

    def take_unstarted(self, started: Set[tuple[int, int]]) -> list[Outcome]:
        """The jobs to hand back, except those whose id and claim turn out to be `started`."""
        started |= {(each.row.id, each.row.claim) for each in self.ended}
        rows = {(row.id, row.claim): row for row in self._unstarted}
        self._unstarted = []
        return [Outcome(rows[claim], Ending.UNSTARTED) for claim in rows.keys() - started]

    def release_pages(self) -> None:
        """Let pages go that wait for an outcome which cannot be recorded now."""
        for attempt in self.ended:
            attempt.release_page()
