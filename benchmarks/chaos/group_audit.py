"""Judges the limits of groups, the order of `in_order_by`, and whether either stalled."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from .ledger import Event
from .mix import GROUP_LIMIT, JOBS_PER_PAGE, group_of, kind_of, order_of

KINDS = ("ordered", "grouped")
VIOLATIONS = ("group limit violations", "out of order", "keys and groups left blocked")


class GroupAudit:
    """Adds to `counts` as it is shown the ledger."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        # By page: places in the ledger, between which its jobs were stored.
        self._asked: dict[int, int] = {}
        self._acknowledged: dict[int, int] = {}
        # By order: the jobs that have started, in turn.
        self._started: defaultdict[int, list[int]] = defaultdict(list)

    def note(self, event: int, number: int, place: int) -> None:
        if event == Event.ASKED:
            self._asked[number] = place
        elif event == Event.ACKNOWLEDGED:
            self._acknowledged[number] = place
        elif event == Event.UNBLOCKED:
            self._counts["unblocked"] += 1

    def start(self, number: int, running: Iterable[int]) -> None:
        kind, group = kind_of(number), group_of(number)
        beside = [each for each in running if kind_of(each) == kind and group_of(each) == group]
        self._counts["group limit violations"] += len(beside) >= GROUP_LIMIT
        if kind == "ordered":
            started = self._started[order_of(number)]
            self._counts["out of order"] += (
                order_of(number) in map(order_of, beside)
                or (number in started and number != started[-1])
                or any(self._came_before(number, each) for each in started)
            )
            started.append(number)

    def finish(self, deaths: int) -> None:
        """Only a death may leave a key or a group to the periodic check."""
        self._counts["keys and groups left blocked"] = max(self._counts["unblocked"] - deaths, 0)

    def _came_before(self, one: int, other: int) -> bool:
        """Pages that were served at the same time have no order."""
        page, other_page = one // JOBS_PER_PAGE, other // JOBS_PER_PAGE
        if page == other_page:
            return one < other
        return self._acknowledged.get(page, math.inf) < self._asked[other_page]
