"""Finding lines that nothing will advance, and advancing them.

This is a safety net. A process of the previous release ends jobs without advancing their lines, and
a crash can lose the second look that a claim had asked for.
"""

import random
from collections.abc import Callable, Collection
from typing import NamedTuple

from ...base import Store
from ...schema.tables import BEHIND_GROUP, BEHIND_KEY, HOLDS_KEY
from ...sql import Operation, Query, Transaction
from . import lines
from .lines import FIRST_IN_KEY, NEXT_IN_KEY, OF_KEY, QUEUED_IN_GROUP, RUNNING_IN_GROUP, Line, none

# One look reads so many lines each of so many tasks, and the next goes on from there.
_LINES, _TASKS = 100, 5


class _Kind(NamedTuple):
    """Keys or groups: the SQL for their blocked jobs, and for whether a `line` has stalled."""

    column: str
    blocked: str
    is_stalled: str
    advance: Callable[[Transaction, Collection[Line]], Operation[None]]

    def next_line(self, task: str, after: str) -> str:
        return f"""(SELECT {self.column} FROM asyncjobs_jobs WHERE {self.blocked} AND task = {task}
            AND {self.column} > {after} ORDER BY 1 LIMIT 1)"""


_KINDS = (
    _Kind(
        "unique_key",
        BEHIND_KEY,
        f"{none(f'{OF_KEY} AND {HOLDS_KEY}')} AND ({FIRST_IN_KEY}) = ({NEXT_IN_KEY})",
        lines.advance_keys,
    ),
    _Kind(
        "group_key",
        BEHIND_GROUP,
        f"""{none(QUEUED_IN_GROUP)} AND {none(RUNNING_IN_GROUP)} AND (
            SELECT task FROM asyncjobs_groups WHERE task = line.task AND group_key = line.group_key
        ) IS NULL""",
        lines.advance_groups,
    ),
)
_TASKS_WITH_LINES = " UNION ALL ".join(
    f"""SELECT id, {at} FROM asyncjobs_tasks AS known
    WHERE {kind.next_line("known.id", "''")} IS NOT NULL"""
    for at, kind in enumerate(_KINDS)
)


class StalledLines:
    """Walks round the lines that have blocked jobs, a few with each call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # The last line that it saw, by task and kind.
        self._seen: dict[tuple[int, int], str] = {}

    async def advance_some(self) -> bool:
        """Returns whether it found any that had stalled."""
        store, any_stalled = self._store, False
        tasks = await store.read(tasks_with_lines)
        for task, at in random.sample(tasks, min(len(tasks), _TASKS)):
            found = await store.read(_walk, _KINDS[at], task, self._seen.get((task, at), ""))
            self._seen[task, at] = found[-1][0] if len(found) == _LINES else ""
            if stalled := [(task, name) for name, is_stalled in found if is_stalled]:
                await store.write(_KINDS[at].advance, stalled)
                any_stalled = True
        return any_stalled


def tasks_with_lines(tx: Transaction) -> Operation[list[tuple[int, int]]]:
    """Each task that has blocked jobs, once with each kind of line that they stand in."""
    return list((yield Query(_TASKS_WITH_LINES)))


def _walk(tx: Transaction, kind: _Kind, task: int, after: str) -> Operation[list[tuple[str, bool]]]:
    sql = f"""WITH RECURSIVE walk (name) AS (
        SELECT {kind.next_line(":task", ":after")}
        UNION ALL SELECT {kind.next_line(":task", "walk.name")} FROM walk WHERE name IS NOT NULL
    )
    SELECT {kind.column}, {kind.is_stalled} FROM (
        SELECT :task AS task, name AS {kind.column} FROM walk WHERE name IS NOT NULL LIMIT {_LINES}
    ) AS line"""
    return list((yield Query(sql, task=task, after=after)))
