"""The jobs that must run before some others can end."""

from collections.abc import Sequence

from ....core.model import BLOCKED, DELAYED
from ...sql import CHUNK, Operation, Query, Transaction
from ..lines import keys

_WAITING = f"""SELECT id FROM asyncjobs_jobs
WHERE parent IN :ids AND state IN ({DELAYED}, {BLOCKED}) LIMIT {CHUNK}"""
_AHEAD = f"""SELECT {keys.OWNER} FROM asyncjobs_jobs AS line
WHERE id IN :ids AND +state = {BLOCKED} AND unique_key IS NOT NULL"""


def find(tx: Transaction, jobs: Sequence[int]) -> Operation[set[int]]:
    """These jobs, their descendants that wait, and the jobs that hold the keys of any of them."""
    found: set[int] = set()
    level = set(jobs)
    while level:
        found |= level
        rows = [*(yield Query(_WAITING, ids=list(level))), *(yield Query(_AHEAD, ids=list(level)))]
        level = {job for (job,) in rows if job is not None} - found
    return found
