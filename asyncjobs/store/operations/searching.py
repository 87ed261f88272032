"""Finding the jobs of any filter, also one that no index serves.

A search goes through the table a stretch at a time, each in a short read of its own. So it keeps
neither the connection from the runner's reads, nor a snapshot open behind the writer.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from ...core import transitions
from ...core.content import matches
from ...core.model import STATES, Content, JobFilter, JobRow
from ..base import Store
from ..sql import CHUNK, Operation, Query, Transaction, chunks
from . import inspection, rows, tasks, viewing
from .clues import Clues

# A stretch has as many jobs as can be read in this many seconds, within these bounds.
_SECONDS = 0.02
_SHORTEST, _LONGEST = 1000, 20_000
# Arguments that are stored apart count as this many jobs.
_LARGE = 100
# Candidates are checked in Python, which holds the GIL, so only this many at a time.
_MOST_CANDIDATES = 500
_MOST_LARGE_CANDIDATES = 8
_CHECKED = (
    *("id", "task", "state", "run_at", "arguments", "metadata", "history"),
    *("unique_key", "idempotency_key", "group_key"),
)
_PLACED = _CHECKED[:4]


class Found(NamedTuple):
    """A wanted job, with its state as users see it."""

    id: int
    task: int
    state: int


class _Stretch(NamedTuple):
    """What one read found, and how long that took."""

    found: list[Found]
    # The last id that was looked at, or `None` at the end of the table.
    edge: int | None
    seconds: float


async def find(
    store: Store,
    wanted: JobFilter,
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
    brief: bool = False,
) -> list[JobRow]:
    """As `inspection.find`."""
    if not _needs_scan(wanted):
        return await store.read(inspection.find, wanted, limit, after, newest_first, brief)
    jobs: list[JobRow] = []
    async for found in scan(store, wanted, after, newest_first, limit):
        # Another read gives the whole jobs, unless they have left their state meanwhile.
        chosen = replace(wanted, ids=tuple(job.id for job in found), content=None)
        room = limit - len(jobs)
        jobs += await store.read(inspection.find, chosen, room, None, newest_first, brief)
        if len(jobs) == limit:
            break
    return jobs


async def counts(store: Store, wanted: JobFilter) -> dict[int, list[int]]:
    """For each task that has wanted jobs, their number in each state."""
    by_task: dict[int, list[int]] = {}
    async for found in scan(store, wanted):
        for _, task, state in found:
            by_task.setdefault(task, [0] * len(STATES))[state] += 1
    return by_task


async def count(store: Store, wanted: JobFilter) -> int:
    if not _needs_scan(wanted):
        return await store.read(inspection.count, wanted)
    return sum(map(sum, (await counts(store, wanted)).values()))


async def scan(
    store: Store,
    wanted: JobFilter,
    after: int | None = None,
    newest_first: bool = False,
    enough: int = CHUNK,
) -> AsyncIterator[list[Found]]:
    """The wanted jobs beyond the id `after`, some at a time, each read when it is asked for.

    `enough` says how many the caller is likely to need.
    """
    # Jobs enqueued meanwhile are not covered, or a busy queue would never let this end.
    last = (await store.read(viewing.moment)).last_id
    wanted = replace(wanted, up_to=last if wanted.up_to is None else min(wanted.up_to, last))
    clues, length = Clues(wanted.content), _SHORTEST
    most = CHUNK if wanted.content is None else _MOST_CANDIDATES
    at_once = max(1, min(enough, most))
    while True:
        found, after, seconds = await store.read(
            _next_stretch, wanted, clues, after, newest_first, length, at_once
        )
        if found:
            yield found
        if after is None:
            return
        at_once = min(2 * at_once, most)
        fitting = round(length * min(2, _SECONDS / max(seconds, 1e-6)))
        length = max(_SHORTEST, min(fitting, _LONGEST))


def lock(tx: Transaction, wanted: JobFilter, ids: Sequence[int]) -> Operation[list[JobRow]]:
    """Lock those of these jobs that are still wanted."""
    where, parameters = inspection.matching(tx, replace(wanted, ids=tuple(ids), content=None))
    jobs = yield from rows.select(f"{where} ORDER BY id FOR UPDATE", **parameters)
    return (yield from _with_content(tx, jobs, wanted.content))


def _needs_scan(wanted: JobFilter) -> bool:
    return any(each is not None for each in (wanted.content, wanted.since, wanted.until))


def _next_stretch(
    tx: Transaction,
    wanted: JobFilter,
    clues: Clues,
    after: int | None,
    newest_first: bool,
    length: int,
    at_once: int,
) -> Operation[_Stretch]:
    began = monotonic()
    beyond, within, order = ("<", ">=", "DESC") if newest_first else (">", "<=", "ASC")
    last = wanted.up_to or 0
    start = after if after is not None else last + 1 if newest_first else 0
    where, parameters = inspection.matching(tx, replace(wanted, content=None))
    where += f" AND id {beyond} :start"
    edge = None
    if _needs_scan(wanted) and wanted.ids is None and wanted.parent is None:
        [edges] = yield Query(
            f"""SELECT (
                SELECT id FROM asyncjobs_jobs WHERE id {beyond} :start
                ORDER BY id {order} LIMIT 1 OFFSET :jobs
            ), (
                SELECT job FROM asyncjobs_arguments WHERE job {beyond} :start
                ORDER BY job {order} LIMIT 1 OFFSET :large
            )""",
            start=start,
            jobs=length,
            large=length // _LARGE,
        )
        edge = (max if newest_first else min)(
            (each for each in edges if each is not None and each < last), default=None
        )
    if edge is not None:
        where += f" AND id {within} :edge"
    needed = _PLACED if wanted.content is None else _CHECKED
    candidates = yield from rows.select(
        f"{where} AND {clues.sql} ORDER BY id {order} LIMIT :most",
        ", ".join(name if name in needed else "NULL" for name in rows.COLUMN_NAMES),
        start=start,
        edge=edge,
        most=at_once,
        **parameters,
        **clues.parameters,
    )
    if len(candidates) == at_once:
        edge = candidates[-1].id
    found = [
        Found(job.id, job.task, transitions.state_at(job, tx.now))
        for job in (yield from _with_content(tx, candidates, wanted.content))
    ]
    return _Stretch(found, edge, monotonic() - began)


def _with_content(
    tx: Transaction, jobs: list[JobRow], content: Content | None
) -> Operation[list[JobRow]]:
    if content is None or not jobs:
        return jobs
    # Read here, since another program may have called an argument secret a moment ago.
    secrets = {task.id: task.secret_names for task in (yield from tasks.load(tx)).values()}

    def having(these: Sequence[JobRow]) -> set[int]:
        return {
            job.id for job in these if matches(job, content, secrets.get(job.task, frozenset()))
        }

    found = having([job for job in jobs if job.arguments or not content.reads_arguments])
    large = [job for job in jobs if content.reads_arguments and not job.arguments]
    for few in chunks(large, _MOST_LARGE_CANDIDATES):
        found |= having((yield from rows.with_arguments(list(few))))
    return [job for job in jobs if job.id in found]
