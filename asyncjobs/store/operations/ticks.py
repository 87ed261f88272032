"""One job for each tick of a schedule, however many runners look.

A runner reads what is due, makes the jobs outside any transaction, and stores those whose
schedules are still as it read them. A task's own schedule ticks in the task's row and under the
queue's lock, as it does for the runners of the previous release.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...core.model import DONE, SECOND, NewJob
from ...core.schedule import Schedule, ScheduleRow
from ..sql import Change, Operation, Query, Rows, Transaction
from . import enqueueing, schedules

# How many run-time schedules one transaction takes.
BATCH = 1000
# When a tick is tried again whose key an app's transaction holds.
_RETRY_AFTER = SECOND

_LOCKED = "FOR UPDATE SKIP LOCKED"
_HAS_LIVE_JOB = f"""EXISTS (
    SELECT 1 FROM asyncjobs_jobs WHERE id = scheduled_job AND +state < {DONE} LIMIT 1 OFFSET 0
)"""
_HEADS = f"""SELECT id, coalesce(last_tick, 0), scheduled_job, {_HAS_LIVE_JOB},
    {schedules.NEXT_TICK},
    (SELECT last_tick FROM asyncjobs_schedules
        WHERE task = asyncjobs_tasks.id AND every IS NOT NULL ORDER BY last_tick DESC LIMIT 1),
    (SELECT scheduled_job FROM asyncjobs_schedules
        WHERE task = asyncjobs_tasks.id AND waits = 1 ORDER BY scheduled_job LIMIT 1)
FROM asyncjobs_tasks WHERE id IN :tasks AND disabled = 0"""
_DUE = "task = :task AND waits = 0 AND next_tick <= :now ORDER BY next_tick"
# The clock was set back, and these would otherwise be silent until it had caught up.
_AHEAD = "task = :task AND every IS NOT NULL AND last_tick > :now ORDER BY last_tick"
_WAITING = "task IN :tasks AND waits = 1"

# The tasks that a runner enqueues for, each with its own `cron=` or `every=` if it has one.
Tasks = Mapping[int, Schedule | None]


class Survey(NamedTuple):
    """What the schedules of some tasks need at one moment."""

    now: int
    # Those that are due, or whose last tick must be corrected.
    rows: list[ScheduleRow]
    # The earliest tick that is not due yet.
    next_tick: int | None
    # The tasks of which some schedule waits for its previous job.
    waiting: list[int]


class Tick(NamedTuple):
    """What a schedule's ticks become, and the job that it gets first if one is due."""

    last_tick: int
    next_tick: int
    job: NewJob | None = None


def survey(tx: Transaction, tasks: Tasks, most: int = BATCH, lock: str = "") -> Operation[Survey]:
    """With nothing due this is one query, which reads no more for a million schedules."""
    now, heads = tx.now, (yield Query(_HEADS, tasks=list(tasks)))
    own, later, searches, waiting = [], [], [], []
    for task, last_tick, job, is_live, next_tick, latest_tick, waits_for in heads:
        if (schedule := tasks[task]) is not None:
            tick = schedule.next_tick(last_tick)
            row = ScheduleRow(task, None, *schedule.timing, last_tick, tick, job)
            if row.is_due(now):
                own += [] if is_live else [row]
            elif not last_tick or (row.every is not None and last_tick > now):
                own.append(row)
            else:
                later.append(tick)
        if next_tick is not None and next_tick > now:
            later.append(next_tick)
        elif next_tick is not None:
            searches.append((next_tick, task, _DUE))
        if latest_tick is not None and latest_tick > now:
            searches.append((now, task, _AHEAD))
        if waits_for is not None:
            waiting.append(task)
    rows: list[ScheduleRow] = []
    # The longest overdue first, so that a task which never catches up does not starve the others.
    for _, task, search in sorted(searches):
        if len(rows) < most:
            rows += yield from schedules.select(
                f"{search} LIMIT :most {lock}", task=task, now=now, most=most - len(rows)
            )
    return Survey(now, own + rows, min(later, default=None), waiting)


def fire(
    tx: Transaction, share: float, tasks: Tasks, planned: Mapping[ScheduleRow, Tick]
) -> Operation[tuple[int, list[ScheduleRow]]]:
    """Apply the plans for schedules that have not changed since.

    Returns how many it applied, and the schedules that held keys left it no time to try. A tick
    stays due while its task is disabled, its previous job is live or its key is held.
    """
    if any(row.schedule_key is None for row in planned):
        yield from tx.lock_queue()
    found = yield from survey(tx, tasks, int(BATCH * share), _LOCKED)
    ticks = {row: planned[row] for row in found.rows if row in planned}
    live = yield from _live({row.scheduled_job for row in ticks})
    ready = [row for row, tick in ticks.items() if tick.job and row.scheduled_job not in live]

    def enqueue(rows: Collection[ScheduleRow]) -> Operation[list[tuple[ScheduleRow, int]]]:
        jobs = yield from enqueueing.enqueue(tx, [job for row in rows if (job := ticks[row].job)])
        return [(row, job.id) for row, job in zip(rows, jobs, strict=True)]

    results, _, untried = yield from tx.around_locks(ready, enqueue)
    for row in untried:
        del ticks[row]
    enqueued, changed = dict(results), []
    for row, (last_tick, next_tick, job) in ticks.items():
        if job is None or row in enqueued:
            last_job = enqueued.get(row, row.scheduled_job)
            new = row._replace(last_tick=last_tick, next_tick=next_tick, scheduled_job=last_job)
        elif row.schedule_key is None:
            continue
        elif row.scheduled_job in live:
            new = row._replace(waits=1)
        else:
            new = row._replace(next_tick=tx.now + _RETRY_AFTER)
        changed.append(new)
    yield from schedules.save([row for row in changed if row.schedule_key is not None])
    yield from _save_own([row for row in changed if row.schedule_key is None])
    return len(changed), untried


def awaited_jobs(tx: Transaction, tasks: list[int]) -> Operation[tuple[int, list[int]]]:
    """How many schedules wait for their previous jobs, and some of those jobs that have ended."""
    source = f"FROM asyncjobs_schedules WHERE {_WAITING}"
    [[count]] = yield Query(f"SELECT count(*) {source}", tasks=tasks)
    ended = yield Query(
        f"SELECT scheduled_job {source} AND NOT {_HAS_LIVE_JOB} LIMIT {BATCH}", tasks=tasks
    )
    return count, [job for (job,) in ended]


def release(tx: Transaction, tasks: list[int], ended: list[int]) -> Operation[int]:
    """Make the schedules that waited for these jobs due again. Returns how many."""
    rows = yield from schedules.select(
        f"{_WAITING} AND scheduled_job IN :ended LIMIT {BATCH} {_LOCKED}", tasks=tasks, ended=ended
    )
    yield from schedules.save([row._replace(waits=0) for row in rows])
    return len(rows)


def _live(jobs: set[int | None]) -> Operation[set[int]]:
    sql = f"SELECT id FROM asyncjobs_jobs WHERE id IN :ids AND +state < {DONE}"
    ids = sorted(filter(None, jobs))
    return {job for (job,) in (yield Query(sql, ids=ids))} if ids else set()


def _save_own(rows: list[ScheduleRow]) -> Operation[None]:
    names = ("last_tick", "next_tick", "scheduled_job")
    if rows:
        yield Change(
            f"UPDATE asyncjobs_tasks SET {', '.join(f'{name} = own.{name}' for name in names)} "
            "FROM :own AS own WHERE id = own.task",
            own=Rows(**{name: [getattr(row, name) for row in rows] for name in ("task", *names)}),
        )
