"""Looking at jobs without changing them."""

from collections.abc import Iterator, Sequence
from typing import Any

from ....core import transitions
from ....core.model import (
    BLOCKED,
    DELAYED,
    DONE,
    FAILED,
    FOR_CHILDREN,
    LARGEST_ID,
    QUEUED,
    RUNNING,
    STATES,
    JobFilter,
    JobRow,
)
from ...schema.tables import BEHIND_GROUP, BEHIND_KEY, UNSUCCESSFUL
from ...sql import CHUNK, Operation, Query, Rows, Transaction
from .. import rows, tallies

_IN_STATE = {
    QUEUED: f"(state = {QUEUED} OR state = {BLOCKED} OR (state = {DELAYED} AND run_at <= :now))",
    DELAYED: f"(state = {DELAYED} AND run_at > :now)",
}
_LIVE_CHILDREN = f"(SELECT count(*) FROM asyncjobs_jobs WHERE parent = job.id AND state < {DONE})"


def matching(tx: Transaction, wanted: JobFilter) -> tuple[str, dict[str, Any]]:
    """SQL that is true of the wanted jobs, with its parameters.

    It is written to walk jobs in the order of their ids, so that paging never sorts a backlog.
    """
    if wanted.content is not None:
        raise ValueError("SQL alone cannot decide a search: use searching.py")
    terms = ["true"]
    if wanted.since is not None:
        terms.append("enqueued_at >= :since")
    if wanted.until is not None:
        terms.append("enqueued_at < :until")
    if wanted.ids is not None:
        terms.append("id IN :ids")
    if wanted.task is not None:
        terms.append("+task = :task")
    if wanted.up_to is not None:
        terms.append("+id <= :up_to")
    if wanted.parent is not None:
        terms.append("parent = :parent")
    if wanted.group_key is not None:
        terms.append("group_key || '' = :group_key")
    if wanted.states is not None:
        either = " OR ".join(_IN_STATE.get(state, f"state = {state}") for state in wanted.states)
        if wanted.states == (RUNNING,):
            # Said twice, since only the row's own state is checked again after a wait for a lock.
            terms += [f"id IN (SELECT id FROM asyncjobs_jobs WHERE {either})", f"+{either}"]
        elif len(wanted.states) == 1 and wanted.states[0] >= FAILED and wanted.ids is None:
            terms += [either, UNSUCCESSFUL]
        else:
            terms.append(f"({either.replace('state =', '+state =') or 'false'})")
    ids = list(wanted.ids or ())
    return " AND ".join(terms), {
        "ids": ids,
        "task": wanted.task,
        "parent": wanted.parent,
        "up_to": wanted.up_to,
        "group_key": wanted.group_key,
        "since": wanted.since,
        "until": wanted.until,
        "now": tx.now,
    }


def find(
    tx: Transaction,
    wanted: JobFilter,
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
    brief: bool = False,
) -> Operation[list[JobRow]]:
    """A page of jobs as users see them, going on from the job with the id `after`.

    `brief` leaves out what may be large: results, checkpoints and large arguments.
    """
    where, parameters = matching(tx, wanted)
    if after is not None:
        where += f" AND id {'<' if newest_first else '>'} :after"
    # A parent's children are better sorted than looked for among all jobs.
    order = ("id" if wanted.parent is None else "+id") + (" DESC" if newest_first else "")
    jobs = yield from rows.select(
        f"{where} ORDER BY {order} LIMIT :limit",
        rows.BRIEF_COLUMNS if brief else rows.COLUMNS,
        limit=limit,
        after=after,
        **parameters,
    )
    return (yield from _as_shown(tx, jobs if brief else (yield from rows.with_arguments(jobs))))


def by_id(tx: Transaction, ids: Sequence[int]) -> Operation[dict[int, JobRow | None]]:
    """These jobs as users see them, and `None` for those that are gone."""
    jobs = yield from rows.select("id IN :ids", ids=list(ids), bulky=True)
    shown = yield from _as_shown(tx, (yield from rows.with_arguments(jobs)))
    return dict.fromkeys(ids) | {job.id: job for job in shown}


def children(
    tx: Transaction, parent: int, first: int = 0, last: int = LARGEST_ID
) -> Operation[list[int]]:
    """The ids of a job's children, or of those in a range."""
    # A short range is better read as such than looked for among many siblings.
    by = "+parent = :parent AND id" if last - first < CHUNK else "parent = :parent AND +id"
    sql = f"SELECT id FROM asyncjobs_jobs WHERE {by} BETWEEN :first AND :last"
    return sorted([job for (job,) in (yield Query(sql, parent=parent, first=first, last=last))])


def ancestors(
    tx: Transaction, ids: Sequence[int]
) -> Operation[dict[int, list[tuple[int, str | None]]]]:
    """For each job, the task of each ancestor, and its key if it keeps other jobs from that."""
    found = yield from rows.select(
        """id IN (SELECT id FROM (WITH RECURSIVE family (id) AS (
            SELECT id FROM asyncjobs_jobs WHERE id IN :ids
            UNION ALL SELECT (SELECT parent FROM asyncjobs_jobs WHERE id = family.id)
            FROM family WHERE id IS NOT NULL
        ) SELECT id FROM family) AS above)""",
        rows.BRIEF_COLUMNS,
        ids=list(ids),
    )
    known: dict[int | None, JobRow] = {job.id: job for job in found}

    def above(job: JobRow | None) -> Iterator[tuple[int, str | None]]:
        while job := job and known.get(job.parent):
            yield job.task, job.unique_key if _keeps_key(job) else None

    return {job: list(above(known.get(job))) for job in ids}


def marks(tx: Transaction, ids: Sequence[int]) -> Operation[dict[int, tuple[object, ...]]]:
    """For each of these jobs that is stored, a value that changes with its state or progress."""
    found = yield Query(
        f"""SELECT id, state, state = {DELAYED} AND run_at <= :now, claim, progress,
            progress_message, CASE WHEN awaits IN {FOR_CHILDREN} THEN {_LIVE_CHILDREN} END
        FROM asyncjobs_jobs AS job WHERE id IN :ids""",
        ids=list(ids),
        now=tx.now,
    )
    return {job: tuple(mark) for job, *mark in found}


def count(tx: Transaction, wanted: JobFilter) -> Operation[int]:
    where, parameters = matching(tx, wanted)
    sql = f"SELECT count(*) FROM asyncjobs_jobs WHERE {where}"
    [[found]] = yield Query(sql, **parameters)
    return int(found)


def counts(tx: Transaction) -> Operation[dict[int, list[int]]]:
    """For each task that has jobs, their number in each state."""
    live = yield Query(
        f"""SELECT task, {QUEUED}, count(*) FROM asyncjobs_jobs WHERE state = {QUEUED} GROUP BY task
        UNION ALL SELECT task, {QUEUED}, count(*) FROM asyncjobs_jobs
            WHERE {BEHIND_KEY} GROUP BY task
        UNION ALL SELECT task, {QUEUED}, count(*) FROM asyncjobs_jobs
            WHERE {BEHIND_GROUP} GROUP BY task
        UNION ALL SELECT task, {RUNNING}, count(*) FROM asyncjobs_jobs
            WHERE state = {RUNNING} GROUP BY task
        UNION ALL SELECT task, {QUEUED}, count(*) FROM asyncjobs_jobs
            WHERE state = {DELAYED} AND run_at <= :now GROUP BY task
        UNION ALL SELECT task, {DELAYED}, count(*) FROM asyncjobs_jobs
            WHERE state = {DELAYED} AND run_at > :now GROUP BY task""",
        now=tx.now,
    )
    ended = [(*kind, tally.stored) for kind, tally in (yield from tallies.load(tx)).items()]
    found: dict[int, list[int]] = {}
    for task, state, number in (*live, *ended):
        found.setdefault(task, [0] * len(STATES))[state] += number
    return found


def endings(tx: Transaction, ids: Sequence[int]) -> Operation[dict[int, JobRow | None]]:
    """Those of these jobs that have ended, and `None` for those that are gone."""
    states = yield Query("SELECT id, state FROM asyncjobs_jobs WHERE id IN :ids", ids=list(ids))
    live = {job_id for job_id, state in states if state < DONE}
    found: dict[int, JobRow | None] = {job_id: None for job_id in ids if job_id not in live}
    if found:
        for job in (yield from rows.select("id IN :ids", ids=list(found), bulky=True)):
            if job.state >= DONE:
                found[job.id] = job
            else:
                del found[job.id]
    return found


def _as_shown(tx: Transaction, jobs: list[JobRow]) -> Operation[list[JobRow]]:
    """With their states at this moment, and for a parent the share of its children that ended."""
    live: dict[int, int] = {}
    if parents := [job.id for job in jobs if job.progress is None and _is_about_its_children(job)]:
        sql = f"SELECT id, {_LIVE_CHILDREN} FROM :parents AS job"
        live = dict((yield Query(sql, parents=Rows(id=parents))))
    shown = []
    for job in jobs:
        if job.children and job.id in live:
            job = job._replace(progress=1 - live[job.id] / job.children)
        state = transitions.state_at(job, tx.now)
        shown.append(job if state == job.state else job._replace(state=state))
    return shown


def _keeps_key(job: JobRow) -> bool:
    return transitions.holds_its_key(job) or (job.state < DONE and transitions.is_in_order(job))


def _is_about_its_children(parent: JobRow) -> bool:
    """Whether it waits for its children, or has only just stopped waiting."""
    is_next = parent.state <= QUEUED or (parent.state == RUNNING and parent.claim == 1)
    return bool(parent.children) and (parent.awaits in FOR_CHILDREN or is_next)
