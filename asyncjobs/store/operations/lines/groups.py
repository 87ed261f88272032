"""The groups table: pauses, snoozes and rate limits. And counting the jobs of groups."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ....core.groups import GroupRow
from ....core.model import DELAYED, QUEUED, RUNNING
from ... import inserts
from ...base import Store
from ...schema.tables import BEHIND_GROUP, BEHIND_KEY_IN_GROUP, UNBLOCKED_IN_GROUP
from ...sql import CHUNK, Change, Operation, Query, Rows, Transaction, chunks
from . import lines
from .lines import Line

_COLUMNS = ", ".join(GroupRow._fields)
_ADD = inserts.insert("asyncjobs_groups", GroupRow._fields)
_SAVE = inserts.upsert("asyncjobs_groups", GroupRow._fields)
# An update that changes nothing still locks the row, which then cannot be deleted meanwhile.
_LOCK_OR_ADD = inserts.upsert("asyncjobs_groups", GroupRow._fields, updating=["task"])
_FOUND = ", ".join(f"found.{name}" for name in GroupRow._fields)
# A `wake_at` that marks a row for deletion.
_GONE = -1


class Backlog(NamedTuple):
    """A group, and how many of its jobs are in each state that has not ended."""

    group: GroupRow
    queued: int
    delayed: int
    running: int


def try_lock(
    tx: Transaction, wanted: Collection[Line]
) -> Operation[tuple[dict[Line, GroupRow], set[Line]]]:
    """Lock those of these groups that are stored. Also returns those that others have locked.

    Whoever opens a locked group waits for this transaction. It must not wait in turn, or two claims
    that had each woken a group, and then met the other's, would deadlock.
    """
    found = yield from stored(tx, wanted)
    locked = yield from stored(tx, found, "FOR UPDATE SKIP LOCKED")
    return locked, found.keys() - locked


def save(groups: Collection[GroupRow]) -> Operation[None]:
    """Write locked groups, and delete those that have nothing left to remember."""
    # An upsert finds its rows by the primary key whatever the statistics, but a `DELETE` may not.
    marked = [group._replace(wake_at=_GONE) if group.is_forgettable else group for group in groups]
    if marked:
        yield Change(_SAVE, fresh=Rows.of(marked))
    if any(group.is_forgettable for group in groups):
        yield Change(f"DELETE FROM asyncjobs_groups WHERE wake_at = {_GONE}")


def add(groups: Collection[GroupRow]) -> Operation[None]:
    """Store groups that `try_lock` did not find. If one was paused meanwhile, this starts again."""
    if kept := sorted(group for group in groups if not group.is_forgettable):
        yield Change(_ADD, fresh=Rows.of(kept))


def snooze(tx: Transaction, until: Mapping[Line, int]) -> Operation[None]:
    """Start no job of these groups before their times."""
    if until:
        groups = yield from _lock_or_add(tx, until)
        yield from save(
            [
                group._replace(snoozed_until=max(group.snoozed_until, until[line])).resting(tx.now)
                for line, group in groups.items()
            ]
        )


def set_paused(tx: Transaction, task: int, group_key: str, paused: bool) -> Operation[bool]:
    """Returns whether that changed anything. Ending a pause ends a snooze too."""
    [group] = (yield from _lock_or_add(tx, [(task, group_key)])).values()
    snoozed_until = group.snoozed_until if paused else 0
    yield from _reopen(tx, [group._replace(paused=int(paused), snoozed_until=snoozed_until)])
    return bool(group.paused) != paused or snoozed_until <= tx.now < group.snoozed_until


def wake(tx: Transaction) -> Operation[int]:
    """Let the next job go in a chunk of the groups whose time has come. Returns how many."""
    found = yield Query(
        f"SELECT {_COLUMNS} FROM asyncjobs_groups WHERE wake_at <= :now "
        f"ORDER BY wake_at LIMIT {CHUNK} FOR UPDATE SKIP LOCKED",
        now=tx.now,
    )
    yield from _reopen(tx, list(map(GroupRow._make, found)))
    return len(found)


async def open_rate_limited(store: Store, tasks: list[int]) -> None:
    """For a runner that ignores rate limits: give a head to each group that waits for its own."""

    def resting(tx: Transaction) -> Operation[list[Line]]:
        found = yield Query(
            "SELECT task, group_key FROM asyncjobs_groups "
            "WHERE wake_at > :now AND snoozed_until <= :now AND +task IN :tasks",
            tasks=tasks,
            now=tx.now,
        )
        return list(map(tuple, found))

    for chunk in chunks(await store.read(resting)):
        await store.write(lines.advance_groups, chunk)


def backlogs(
    tx: Transaction, tasks: list[int], limit: int, group_key: str | None = None
) -> Operation[list[Backlog]]:
    """The groups that have unfinished jobs or are held back, longest backlog first."""
    wanted = "task IN :tasks" + ("" if group_key is None else " AND group_key = :group_key")
    counted = yield Query(
        f"""SELECT task, group_key, CAST(sum(queued) AS BIGINT), CAST(sum(delayed) AS BIGINT),
            CAST(sum(running) AS BIGINT)
        FROM (
            SELECT task, group_key,
                count(CASE WHEN state = {QUEUED} OR (state = {DELAYED} AND run_at <= :now)
                    THEN 1 END) AS queued,
                count(CASE WHEN state = {DELAYED} AND run_at > :now THEN 1 END) AS delayed,
                count(CASE WHEN state = {RUNNING} THEN 1 END) AS running
            FROM asyncjobs_jobs WHERE {wanted} AND {UNBLOCKED_IN_GROUP} GROUP BY 1, 2
            UNION ALL SELECT task, group_key, count(*), 0, 0 FROM asyncjobs_jobs
            WHERE {BEHIND_GROUP} AND {wanted} GROUP BY 1, 2
            UNION ALL SELECT task, group_key, count(*), 0, 0 FROM asyncjobs_jobs
            WHERE {BEHIND_KEY_IN_GROUP} AND {wanted} GROUP BY 1, 2
            UNION ALL SELECT task, group_key, 0, 0, 0 FROM asyncjobs_groups
            WHERE {wanted} AND (paused = 1 OR snoozed_until > :now)
        ) AS counted
        GROUP BY 1, 2 ORDER BY sum(queued) + sum(delayed) DESC, 1, 2 LIMIT :limit""",
        tasks=tasks,
        group_key=group_key,
        limit=limit,
        now=tx.now,
    )
    found = yield from stored(tx, {(task, key) for task, key, *_ in counted})
    return [
        Backlog(found.get((task, key), GroupRow(task, key)), *counts)
        for task, key, *counts in counted
    ]


def stored(
    tx: Transaction, wanted: Collection[Line], locking: str = ""
) -> Operation[dict[Line, GroupRow]]:
    if not wanted:
        return {}
    search = f"task = line.task AND group_key = line.group_key LIMIT 1 {locking}"
    sql = f"SELECT {_FOUND} {tx.for_each_line(search, 'asyncjobs_groups')}"
    found = yield Query(sql, lines=lines.as_groups(wanted))
    return {(group.task, group.group_key): group for group in map(GroupRow._make, found)}


def _lock_or_add(tx: Transaction, wanted: Collection[Line]) -> Operation[dict[Line, GroupRow]]:
    yield Change(_LOCK_OR_ADD, fresh=Rows.of([GroupRow(*line) for line in sorted(wanted)]))
    return (yield from stored(tx, wanted))


def _reopen(tx: Transaction, groups: Iterable[GroupRow]) -> Operation[None]:
    """Save groups that may be open now. If one is not, the claim that meets its head closes it."""
    resting = [group.resting(tx.now) for group in groups]
    yield from save(resting)
    yield from lines.advance_groups(tx, [(group.task, group.group_key) for group in resting])
