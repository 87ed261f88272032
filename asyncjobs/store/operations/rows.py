"""Reading, writing and deleting job rows, with their large arguments and their tallies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.json_text import size, sizes
from ...core.model import DONE, RUNNING, JobRow, as_job
from .. import inserts
from ..schema.tables import column_type, columns_of
from ..sql import CHUNK, Change, Deferred, Insert, Operation, Query, Rows, Transaction, chunks
from . import tallies

# In the order of `JobRow`'s fields, so that an answer's rows can be taken as they come.
COLUMN_NAMES = columns_of(JobRow._fields)
COLUMNS = ", ".join(COLUMN_NAMES)
BRIEF_COLUMNS = ", ".join(
    "NULL" if name in ("checkpoint", "result") else name for name in COLUMN_NAMES
)
# A progress message is short.
WITHOUT_TEXTS = ", ".join(
    "NULL" if column_type(name) == "TEXT" and name != "progress_message" else name
    for name in COLUMN_NAMES
)
AS_CLAIMED = {
    "state": str(RUNNING),
    "attempt": "attempt + 1",
    "claim": "claim + 1",
    "runner": ":runner",
    "started_at": ":now",
    "holds_key": "CASE WHEN unique_key IS NOT NULL THEN 1 END",
}
SELECT_AS_CLAIMED = "SELECT {} FROM asyncjobs_jobs".format(
    ", ".join(AS_CLAIMED.get(column, column) for column in COLUMN_NAMES)
)
# Arguments of more bytes are stored apart, so that claiming and finishing do not rewrite them.
LONGEST_INLINE = 1500
# A statement has a time limit, and on PostgreSQL a size limit.
_TEXT_PER_STATEMENT = 16 * 2**20

# The other columns of a new job have their defaults.
_GIVEN_AT_INSERT = (
    *("task", "state", "priority", "run_at", "enqueued_at", "max_attempts", "arguments"),
    *("metadata", "unique_key", "parent", "children", "awaits"),
)
# Few jobs have these, and every column of a statement costs a lone caller time.
_EXTRAS = ("idempotency_key", "group_key", "expires_at")


# A locked job, as it was and as it becomes.
Move = tuple[JobRow, JobRow]


class Deleted(NamedTuple):
    """What others need to know of a job that is gone."""

    id: int
    task: int
    state: int
    parent: int | None
    children: int | None
    unique_key: str | None
    group_key: str | None


def select(where: str, columns: str = COLUMNS, /, **parameters: Any) -> Operation[list[JobRow]]:
    """The jobs that the SQL after `WHERE` finds, without their large arguments."""
    sql = f"SELECT {columns} FROM asyncjobs_jobs AS job WHERE {where}"
    return list(map(as_job, (yield Query(sql, **parameters))))


def lock(ids: Sequence[int]) -> Operation[list[JobRow]]:
    """The jobs with these ids, which stay as they are until this transaction changes them."""
    return select("id IN :ids ORDER BY id FOR UPDATE", ids=list(ids))


def with_arguments(jobs: list[JobRow]) -> Operation[list[JobRow]]:
    """The same jobs with their large arguments loaded."""
    ids = [job.id for job in jobs if not job.arguments]
    if not ids:
        return jobs
    large = yield from large_arguments(ids)
    return [job._replace(arguments=large[job.id]) if job.id in large else job for job in jobs]


def large_arguments(ids: list[int]) -> Operation[dict[int, str]]:
    sql = "SELECT job, arguments FROM asyncjobs_arguments WHERE job IN :ids"
    return dict((yield Query(sql, ids=ids, bulky=True)))


def insert(jobs: Sequence[JobRow], *, is_all: bool = False) -> Operation[list[JobRow]]:
    """Store new jobs, and return them with their ids. `is_all` says that nothing will follow."""
    stored: list[JobRow] = []
    for chunk in chunks(jobs):
        columns = _by_column(chunk)
        given = {name: columns[name] for name in _GIVEN_AT_INSERT}
        given |= {name: columns[name] for name in _EXTRAS if any(columns[name])}
        any_large = max(sizes(given["arguments"])) > LONGEST_INLINE
        large: list[tuple[int, str]] | None = [] if is_all and len(jobs) <= CHUNK else None
        if any_large:
            if large is not None:
                large = _large_if_they_fit(given["arguments"])
            given["arguments"] = list(map(_inline, given["arguments"]))
        sql = inserts.insert("asyncjobs_jobs", tuple(given))
        columns["id"] = yield Insert(sql, large, Rows(**given))
        inserted = list(map(as_job, zip(*columns.values(), strict=True)))
        if any_large:
            yield from _store_large_arguments(inserted)
        stored += inserted
    return stored


def update(tx: Transaction, changes: Sequence[Move]) -> Operation[None]:
    """Write changed jobs, and nothing that follows from that: see `effects.py`."""
    for chunk in chunks(changes):
        before, after = map(_by_column, zip(*chunk, strict=True))
        columns = {name: cells for name, cells in after.items() if cells != before[name]}
        if not columns:
            continue
        if "arguments" in columns:
            # Others stay where they are, though a store that escapes them has made them longer.
            columns["arguments"] = [
                old.arguments if old.arguments == new.arguments else _inline(new.arguments)
                for old, new in chunk
            ]
            rewritten = [new for old, new in chunk if old.arguments != new.arguments]
            yield from _delete_large_arguments([job.id for job in rewritten])
            yield from _store_large_arguments(rewritten)
        assignments = ", ".join(f"{name} = fresh.{name}" for name in columns)
        yield Change(
            f"UPDATE asyncjobs_jobs AS job SET {assignments} FROM :fresh AS fresh "
            "WHERE job.id = fresh.id",
            fresh=Rows(id=after["id"], **columns),
        )
    moved = [(old, new) for old, new in changes if old.state != new.state]
    yield from tallies.remove([(old.task, old.state) for old, _ in moved if old.state >= DONE])
    yield from tallies.add(
        tx, [(new.task, new.state, new.id) for _, new in moved if new.state >= DONE]
    )


def delete(where: str, /, **parameters: Any) -> Operation[list[Deleted]]:
    """Delete the jobs that the SQL after `WHERE` finds and locks, with all that they recorded."""
    sql = f"SELECT {', '.join(Deleted._fields)} FROM asyncjobs_jobs AS job WHERE {where}"
    jobs = list(map(Deleted._make, (yield Query(sql, **parameters))))
    if ids := [job.id for job in jobs]:
        yield Change("DELETE FROM asyncjobs_jobs WHERE id IN :ids", ids=ids)
        yield from _delete_large_arguments(ids)
        yield from delete_records(ids)
        yield from tallies.remove([(job.task, job.state) for job in jobs if job.state >= DONE])
    return jobs


def delete_records(ids: list[int]) -> Operation[None]:
    """Delete the steps of these jobs, and the signals that wait for them."""
    for table in ("asyncjobs_steps", "asyncjobs_signals") if ids else ():
        yield Change(f"DELETE FROM {table} WHERE job IN :ids", ids=ids)


def _by_column(jobs: Sequence[JobRow]) -> dict[str, Sequence[Any]]:
    return dict(zip(COLUMN_NAMES, zip(*jobs, strict=True), strict=True))


def _inline(arguments: str) -> str:
    return arguments if size(arguments) <= LONGEST_INLINE else ""


def _large_if_they_fit(arguments: Sequence[str]) -> list[tuple[int, str]] | None:
    """The large ones with their positions, or `None` if they are too much for one statement."""
    large = [(at, text) for at, text in enumerate(arguments) if size(text) > LONGEST_INLINE]
    return large if sum(size(text) for _, text in large) < _TEXT_PER_STATEMENT else None


def _store_large_arguments(jobs: Sequence[JobRow]) -> Operation[None]:
    large = [job for job in jobs if size(job.arguments) > LONGEST_INLINE]
    longest = max((size(job.arguments) for job in large), default=1)
    for chunk in chunks(large, _TEXT_PER_STATEMENT // longest):
        yield Change(
            "INSERT INTO asyncjobs_arguments SELECT job, arguments FROM :large AS large",
            large=Rows(job=[job.id for job in chunk], arguments=[job.arguments for job in chunk]),
            bulky=True,
        )


def _delete_large_arguments(ids: list[int]) -> Operation[None]:
    if ids:
        table = "asyncjobs_arguments"
        yield Deferred(f"DELETE FROM {table} WHERE job IN :ids", rows=0, matters_to=table, ids=ids)
