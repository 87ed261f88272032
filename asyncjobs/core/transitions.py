"""The job's state machine: each function takes a row and returns what it becomes.

Stores apply these rules and add none. Some changes need no decision, so they are made to whole
batches in SQL: `queued` to `running` by a claim, `running` to `done` by its holder, `delayed` to
`queued` when due, and `queued` to `BLOCKED` and back.
"""

from collections.abc import Sequence

from . import blame, history
from .model import (
    A_FITTING_RUNNER,
    BLOCKED,
    CANCELLED,
    DEFAULT_DEADLINE,
    DELAYED,
    DONE,
    FAILED,
    IN_ORDER,
    ITS_CANCELLATION,
    ITS_CHILDREN,
    ITS_CHILDREN_OR_TIME,
    ITS_RESTART,
    LARGEST_ID,
    NEVER,
    NOTHING,
    QUEUED,
    RUNNING,
    SECOND,
    Ending,
    JobRow,
    NewJob,
    Outcome,
    as_job,
    micros,
)
from .reenable import Verdict
from .waits import Waits, WhenDue, rest_after

# A runner whose loop has not reported for this long is frozen.
FROZEN_AFTER = 30 * SECOND
STUCK_PAST_TIMEOUT = 60 * SECOND

# How long a parent past its deadline still waits for running children to stop.
CHILDREN_STOP_WITHIN = 30 * SECOND

CANCEL_REQUESTED = "cancelled on request"
EXPIRED = "expired"
_FOR_ITS_BATCH = Waits("its children", children=[(0, LARGEST_ID)], when_due=WhenDue.CANCEL_CHILDREN)
# Those of the fields after `parent`.
_DEFAULTS = JobRow(0, 0, 0, 0, 0, 0, 0, "")[JobRow._fields.index("parent") + 1 :]


def created(new: NewJob, now: int, parent: int | None = None) -> JobRow:
    """The row for a new job, without its id."""
    # Both records are taken by position, since names would slow every enqueue down.
    task, text, priority, attempts, metadata, key, delay, run_at, children, deadline, extras = new
    if run_at is None:
        run_at = now + delay
    state = QUEUED if run_at <= now else DELAYED
    given = 0, task, state, priority, run_at, now, attempts, text, metadata, key, parent
    job = as_job(given + _DEFAULTS)
    if extras is not None:
        is_never_merged = key is not None and (extras.idempotency_key or key.startswith(IN_ORDER))
        job = job._replace(
            children=0 if is_never_merged else None,
            idempotency_key=extras.idempotency_key,
            group_key=extras.group_key,
            expires_at=None if extras.expires is None or children else run_at + extras.expires,
        )
    if children is None:
        return job
    job = job._replace(children=len(children))
    if not children:
        return job
    return job._replace(state=DELAYED, run_at=max(run_at, now) + deadline, awaits=ITS_CHILDREN)


def children_of(new: NewJob, now: int) -> Sequence[NewJob]:
    """A new job's children. A batch that is put off is put off as a whole."""
    start = _start(new, now)
    if start <= now:
        return new.children or ()
    return [
        child if _start(child, now) >= start else child._replace(run_at=start)
        for child in new.children or ()
    ]


def state_at(job: JobRow, now: int) -> int:
    """The state that users see. A delayed job is queued once due, before a runner notices."""
    is_ready = job.state == BLOCKED or (job.state == DELAYED and job.run_at <= now)
    return QUEUED if is_ready else job.state


def is_last_attempt(job: JobRow, outcome: Outcome) -> bool:
    """Whether an attempt that went wrong ends the job `failed`."""
    return outcome.ending is Ending.FAILED or job.attempt >= job.max_attempts


def after_attempt(
    job: JobRow,
    outcome: Outcome,
    verdict: Verdict,
    now: int,
    record: blame.CrashRecord | None = None,
) -> JobRow:
    """A running job whose holder reports anything but success. `record` is for a lost one."""
    ending, job = outcome.ending, with_progress_of(outcome.job, job)
    if job.awaits == ITS_CANCELLATION:
        return _cancelled(job, CANCEL_REQUESTED, now)
    if ending is Ending.UNSTARTED:
        return _refunded(job, job.run_at, now)
    if ending is Ending.UNFIT:
        run_at = now + outcome.delay if outcome.delay else job.run_at
        waiting = _refunded(_noted(job, ending, now, outcome.error), run_at, now)
        return waiting._replace(awaits=A_FITTING_RUNNER)
    if ending is Ending.CANCELLED:
        return _handed_back(job, "it was stopped just before its parent was retried", now)
    if ending is Ending.INTERRUPTED or ending is Ending.LOST:
        cause = outcome.error or ending
        if verdict is Verdict.LEAVE:
            return _noted(job, ending, now, cause)._replace(runner=None)
        if ending is Ending.LOST:
            return lost(job, cause, now, record)
        return _handed_back(job, cause, now)
    # It ran to its end without killing its process, so earlier crashes no longer count.
    job = job._replace(crashes=None, expires_at=None)
    if ending is Ending.SNOOZED:
        # The job waits with its group, and so keeps its place in it.
        is_held_by_group = outcome.whole_group and job.group_key is not None
        run_at = job.run_at if is_held_by_group else now + outcome.delay
        return _refunded(_noted(job, ending, now), run_at, now)
    if ending is Ending.WAITING:
        return _asleep(_refunded(job, now, now), (outcome.waits or Waits())._replace(since=now))
    job = _noted(job, ending, now, outcome.error, outcome.traceback)
    if is_last_attempt(job, outcome):
        return _ended(job, FAILED, now)._replace(
            waits_for=outcome.waits and outcome.waits.as_text()
        )
    return _waiting(job, now + outcome.delay, now)


def with_progress_of(reported: JobRow, job: JobRow) -> JobRow:
    """Progress is stored only now and then, so the last report comes with the attempt's end."""
    if reported.progress is None:
        return job
    return job._replace(progress=reported.progress, progress_message=reported.progress_message)


def is_stuck(job: JobRow, timeout: int | None, silence: int | None, now: int) -> bool:
    """Whether a running job is stuck. `silence` is its runner's, or `None` if that is dead."""
    if silence is None:
        return True
    overdue = timeout is not None and now - (job.started_at or now) > timeout + STUCK_PAST_TIMEOUT
    return overdue and silence > FROZEN_AFTER


def lost(
    job: JobRow,
    cause: str,
    now: int,
    record: blame.CrashRecord | None = None,
    *,
    explicit: bool = False,
) -> JobRow:
    """A running job taken from its runner, with its new `record` if that was a crash.

    With `explicit`, an operator asked for this, and the job always gets another attempt.
    """
    if job.awaits == ITS_CANCELLATION:
        return _cancelled(job, CANCEL_REQUESTED, now)
    job = job._replace(rescues=job.rescues + 1, expires_at=None)
    if explicit:
        return _refunded(_noted(job, Ending.LOST, now, cause), job.run_at, now)
    if record is not None and record.blamed:
        cause += (
            f"; it kills its process: of its last {len(record.crashes)} crashes, too many came "
            f"about {record.longest_run:.1f} s into its run to be a coincidence"
        )
        return _ended(_noted(job, Ending.LOST, now, cause), FAILED, now)
    job = _handed_back(job, cause, now, Ending.LOST)
    return job if record is None or job.state >= DONE else _with_record(job, record, now)


def after_other_crash(job: JobRow, now: int, *, end_long_pause: bool) -> JobRow:
    """A job that was pausing after its own crashes when another came: see `blame.py`."""
    record = blame.after_other_crash(job, now, end_long_pause=end_long_pause)
    if record.pause == blame.CrashRecord.of(job).pause:
        return job._replace(crashes=record.as_text())
    return _with_record(job, record, now)


def cancelled(job: JobRow, reason: str, now: int, *, stuck: bool = False) -> JobRow:
    """A job that is no longer wanted. A live runner is asked, and keeps it until it obeys."""
    if job.state >= DONE:
        return job
    if job.state != RUNNING or stuck:
        return _cancelled(job, reason, now)
    if job.awaits == ITS_CANCELLATION:
        return job
    return _noted(job, "cancel-requested", now)._replace(awaits=ITS_CANCELLATION)


def has_expired(job: JobRow, now: int) -> bool:
    return job.expires_at is not None and job.expires_at < now


def starts_over(job: JobRow) -> bool:
    """Whether a retry of this job forgets what it has recorded, instead of resuming it."""
    return job.state == DONE or (job.state == FAILED and Waits.read(job.waits_for).starts_over)


def retried(job: JobRow, now: int, first_own_child: int | None = None) -> JobRow:
    """An operator's retry: fresh attempts for an ended job, no more waiting for a delayed one.

    A job waits by itself for the children that its steps made, which begin at `first_own_child`.
    For the earlier ones it is put to sleep.
    """
    if job.state < DONE:
        is_delayed = state_at(job, now) == DELAYED and waits_of(job) is None
        return _waiting(job, now, now) if is_delayed else job
    fresh = _waiting(_noted(job, "retried", now), now, now)._replace(
        attempt=0,
        rescues=0,
        crashes=None,
        finished_at=None,
        successor=None,
        progress=None,
        progress_message=None,
        result=None,
        holds_key=None,
        expires_at=None,
        checkpoint=None if starts_over(job) else job.checkpoint,
    )
    if not job.children:
        return fresh
    given = (0, LARGEST_ID if first_own_child is None else first_own_child - 1)
    return _asleep(fresh, _FOR_ITS_BATCH._replace(until=now + DEFAULT_DEADLINE, children=[given]))


def returned(job: JobRow, has_begun: bool) -> JobRow:
    """A keyed job back in the queue. With work done, it keeps its key and no twin takes over."""
    return job._replace(children=job.children or 0) if has_begun else job._replace(holds_key=None)


def is_in_order(job: JobRow) -> bool:
    return job.unique_key is not None and job.unique_key.startswith(IN_ORDER)


def holds_its_key(job: JobRow) -> bool:
    return job.state == RUNNING or (job.state < RUNNING and bool(job.holds_key))


def is_waiting_twin(job: JobRow) -> bool:
    """Whether `job` is the one waiting job that its key allows. Batches are never merged."""
    return (
        job.unique_key is not None
        and job.state < RUNNING
        and job.parent is None
        and job.children is None
    )


def merged(twin: JobRow, new: JobRow, now: int, longest_debounce: int | None = None) -> JobRow:
    """A waiting job onto which its key was enqueued again."""
    fresh = twin._replace(
        arguments=new.arguments,
        metadata=new.metadata,
        priority=max(twin.priority, new.priority),
        max_attempts=new.max_attempts,
        attempt=0,
        progress=None,
        progress_message=None,
        checkpoint=None,
        group_key=new.group_key,
        expires_at=None,
    )
    # Steady enqueues of a key that kills its process must not cut its pauses short.
    if twin.awaits != ITS_RESTART:
        latest = twin.run_at if longest_debounce is None else twin.enqueued_at + longest_debounce
        fresh = _waiting(fresh, min(new.run_at, latest), now)
    # It does the work of both calls, so it expires only if both would.
    if twin.expires_at is None or new.expires_at is None:
        return fresh
    return fresh._replace(expires_at=max(twin.expires_at, new.expires_at))


def superseded(job: JobRow, twin: int, now: int) -> JobRow:
    """A job that would return to the queue while its twin waits."""
    return _cancelled(job, f"superseded by {twin}", now)._replace(successor=twin)


def superseding(twin: JobRow, job: JobRow) -> JobRow:
    """The twin that takes over from `job`. It does the same work, so it takes its crashes too."""
    if job.crashes is None:
        return twin
    twin = twin._replace(crashes=job.crashes)
    if job.awaits == ITS_RESTART and twin.run_at < job.run_at:
        return twin._replace(state=job.state, run_at=job.run_at, awaits=ITS_RESTART)
    return twin


def waits_of(job: JobRow) -> Waits | None:
    """What a job waits for, if it is asleep."""
    if job.state != DELAYED:
        return None
    if job.waits_for is not None:
        return Waits.read(job.waits_for)
    return _FOR_ITS_BATCH if job.awaits == ITS_CHILDREN else None


def woken(job: JobRow, now: int) -> JobRow:
    """A sleeping job for which something has come."""
    return _waiting(job, min(job.run_at, now), now)


def rests_until(waits: Waits, now: int) -> int | None:
    """If it has so many sets of children that the end of only some should not wake it yet."""
    until = (waits.since or 0) + micros(rest := rest_after(len(waits.children)))
    return until if rest and now < until and waits.when_due == WhenDue.WAKE else None


def woken_later(job: JobRow, waits: Waits, at: int) -> JobRow:
    return _asleep(job, waits._replace(until=at))


def due(parent: JobRow, now: int) -> JobRow:
    """A parent whose time has come while it has live children. At a deadline, they all run."""
    waits = waits_of(parent)
    if waits is None or waits.when_due != WhenDue.CANCEL_CHILDREN:
        return woken(parent, now)
    until = now + CHILDREN_STOP_WITHIN
    return _asleep(parent, waits._replace(until=until, when_due=WhenDue.ABANDON_CHILDREN))


def _handed_back(job: JobRow, cause: str, now: int, ending: Ending = Ending.INTERRUPTED) -> JobRow:
    if job.max_attempts == 1:
        cause += "; not started again, because max_attempts=1"
        return _ended(_noted(job, ending, now, cause), FAILED, now)
    return _refunded(_noted(job, ending, now, cause), job.run_at, now)._replace(expires_at=None)


def _with_record(job: JobRow, record: blame.CrashRecord, now: int) -> JobRow:
    job = job._replace(crashes=record.as_text())
    if not record.pause:
        return job
    return _waiting(job, now + micros(record.pause), now)._replace(awaits=ITS_RESTART)


def _start(new: NewJob, now: int) -> int:
    return now + new.delay if new.run_at is None else new.run_at


def _asleep(job: JobRow, waits: Waits) -> JobRow:
    # The previous release cancels the children of any job that comes due with `ITS_CHILDREN`.
    has_timer = waits.until is not None and waits.when_due == WhenDue.WAKE
    awaits = ITS_CHILDREN_OR_TIME if has_timer else ITS_CHILDREN
    return job._replace(
        state=DELAYED,
        run_at=NEVER if waits.until is None else waits.until,
        awaits=awaits if waits.children else NOTHING,
        waits_for=waits.as_text(),
    )


def _refunded(job: JobRow, run_at: int, now: int) -> JobRow:
    """Back in the queue, with the attempt that it had begun not counted."""
    # A job that keeps its place was due when claimed, even if the clock has been set back since.
    due_by = max(now, job.run_at) if run_at == job.run_at else now
    return _waiting(job._replace(attempt=job.attempt - 1), run_at, due_by)


def _waiting(job: JobRow, run_at: int, now: int) -> JobRow:
    return job._replace(
        state=QUEUED if run_at <= now else DELAYED,
        run_at=run_at,
        due_at=job.due_at if run_at == job.run_at else None,
        runner=None,
        awaits=NOTHING,
        waits_for=None,
    )


def _cancelled(job: JobRow, reason: str, now: int) -> JobRow:
    return _ended(_noted(job, Ending.CANCELLED, now, reason), CANCELLED, now)


def _ended(job: JobRow, state: int, now: int) -> JobRow:
    return job._replace(state=state, finished_at=now, runner=None, awaits=NOTHING, waits_for=None)


def _noted(
    job: JobRow, outcome: str, now: int, error: str | None = None, traceback: str | None = None
) -> JobRow:
    return job._replace(history=history.extended(job, outcome, now, error, traceback))
