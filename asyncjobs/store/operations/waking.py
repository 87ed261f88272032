"""Waking the sleeping jobs whose signal has come, or whose children have ended."""

from collections.abc import Collection, Sequence

from ...core import transitions
from ...core.model import DELAYED, DONE, FOR_CHILDREN, LARGEST_ID, NEVER, JobRow
from ..sql import Operation, Query, Rows, Transaction, chunks
from . import rows

# A parent, and the first and last id of some of its children.
ChildSet = tuple[int, int, int]

# Asked by the parent, a lone child would be looked for among all its siblings.
_ENDED = f"""SELECT parent, first_child, last_child FROM :sets AS wanted WHERE CASE
WHEN first_child = last_child THEN (
    SELECT state FROM asyncjobs_jobs WHERE id = wanted.first_child AND +state < {DONE}
) ELSE (
    SELECT state FROM asyncjobs_jobs WHERE parent = wanted.parent AND state < {DONE}
    AND +id BETWEEN wanted.first_child AND wanted.last_child LIMIT 1
) END IS NULL"""


def wake_parents(tx: Transaction, parents: Collection[int]) -> Operation[None]:
    """Wake those of these jobs that waited for children which have now ended or gone."""
    if parents:
        asleep = yield from rows.select(
            f"id IN :ids AND +awaits IN {FOR_CHILDREN} AND +state = {DELAYED} "
            "ORDER BY id FOR UPDATE",
            rows.BRIEF_COLUMNS,
            ids=list(parents),
        )
        yield from wake_if_ready(tx, asleep)


def wake_if_ready(tx: Transaction, jobs: Sequence[JobRow]) -> Operation[None]:
    """Wake those of these locked jobs that sleep, and have one of the things that they wait for."""
    waits = {job.id: its for job in jobs if (its := transitions.waits_of(job))}
    resting = {
        job: at for job, its in waits.items() if (at := transitions.rests_until(its, tx.now))
    }
    # One that will wake after its rest anyway needs no look at each set.
    planned = {job for job, at in resting.items() if (waits[job].until or NEVER) <= at}
    sets = [
        (job, first, last) for job in waits.keys() - planned for first, last in waits[job].children
    ]
    has_news = {job for job, _, _ in (yield from ended(sets))}
    all_children = [(job, 0, LARGEST_ID) for job in resting]
    ready = (has_news - resting.keys()) | {job for job, _, _ in (yield from ended(all_children))}
    for chunk in chunks([(job, name) for job, its in waits.items() for name in its.signals]):
        ids, names = zip(*chunk, strict=True)
        found = yield Query(
            """SELECT job FROM :wanted AS wanted WHERE (
                SELECT number FROM asyncjobs_signals
                WHERE name = wanted.name AND job = wanted.job LIMIT 1
            ) IS NOT NULL""",
            wanted=Rows(job=ids, name=names),
        )
        ready.update(job for (job,) in found)
    moves = [
        (job, transitions.woken(job, tx.now))
        if job.id in ready
        else (job, transitions.woken_later(job, waits[job.id], resting[job.id]))
        for job in jobs
        if job.id in ready or job.id in has_news
    ]
    yield from rows.update(tx, moves)


def ended(sets: Sequence[ChildSet]) -> Operation[set[ChildSet]]:
    """Those of these sets of children in which none is live."""
    found: set[ChildSet] = set()
    for chunk in chunks(sets):
        parents, firsts, lasts = zip(*chunk, strict=True)
        given = Rows(parent=parents, first_child=firsts, last_child=lasts)
        found.update(map(tuple, (yield Query(_ENDED, sets=given))))
    return found
