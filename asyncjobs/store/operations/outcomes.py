"""Recording what the holder of a claim reports. Anyone else's report changes nothing."""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter

from ...core import blame, transitions
from ...core.model import DONE, ITS_CANCELLATION, ITS_KEY, NOTHING, RUNNING, Ending, JobRow, Outcome
from ...core.reenable import Verdict
from ..sql import Change, Operation, Query, Rows, Transaction
from . import changes, erasing, rows, tallies, waking
from .claims.limits import TaskLimits
from .lines import groups, lines
from .recovery import runners
from .rows import WITHOUT_TEXTS

_HAS_CLAIM = "job.id = held.id AND job.claim = held.claim"
_HOLDS_CLAIM = f"{_HAS_CLAIM} AND job.runner = :runner"


def record(
    tx: Transaction, runner: int, outcomes: Sequence[Outcome], tasks: Mapping[int, TaskLimits] = {}
) -> Operation[None]:
    """`tasks` has the limits under which the jobs were claimed, as far as those are known."""
    successes = [outcome for outcome in outcomes if outcome.ending is Ending.DONE]
    parents = {parent for outcome in successes if (parent := outcome.job.parent)}
    others = len(successes) < len(outcomes)
    if parents or others:
        yield from tx.lock_queue()
    if successes:
        yield from _record_successes(tx, runner, successes)
        yield from erasing.erase(tx, [(each.job, each.erased) for each in successes if each.erased])
        if in_lines := [job for each in successes if (job := each.job).unique_key or job.group_key]:
            yield from _advance_lines(tx, in_lines, tasks)
        yield from waking.wake_parents(tx, parents)
    if others:
        unsuccessful = [outcome for outcome in outcomes if outcome.ending is not Ending.DONE]
        yield from _record_around_locks(tx, runner, unsuccessful)


def save(
    tx: Transaction, jobs: Sequence[JobRow], columns: Sequence[str] = ("checkpoint",)
) -> Operation[list[bool]]:
    """Write these columns of running jobs. Returns for each whether its claim still holds."""
    claims = [(job.id, job.claim, job.runner) for job in jobs]
    latest = sorted(dict(zip(claims, jobs, strict=True)).values(), key=attrgetter("id"))
    assignments = ", ".join(f"{column} = held.{column}" for column in columns)
    changed = yield Change(
        f"UPDATE asyncjobs_jobs AS job SET {assignments} FROM :held AS held "
        f"WHERE {_HAS_CLAIM} AND job.runner = held.runner",
        held=_claims(
            latest,
            **{name: [getattr(job, name) for job in latest] for name in ("runner", *columns)},
        ),
    )
    if changed == len(latest):
        return [True] * len(jobs)
    sql = "SELECT id, claim, runner FROM asyncjobs_jobs WHERE id IN :ids"
    stored = set(map(tuple, (yield Query(sql, ids=[job.id for job in latest]))))
    return [claim in stored for claim in claims]


def save_arguments(tx: Transaction, jobs: Sequence[JobRow]) -> Operation[list[None]]:
    """Replace the arguments of running jobs whose claims still hold."""
    texts = {(job.id, job.claim, job.runner): job.arguments for job in jobs}
    moves = [
        (job, job._replace(arguments=text))
        for job in (yield from rows.lock([job.id for job in jobs]))
        if (text := texts.get((job.id, job.claim, job.runner)))
    ]
    yield from rows.update(tx, moves)
    return [None] * len(jobs)


def held_by(tx: Transaction, runner: int) -> Operation[list[JobRow]]:
    """The jobs that the store says a runner holds, without their texts."""
    return rows.select(f"state = {RUNNING} AND runner = :runner", WITHOUT_TEXTS, runner=runner)


def _claims(jobs: Sequence[JobRow], **more: Sequence[object]) -> Rows:
    return Rows(id=[job.id for job in jobs], claim=[job.claim for job in jobs], **more)


def _record_successes(tx: Transaction, runner: int, outcomes: Sequence[Outcome]) -> Operation[None]:
    jobs = [outcome.job for outcome in outcomes]
    recorded = yield Change(
        f"""UPDATE asyncjobs_jobs AS job
        SET state = {DONE}, finished_at = :now, runner = NULL, awaits = {NOTHING},
            result = held.result
        FROM :held AS held WHERE {_HOLDS_CLAIM}""",
        now=tx.now,
        runner=runner,
        held=_claims(jobs, result=[outcome.result for outcome in outcomes]),
    )
    if recorded < len(jobs):
        jobs = yield from rows.select(
            f"id IN :ids AND +state = {DONE} AND +finished_at = :now",
            ids=[job.id for job in jobs],
            now=tx.now,
        )
    yield from tallies.add(tx, [(job.task, DONE, job.id) for job in jobs], runner)


def _advance_lines(
    tx: Transaction, done: Sequence[JobRow], tasks: Mapping[int, TaskLimits]
) -> Operation[None]:
    """A group got its next head when the job was claimed, unless its concurrency was used up."""
    yield from lines.advance_keys(
        tx, {(job.task, job.unique_key) for job in done if job.unique_key}
    )
    limited = [job for job in done if job.task not in tasks or tasks[job.task].group_concurrency]
    yield from lines.advance_groups(
        tx, {(job.task, job.group_key) for job in limited if job.group_key}
    )


def _record_around_locks(
    tx: Transaction, runner: int, outcomes: Sequence[Outcome]
) -> Operation[None]:
    """Record outcomes, but postpone those whose key an app's open transaction holds.

    Whether such a job has a twin is known only when that transaction ends.
    """

    def record_some(some: Sequence[Outcome]) -> Operation[list[None]]:
        yield from _record_others(tx, runner, some)
        return []

    _, held, untried = yield from tx.around_locks(outcomes, record_some)
    if held:
        tx.retry_later(partial(record, runner=runner, outcomes=untried + held))
        yield Change(
            f"UPDATE asyncjobs_jobs AS job SET awaits = {ITS_KEY} FROM :held AS held "
            f"WHERE {_HOLDS_CLAIM} AND awaits NOT IN ({ITS_KEY}, {ITS_CANCELLATION})",
            runner=runner,
            held=_claims([outcome.job for outcome in held]),
        )


def _record_others(tx: Transaction, runner: int, outcomes: Sequence[Outcome]) -> Operation[None]:
    by_claim = {(outcome.job.id, outcome.job.claim): outcome for outcome in outcomes}
    held = [
        (job, by_claim[job.id, job.claim])
        for job in (yield from rows.lock([outcome.job.id for outcome in outcomes]))
        if job.runner == runner and (job.id, job.claim) in by_claim
    ]
    verdicts = yield from _verdicts([outcome for _, outcome in held])
    records = yield from _crash_records(tx, runner, held)
    moves = []
    snoozed: dict[lines.Line, int] = {}
    for job, outcome in held:
        verdict = Verdict(verdicts.get(job.task, Verdict.RESCUE))
        moved = transitions.after_attempt(job, outcome, verdict, tx.now, records.get(job.id))
        moves.append((job, moved))
        if outcome.whole_group and job.group_key:
            line = (job.task, job.group_key)
            snoozed[line] = max(snoozed.get(line, 0), tx.now + outcome.delay)
    yield from groups.snooze(tx, snoozed)
    yield from changes.apply(tx, moves)
    erred = [job for job, outcome in held if outcome.ending in (Ending.ERROR, Ending.FAILED)]
    yield from tallies.add(tx, [(job.task, tallies.ERRORS, job.id) for job in erred])


def _verdicts(outcomes: Sequence[Outcome]) -> Operation[dict[int, str]]:
    """Those of the tasks whose attempts were cut short. No other outcome depends on one."""
    tasks = {each.job.task for each in outcomes if each.ending in (Ending.INTERRUPTED, Ending.LOST)}
    sql = "SELECT id, verdict FROM asyncjobs_tasks WHERE id IN :ids"
    return dict((yield Query(sql, ids=list(tasks)))) if tasks else {}


def _crash_records(
    tx: Transaction, runner: int, held: Sequence[tuple[JobRow, Outcome]]
) -> Operation[dict[int, blame.CrashRecord]]:
    """New crash records for lost attempts. A job can cut its runner off by holding the GIL."""
    lost = [job for job, outcome in held if outcome.ending is Ending.LOST]
    registered = (yield from runners.load(tx)).get(runner) if lost else None
    if registered is None:
        return {}
    return {job.id: record for job, record in zip(lost, blame.judge(lost, registered), strict=True)}
