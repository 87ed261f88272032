"""SQL for the first queued jobs of some tasks, from an index that keeps each task's apart."""

from functools import cache

from ...core.model import QUEUED

# A merge has a scan for each task. The time to plan it grows with the square of their number.
WIDEST_MERGE = 64
# Among more tasks, this many can give any number of jobs to one claim, and the others a few each.
_READ_DEEPLY = 32

_ORDER = "ORDER BY priority DESC, run_at, id"
_LOCK = "FOR UPDATE SKIP LOCKED"
_QUEUED = f"FROM asyncjobs_jobs AS job WHERE state = {QUEUED} AND task ="


def first_ready(condition: str, task_count: int) -> str:
    """As `Transaction.first_ready`."""
    if task_count == 1:
        return f"SELECT id {_QUEUED} (:tasks)[1] {condition} {_ORDER} LIMIT :limit {_LOCK}"
    if task_count > WIDEST_MERGE:
        line = _sampled()
    else:
        # A power of two, so that a few prepared statements serve every number of tasks.
        line = _merged("(:tasks)", 1 << (task_count - 1).bit_length())
    return f"""SELECT locked.id FROM ({line}) AS line,
    LATERAL (
        SELECT id FROM asyncjobs_jobs AS job
        WHERE id = line.id AND +state = {QUEUED} {condition} {_LOCK}
    ) AS locked LIMIT :limit"""


@cache
def _merged(tasks: str, most: int) -> str:
    """The queued jobs of the first so many of these tasks, as a merge of one index scan for each.

    It is read only as far as needed. So a claim locks no more than it takes, and reads on past
    what other runners have locked.
    """
    scans = (
        f"(SELECT id, priority, run_at {_QUEUED} {tasks}[{position + 1}] {_ORDER})"
        for position in range(most)
    )
    return f"{' UNION ALL '.join(scans)} {_ORDER}"


@cache
def _sampled() -> str:
    """The first queued jobs of any number of tasks, as far as a few of each show their order.

    The tasks whose samples run out first are merged in whole. Where the next sample runs out, a
    job that was not read could come next, so the line ends there.
    """
    depth = "2 + 2 * :limit / cardinality(:tasks)"
    # The end of the line is only a filter. This leaves room for jobs that are locked or held.
    most = "2000 + 4 * :limit"
    place = "-priority::bigint, run_at, id"
    deep = "(SELECT tasks FROM deep)"
    return f"""WITH sample AS MATERIALIZED (
        SELECT few.* FROM unnest(:tasks) AS wanted (task), LATERAL (
            SELECT task, id, priority, run_at, row_number() OVER ({_ORDER}) AS place
            {_QUEUED} wanted.task {_ORDER} LIMIT {depth}
        ) AS few
    ), ends AS MATERIALIZED (
        SELECT * FROM sample WHERE place = {depth} {_ORDER} LIMIT {_READ_DEEPLY + 1}
    ), deep AS MATERIALIZED (
        SELECT ARRAY(SELECT task FROM ends {_ORDER} LIMIT {_READ_DEEPLY}) AS tasks
    )
    SELECT id FROM (
        (SELECT id, priority, run_at FROM sample WHERE task <> ALL({deep}::int[]) {_ORDER})
        UNION ALL {_merged(deep, _READ_DEEPLY)} LIMIT {most}
    ) AS merged
    WHERE (({place}) > (SELECT {place} FROM ends {_ORDER} OFFSET {_READ_DEEPLY})) IS NOT TRUE"""
