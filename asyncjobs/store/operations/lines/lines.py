"""Keeping the jobs that cannot start yet out of the claim's way.

The jobs of one key, or of one group, form a line. Normally only its head is queued. The others are
`BLOCKED`, in an index that no claim searches, and the line advances when a job leaves it.

An enqueue blocks only jobs behind one that it stores itself, so it needs no lock and reads nothing.
The rest is up to the claim, which checks every job that it meets (`keys.py`, `turns.py`). So to
queue a job too early is harmless, and no limit or order depends on this file.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from ....core.model import (
    BLOCKED,
    ITS_TURN_IN_GROUP,
    ITS_TURN_IN_KEY,
    NOTHING,
    QUEUED,
    RUNNING,
    JobRow,
)
from ...schema.tables import (
    BEHIND_GROUP,
    BEHIND_KEY,
    ID_IN_KEY,
    UNBLOCKED_IN_GROUP,
    UNBLOCKED_IN_KEY,
)
from ...sql import Change, Operation, Rows, Transaction, chunks

# A task, and a key or a group of it.
Line = tuple[int, str]

# Conditions for the jobs of a row `line` of `as_keys` or `as_groups`.
OF_KEY = "task = line.task AND unique_key = line.unique_key"
OF_GROUP = f"task = line.task AND group_key = line.group_key AND {UNBLOCKED_IN_GROUP}"
# With `state =`, a planner could choose the index of all the task's jobs in that state.
QUEUED_IN_GROUP = f"{OF_GROUP} AND state BETWEEN {QUEUED} AND {QUEUED} AND +awaits = {NOTHING}"
RUNNING_IN_GROUP = f"{OF_GROUP} AND state BETWEEN {RUNNING} AND {RUNNING}"
NEXT_IN_GROUP = f"""{BEHIND_GROUP} AND task = line.task AND group_key = line.group_key
ORDER BY priority DESC, id"""
NEXT_IN_KEY = f"""SELECT id FROM asyncjobs_jobs WHERE {OF_KEY} AND {BEHIND_KEY}
ORDER BY {ID_IN_KEY} LIMIT 1"""
# The oldest job of a key that has not ended.
FIRST_IN_KEY = f"""SELECT min(id) FROM (SELECT ({NEXT_IN_KEY}) AS id UNION ALL SELECT (
    SELECT id FROM asyncjobs_jobs WHERE {OF_KEY} AND {UNBLOCKED_IN_KEY} ORDER BY {ID_IN_KEY} LIMIT 1
)) AS firsts"""

_ADVANCE_KEYS = f"""UPDATE asyncjobs_jobs SET state = {QUEUED}, awaits = {NOTHING}
WHERE id IN (SELECT ({NEXT_IN_KEY} FOR UPDATE SKIP LOCKED) FROM :lines AS line)"""
# A group's new head goes to the back of the queue, which is how groups take turns. If it has a
# head, that gets locked, so that no claim blocks it before it can see the change that made room.
_ADVANCE_GROUPS = f"""UPDATE asyncjobs_jobs AS next SET state = {QUEUED}, awaits = {NOTHING},
    due_at = coalesce(due_at, run_at), run_at = CASE WHEN run_at > :turn THEN run_at ELSE :turn END
WHERE id IN (
    SELECT (SELECT id FROM asyncjobs_jobs WHERE {NEXT_IN_GROUP} LIMIT 1 FOR UPDATE SKIP LOCKED)
    FROM :lines AS line
) AND (
    SELECT id FROM asyncjobs_jobs
    WHERE {QUEUED_IN_GROUP.replace("line.", "next.")} AND +priority >= next.priority
    LIMIT 1 FOR UPDATE SKIP LOCKED
) IS NULL"""


class InLines(Protocol):
    """Anything that says in which lines a job stood."""

    @property
    def task(self) -> int: ...
    @property
    def unique_key(self) -> str | None: ...
    @property
    def group_key(self) -> str | None: ...


def none(condition: str) -> str:
    """SQL that is true if no job meets the condition."""
    return f"(SELECT id FROM asyncjobs_jobs WHERE {condition} LIMIT 1) IS NULL"


def as_keys(lines: Iterable[Line], **more: Sequence[object]) -> Rows:
    tasks, keys = zip(*lines, strict=True)
    return Rows(task=tasks, unique_key=keys, **more)


def as_groups(lines: Iterable[Line], **more: Sequence[object]) -> Rows:
    tasks, groups = zip(*lines, strict=True)
    return Rows(task=tasks, group_key=groups, **more)


def lined_up(jobs: Sequence[JobRow]) -> list[JobRow]:
    """New jobs that are stored together, with all but the first of each line blocked."""
    keys: set[Line] = set()
    groups: set[tuple[int, str, int]] = set()
    placed = []
    for job in jobs:
        if job.state == QUEUED:
            key = job.unique_key and (job.task, job.unique_key)
            group = job.group_key and (job.task, job.group_key, job.priority)
            if key in keys:
                job = job._replace(state=BLOCKED, awaits=ITS_TURN_IN_KEY)
            elif group in groups:
                job = job._replace(state=BLOCKED, awaits=ITS_TURN_IN_GROUP)
            elif group:
                groups.add(group)
            if key:
                keys.add(key)
        placed.append(job)
    return placed


def block(ids: Sequence[int], awaits: int) -> Operation[int]:
    """Block those of these locked jobs that are ready. Returns how many.

    A job waits for its key first, and then for its group.
    """
    if not ids:
        return 0
    changed: int = yield Change(
        f"UPDATE asyncjobs_jobs SET state = {BLOCKED}, awaits = :awaits, "
        f"holds_key = CASE WHEN :awaits <> {ITS_TURN_IN_KEY} THEN holds_key END WHERE id IN :ids "
        f"AND (+state = {QUEUED} OR (+state = {BLOCKED} AND +awaits > :awaits))",
        ids=list(ids),
        awaits=awaits,
    )
    return changed


def advance(tx: Transaction, left: Collection[InLines]) -> Operation[None]:
    """Advance the lines that these jobs have just left."""
    yield from advance_keys(tx, {(job.task, job.unique_key) for job in left if job.unique_key})
    yield from advance_groups(tx, {(job.task, job.group_key) for job in left if job.group_key})


def advance_keys(tx: Transaction, lines: Collection[Line]) -> Operation[None]:
    """Queue the first blocked job of each of these keys."""
    for chunk in chunks(list(lines)):
        yield Change(_ADVANCE_KEYS, lines=as_keys(chunk))


def advance_groups(tx: Transaction, lines: Collection[Line]) -> Operation[None]:
    """Give each of these groups a head, unless it has one."""
    yield from give_turns(lines, tx.now)


def give_turns(lines: Collection[Line], turn: int) -> Operation[int]:
    """The same, with the new heads in the queue as if due at `turn`. Returns how many."""
    heads = 0
    for chunk in chunks(list(lines)):
        heads += yield Change(_ADVANCE_GROUPS, lines=as_groups(chunk), turn=turn)
    return heads
