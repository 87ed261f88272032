"""The steps table. Only the holder of a job's claim writes its steps."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from ...core.errors import UsageError
from ...core.model import RUNNING, JobRow
from ...core.steps import Status, StepRow
from .. import inserts
from ..sql import Change, Operation, Query, Rows, Transaction

_COLUMNS = ", ".join(StepRow._fields)
_ADD = inserts.insert_if_new("asyncjobs_steps", StepRow._fields)
_SAVE = inserts.upsert("asyncjobs_steps", StepRow._fields)
_IS_CLAIMED = f"+state = {RUNNING} AND runner IS NOT NULL"
_HAS_FAILURES = "attempt > 1 OR losses > 0 OR crashes IS NOT NULL"
_IS_MERGEABLE = "unique_key IS NOT NULL AND children IS NULL"
_CLAIMS = f"""SELECT id, claim, {_HAS_FAILURES}, {_IS_MERGEABLE} FROM asyncjobs_jobs
WHERE id IN :ids AND {_IS_CLAIMED}"""
# Writes the steps whose claims hold, and whose jobs need no change of their own.
_SAVE_IF_USUAL = inserts.upsert(
    "asyncjobs_steps",
    StepRow._fields,
    where=f"""fresh.claim = (SELECT claim FROM asyncjobs_jobs WHERE id = fresh.job
    AND {_IS_CLAIMED} AND NOT ({_HAS_FAILURES} OR {_IS_MERGEABLE}) FOR UPDATE)""",
)
_PROGRESS = (Status.DONE, Status.TIMED_OUT)
_ERRORS = {Status.FAILED, Status.CANCELLED}


class Record(NamedTuple):
    """A step to write, with the number of the claim under which it was made."""

    claim: int
    step: StepRow


class Claims:
    """The claims of some jobs, which stay as they are until this transaction ends."""

    def __init__(self, found: Sequence[tuple[int, int, bool, bool]]) -> None:
        self._held = {job: claim for job, claim, _, _ in found}
        self._with_failures = {job for job, _, has_failures, _ in found if has_failures}
        self._mergeable = {job for job, _, _, is_mergeable in found if is_mergeable}

    @classmethod
    def lock(cls, jobs: Collection[int]) -> Operation["Claims"]:
        return cls((yield Query(f"{_CLAIMS} ORDER BY id FOR UPDATE", ids=list(jobs))))

    def holds(self, job: int, claim: int) -> bool:
        return self._held.get(job) == claim

    def save(self, steps: Sequence[StepRow]) -> Operation[None]:
        """Write steps of these jobs. One that is finished gives its job fresh attempts."""
        if steps:
            # PostgreSQL refuses to change a row twice in one statement.
            latest = {step[:2]: step for step in steps}
            yield Change(_SAVE, fresh=Rows.of(list(latest.values())))
        if self._mergeable and (begun := self._mergeable & {step.job for step in steps}):
            # Or a sweep by the previous release, which knows no steps, would let a twin take over.
            sql = "UPDATE asyncjobs_jobs SET children = coalesce(children, 0) WHERE id IN :ids"
            yield Change(sql, ids=list(begun))
        if self._with_failures and (
            fresh := self._with_failures & {step.job for step in steps if step.status in _PROGRESS}
        ):
            yield Change(
                "UPDATE asyncjobs_jobs SET attempt = 1, losses = 0, crashes = NULL "
                "WHERE id IN :ids",
                ids=list(fresh),
            )


def record(tx: Transaction, records: Sequence[Record]) -> Operation[list[bool]]:
    """Write steps. Returns for each whether its claim still held, without which it is dropped."""
    # Others lock jobs in the order of their ids too, which avoids most conflicts.
    numbers, steps = zip(*sorted(records, key=attrgetter("step.job")), strict=True)
    fresh = Rows.of(steps)
    if not _ERRORS.isdisjoint(fresh.columns["status"]) or any(fresh.columns["first_child"]):
        # `record_once` may have written them in an app's transaction that is still open.
        yield from tx.wait_briefly()
    if len({step[:2] for step in steps}) == len(steps):
        saved = yield Change(_SAVE_IF_USUAL, fresh=Rows(**fresh.columns, claim=numbers))
        if saved == len(steps):
            return [True] * saved
    claims = yield from Claims.lock({step.job for step in steps})
    held = [claims.holds(step.job, claim) for claim, step in records]
    yield from claims.save([step for (_, step), holds in zip(records, held, strict=True) if holds])
    return held


def record_once(
    tx: Transaction, job: JobRow, step: StepRow, earlier: Sequence[StepRow]
) -> Operation[bool | None]:
    """In the app's transaction: whether `step` is new, or `None` if the claim no longer holds.

    The primary key decides between two runs, so the job's row need not stay locked meanwhile.
    """
    if tx.autocommits:
        raise UsageError(
            "job.once needs a transaction that also holds your change, but this connection would "
            "commit at once: begin one first, as with `async with connection.transaction():`"
        )
    if not Claims((yield Query(_CLAIMS, ids=[job.id]))).holds(job.id, job.claim):
        return None
    # Those with children were stored when they began to wait.
    for sql, has_children in ((_ADD, False), (_SAVE, True)):
        if some := {each.name: each for each in earlier if bool(each.first_child) == has_children}:
            yield Change(sql, fresh=Rows.of(list(some.values())))
    return bool((yield Change(_ADD, fresh=Rows.of([step]))))


def forget(tx: Transaction, job: JobRow, steps: Sequence[StepRow]) -> Operation[None]:
    """Have the next attempt take these steps again. Those with children go on waiting for them."""
    claims = yield from Claims.lock([job.id])
    if claims.holds(job.id, job.claim):
        yield Change(
            "DELETE FROM asyncjobs_steps "
            "WHERE (job, name) IN (SELECT job, name FROM :steps AS step)",
            steps=Rows(job=[job.id] * len(steps), name=[step.name for step in steps]),
        )
        yield from claims.save([step.reopened() for step in steps if step.first_child])


def load(tx: Transaction, jobs: Sequence[int]) -> Operation[dict[int, list[StepRow]]]:
    """The steps of each of these jobs."""
    found: dict[int, list[StepRow]] = {job: [] for job in jobs}
    sql = f"SELECT {_COLUMNS} FROM asyncjobs_steps WHERE job IN :ids"
    for step in map(StepRow._make, (yield Query(sql, ids=list(found), bulky=True))):
        found[step.job].append(step)
    return found


def having_any(jobs: Sequence[int]) -> Operation[list[int]]:
    found = yield Query(
        "SELECT id FROM :given AS given "
        "WHERE (SELECT job FROM asyncjobs_steps WHERE job = given.id LIMIT 1) IS NOT NULL",
        given=Rows(id=jobs),
    )
    return [job for (job,) in found]


def first_children(jobs: list[int]) -> Operation[dict[int, int | None]]:
    """For each of these jobs that has steps, the first child that one of them made."""
    sql = "SELECT job, min(first_child) FROM asyncjobs_steps WHERE job IN :ids GROUP BY job"
    return dict((yield Query(sql, ids=jobs))) if jobs else {}
