"""Judges steps, signals, `once` and failure handlers."""

from collections import Counter
from collections.abc import Iterable

from .ledger import Event
from .mix import kind_of

VIOLATIONS = (
    "recorded steps run again",
    "signals not received once",
    "effects not made once",
    "failures not handled once",
)


class WorkflowAudit:
    """Adds to `counts` as it is shown the ledger."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._recorded: set[int] = set()
        self._finished: set[int] = set()

    def note(self, event: int, number: int) -> None:
        if event == Event.RECORDED:
            self._recorded.add(number)
        elif event == Event.STARTED:
            self._counts["recorded steps run again"] += number in self._recorded
        elif event in (Event.SIGNAL_REPEATED, Event.SIGNAL_MISSED):
            self._counts["signals not received once"] += 1
        elif event == Event.RAN and kind_of(number) == "workflow":
            self._finished.add(number)

    def finish(self, effects: Iterable[tuple[str, int]], failed: Iterable[int]) -> None:
        """Compare the app's table with the workflows that finished and the ids that failed."""
        made = Counter(effects)
        for kind, due, total, violation in (
            ("workflow", self._finished, "workflows", "effects not made once"),
            ("handler", set(failed), "failures handled", "failures not handled once"),
        ):
            seen = {number for its_kind, number in made if its_kind == kind}
            self._counts[total] = len(seen)
            self._counts[violation] = sum(made[kind, each] != (each in due) for each in seen | due)
