"""The keys and groups whose blocked jobs have waited longest, and what they wait for."""

from typing import NamedTuple

from ....core.groups import GroupRow
from ...schema.tables import BEHIND_GROUP, BEHIND_KEY
from ...sql import Operation, Query, Transaction
from . import groups, keys, stalled
from .lines import QUEUED_IN_GROUP, RUNNING_IN_GROUP, none

# Of each task and kind.
_MOST = 100


class GroupLine(NamedTuple):
    """A group with blocked jobs, and since when the first of them has been ready."""

    group: GroupRow
    ready_since: int
    has_head: bool
    is_running: bool

    @property
    def task(self) -> int:
        return self.group.task


class KeyLine(NamedTuple):
    """So many jobs are blocked on a key. `owner` is the job that they wait for, if any."""

    task: int
    jobs: int
    ready_since: int
    owner: int | None


def _oldest(column: str, blocked: str, wanted: str) -> str:
    return f"""SELECT (SELECT coalesce(due_at, run_at) FROM asyncjobs_jobs WHERE id = line.first),
    {wanted} FROM (
        SELECT task, {column}, min(id) AS first, count(*) AS jobs FROM asyncjobs_jobs
        WHERE {blocked} AND task = :task GROUP BY 1, 2 ORDER BY 3 LIMIT {_MOST}
    ) AS line"""


_GROUPS = _oldest(
    "group_key", BEHIND_GROUP, f"group_key, {none(QUEUED_IN_GROUP)}, {none(RUNNING_IN_GROUP)}"
)
_KEYS = _oldest("unique_key", BEHIND_KEY, f"jobs, {keys.OWNER}")


class Lines(NamedTuple):
    """Both kinds of line."""

    groups: list[GroupLine]
    keys: list[KeyLine]


def load(tx: Transaction) -> Operation[Lines]:
    """It reads an index entry for each blocked job, as counting them does."""
    lines = Lines([], [])
    for task in {task for task, _ in (yield from stalled.tasks_with_lines(tx))}:
        found = yield Query(_GROUPS, task=task)
        stored = yield from groups.stored(tx, [(task, name) for _, name, _, _ in found])
        lines.groups.extend(
            GroupLine(stored.get((task, name), GroupRow(task, name)), since, not headless, not idle)
            for since, name, headless, idle in found
        )
        found = yield Query(_KEYS, task=task)
        lines.keys.extend(KeyLine(task, jobs, since, owner) for since, jobs, owner in found)
    return lines
