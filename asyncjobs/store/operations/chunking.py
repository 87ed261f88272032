"""Cutting long work into transactions that are bounded by rows, bytes and time.

Other processes wait only so long for the write lock, and SQLite's log grows by all that one
transaction writes or deletes.
"""

from collections.abc import Sequence

from ...core import json_text
from ...core.model import NewJob
from ..sql import CHUNK, Operation, Query, Rows

# The texts of the jobs in one chunk. A job that is larger by itself is a chunk of its own.
CHUNK_BYTES = 2 * 2**20
# The same for the outcomes that a runner records in one commit, and for the jobs that it claims.
RUNNER_BYTES = 4 * CHUNK_BYTES
# After a chunk that took longer than this, the next one is smaller.
CHUNK_SECONDS = 0.25

_TEXTS = ("unique_key", "arguments", "metadata", "checkpoint", "history", "result", "crashes")
_ROW_BYTES = "(SELECT {} FROM asyncjobs_jobs WHERE id = given.id)".format(
    " + ".join(f"coalesce(octet_length({column}), 0)" for column in _TEXTS)
)
# Each row counts for something, however short its text.
_BYTES_APART = " + ".join(
    f"coalesce((SELECT sum(coalesce(octet_length({column}), 0) + 100) FROM asyncjobs_{table} "
    "WHERE job = given.id), 0)"
    for table, column in (("arguments", "arguments"), ("steps", "result"), ("signals", "payload"))
)
# Measuring a text reads it, so this stops at the first job that does not fit.
_FIRST_TOO_MANY = """SELECT id FROM (
    SELECT id, sum({}) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM :given AS given
) AS measured WHERE total > :most LIMIT 1"""


def first_chunk(
    ids: Sequence[int], share: float = 1.0, *, deletes: bool = False
) -> Operation[Sequence[int]]:
    """As many of these jobs, from the first on, as one transaction may change.

    Large arguments, steps and signals are stored apart, and count only for work that deletes them.
    """
    ids = ids[: int(CHUNK * share)]
    if len(ids) < 2:
        return ids
    size = f"{_ROW_BYTES} + {_BYTES_APART}" if deletes else _ROW_BYTES
    too_many = yield Query(
        _FIRST_TOO_MANY.format(size), given=Rows(id=ids), most=int(CHUNK_BYTES * share)
    )
    if not too_many:
        return ids
    [[first_left_out]] = too_many
    return ids[: ids.index(first_left_out) or 1]


def enqueues_in_first_chunk(enqueues: Sequence[Sequence[NewJob]]) -> int:
    """How many of these enqueues may share a transaction. None is cut, and one always fits."""
    if len(enqueues) == 1:
        return 1
    jobs = size = 0
    for count, calls in enumerate(enqueues):
        jobs += len(calls)
        for call in calls:
            size += len(text) if (text := call.arguments).isascii() else json_text.size(text)
            if call.metadata:
                size += len(call.metadata)
            if call.children:
                jobs += len(descendants := call.descendants())
                size += sum(
                    json_text.size(job.arguments) + len(job.metadata or "") for job in descendants
                )
        if jobs > CHUNK or size > CHUNK_BYTES:
            return count or 1
    return len(enqueues)
