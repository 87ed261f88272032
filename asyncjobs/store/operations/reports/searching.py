"""Finding the jobs of any filter, also one that no index serves.

A search goes through the table a stretch at a time, each in a short read of its own. So it keeps
neither the connection from the runner's reads, nor a snapshot open behind the writer.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from ....core.content import Matcher, Texts
from ....core.model import DELAYED, QUEUED, STATES, Content, JobFilter, JobRow
from ...base import Store
from ...sql import CHUNK, Operation, Query, Transaction, chunks
from .. import rows, tasks
from . import inspection, viewing
from .prefilter import Prefilter

# A stretch has as many jobs as the store reads in its `short_read`, within these bounds.
_SHORTEST, _LONGEST = 2000, 20_000
# Arguments that are stored apart count as this many jobs.
_LARGE = 100
# Candidates are checked in Python, which holds the GIL, so only this many at a time.
_MOST_CANDIDATES = 500
_MOST_LARGE_CANDIDATES = 8
_PLACE = f"id, task, CASE WHEN state = {DELAYED} AND run_at <= :now THEN {QUEUED} ELSE state END"
_TEXTS = ", ".join(Texts._fields[3:])

# A wanted job's id, its task, and its state as an index of `STATES`.
Found = Sequence[int]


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
        chosen = replace(wanted, ids=tuple(job for job, _, _ in found), content=None)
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
    if wanted.ids is None or newest_first:
        last = (await store.read(viewing.moment)).last_id
        wanted = replace(wanted, up_to=last if wanted.up_to is None else min(wanted.up_to, last))
    length = _SHORTEST
    most = CHUNK if wanted.content is None else _MOST_CANDIDATES
    at_once = max(1, min(enough, most))
    while True:
        found, after, seconds = await store.read(
            _next_stretch, wanted, after, newest_first, length, at_once
        )
        if found:
            yield found
        if after is None:
            return
        at_once = min(2 * at_once, most)
        fitting = round(length * min(2, store.short_read / max(seconds, 1e-6)))
        length = max(_SHORTEST, min(fitting, _LONGEST))


def lock(tx: Transaction, wanted: JobFilter, ids: Sequence[int]) -> Operation[list[JobRow]]:
    """Lock those of these jobs that are still wanted."""
    where, parameters = inspection.matching(tx, replace(wanted, ids=tuple(ids), content=None))
    jobs = yield from rows.select(f"{where} ORDER BY id FOR UPDATE", **parameters)
    if wanted.content is None:
        return jobs
    texts = [Texts._make(getattr(job, name) for name in Texts._fields) for job in jobs]
    still = {job.id for job in (yield from _with_content(tx, texts, wanted.content))}
    return [job for job in jobs if job.id in still]


def _needs_scan(wanted: JobFilter) -> bool:
    return any(each is not None for each in (wanted.content, wanted.since, wanted.until))


def _next_stretch(
    tx: Transaction,
    wanted: JobFilter,
    after: int | None,
    newest_first: bool,
    length: int,
    at_once: int,
) -> Operation[_Stretch]:
    prefilter = Prefilter(wanted.content, tx.is_unicode)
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
    columns = _PLACE if wanted.content is None else f"{_PLACE}, {_TEXTS}"
    found = yield Query(
        f"SELECT {columns} FROM asyncjobs_jobs AS job WHERE {where} AND {prefilter.sql} "
        f"ORDER BY id {order} LIMIT :most",
        start=start,
        edge=edge,
        most=at_once,
        **parameters,
        **prefilter.parameters,
    )
    if len(found) == at_once:
        edge = found[-1][0]
    if wanted.content is not None:
        jobs = yield from _with_content(tx, [Texts._make(each) for each in found], wanted.content)
        found = [job[:3] for job in jobs]
    return _Stretch(found, edge, monotonic() - began)


def _with_content(tx: Transaction, jobs: list[Texts], content: Content) -> Operation[list[Texts]]:
    if not jobs:
        return jobs
    # Read here, since another program may have called an argument secret a moment ago.
    secrets = {task.id: task.secret_names for task in (yield from tasks.load(tx)).values()}
    matches = Matcher(content, secrets).matches
    large = [job for job in jobs if not job.arguments] if content.reads_arguments else []
    among_large: set[int] = set()
    for few in chunks(large, _MOST_LARGE_CANDIDATES):
        texts = yield from rows.large_arguments([job.id for job in few])
        among_large.update(job.id for job in few if matches(job._replace(arguments=texts[job.id])))
    return [
        job
        for job in jobs
        if (matches(job) if job.arguments or not large else job.id in among_large)
    ]
