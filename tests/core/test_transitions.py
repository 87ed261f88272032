"""The state machine alone: rows in, rows out, with no store and no clock."""

import pytest

from asyncjobs.core import blame, history, transitions
from asyncjobs.core.model import (
    A_FITTING_RUNNER,
    CANCELLED,
    DELAYED,
    DONE,
    FAILED,
    ITS_CANCELLATION,
    ITS_CHILDREN,
    ITS_RESTART,
    NOTHING,
    QUEUED,
    RUNNING,
    SECOND,
    Ending,
    JobRow,
    NewJob,
    Outcome,
)
from asyncjobs.core.reenable import Verdict
from asyncjobs.core.waits import Waits, WhenDue

NOW = 1000 * SECOND
EARLIER, LATER = NOW - 100 * SECOND, NOW + 100 * SECOND
CALL = NewJob(task=3, arguments="{}", priority=5, max_attempts=4)
WAITING = transitions.created(CALL, EARLIER)._replace(id=7)
CLAIMED = WAITING._replace(state=RUNNING, attempt=2, claim=2, runner=9, started_at=EARLIER)
ENDED = (DONE, FAILED, CANCELLED)


def after(job, ending, verdict=Verdict.RESCUE, **outcome):
    return transitions.after_attempt(job, Outcome(job, ending, **outcome), verdict, NOW)


def events(job):
    return [event.outcome for event in history.events(job)]


def test_a_new_job_has_each_value_in_its_own_field():
    call = CALL._replace(metadata="metadata", unique_key="key", run_at=EARLIER)
    assert transitions.created(call, NOW, parent=8) == JobRow(
        id=0,
        task=3,
        state=QUEUED,
        priority=5,
        run_at=EARLIER,
        enqueued_at=NOW,
        max_attempts=4,
        arguments="{}",
        metadata="metadata",
        unique_key="key",
        parent=8,
    )


def test_a_delayed_job_counts_as_queued_from_when_it_is_due():
    job = transitions.created(CALL._replace(delay=LATER - NOW), NOW)
    assert (job.state, job.run_at) == (DELAYED, LATER)
    assert [transitions.state_at(job, now) for now in (LATER - 1, LATER)] == [DELAYED, QUEUED]


def test_a_batch_is_put_off_as_a_whole_and_its_deadline_counts_from_its_start():
    children = (CALL, CALL._replace(run_at=LATER + 1))
    call = CALL._replace(children=children, run_at=LATER, deadline=50)
    parent = transitions.created(call, NOW)
    assert (parent.awaits, parent.children, parent.run_at) == (ITS_CHILDREN, 2, LATER + 50)
    rows = [transitions.created(child, NOW) for child in transitions.children_of(call, NOW)]
    assert [(row.state, row.run_at) for row in rows] == [(DELAYED, LATER), (DELAYED, LATER + 1)]
    woken = transitions.woken(parent, NOW)
    assert (woken.state, woken.run_at, woken.awaits) == (QUEUED, NOW, NOTHING)
    assert transitions.waits_of(woken) is None


def test_an_empty_batch_waits_for_nothing():
    parent = transitions.created(CALL._replace(children=()), NOW)
    assert (parent.state, parent.awaits, parent.children) == (QUEUED, NOTHING, 0)


@pytest.mark.parametrize(
    ("ending", "state", "attempt", "run_at", "noted"),
    [
        (Ending.ERROR, DELAYED, 2, LATER, ["error"]),
        (Ending.FAILED, FAILED, 2, EARLIER, ["failed"]),
        (Ending.SNOOZED, DELAYED, 1, LATER, ["snoozed"]),
        (Ending.UNFIT, DELAYED, 1, LATER, ["unfit"]),
        # Stopped for a request to cancel that has since been withdrawn.
        (Ending.CANCELLED, QUEUED, 1, EARLIER, ["interrupted"]),
        (Ending.INTERRUPTED, QUEUED, 1, EARLIER, ["interrupted"]),
        (Ending.LOST, QUEUED, 1, EARLIER, ["lost"]),
        (Ending.UNSTARTED, QUEUED, 1, EARLIER, []),
    ],
)
def test_what_each_ending_makes_of_a_running_job(ending, state, attempt, run_at, noted):
    job = after(CLAIMED, ending, delay=LATER - NOW)
    assert (job.state, job.attempt, job.run_at, events(job)) == (state, attempt, run_at, noted)
    assert (job.runner, job.claim) == (None, CLAIMED.claim)
    assert job.finished_at == (NOW if state in ENDED else None)
    assert job.rescues == (ending is Ending.LOST)
    assert job.awaits == (A_FITTING_RUNNER if ending is Ending.UNFIT else NOTHING)


@pytest.mark.parametrize(("attempt", "state"), [(3, QUEUED), (4, FAILED)])
def test_only_an_error_in_the_last_attempt_fails_the_job(attempt, state):
    job = after(CLAIMED._replace(attempt=attempt), Ending.ERROR, error="why")
    assert (job.state, history.last_error(job)) == (state, "why")


def test_a_request_to_cancel_wins_over_every_ending_but_success():
    asked = transitions.cancelled(CLAIMED, "why", NOW)
    assert (asked.state, asked.runner, asked.awaits) == (RUNNING, 9, ITS_CANCELLATION)
    assert transitions.cancelled(asked, "again", NOW) == asked
    assert {after(asked, each).state for each in Ending if each is not Ending.DONE} == {CANCELLED}
    assert transitions.lost(asked, "died", NOW, explicit=True).state == CANCELLED


def test_cancelling_ends_a_waiting_or_stuck_job_and_leaves_an_ended_one():
    assert transitions.cancelled(WAITING, "why", NOW).state == CANCELLED
    assert transitions.cancelled(CLAIMED, "why", NOW, stuck=True).state == CANCELLED
    for job in (WAITING._replace(state=state) for state in ENDED):
        assert transitions.cancelled(job, "why", NOW) == job


@pytest.mark.parametrize("ending", [Ending.INTERRUPTED, Ending.LOST])
def test_a_job_that_must_not_repeat_is_not_handed_back(ending):
    protected = after(CLAIMED, ending, Verdict.LEAVE)
    assert (protected.state, protected.runner) == (RUNNING, None)
    assert after(CLAIMED._replace(attempt=1, max_attempts=1), ending).state == FAILED


def test_an_operator_gets_another_attempt_even_of_a_job_that_has_only_one():
    job = transitions.lost(CLAIMED._replace(attempt=1, max_attempts=1), "why", NOW, explicit=True)
    assert (job.state, job.attempt, job.rescues) == (QUEUED, 0, 1)


def test_a_job_that_is_handed_back_stays_queued_although_the_clock_was_set_back():
    assert after(CLAIMED._replace(run_at=LATER), Ending.INTERRUPTED).state == QUEUED


def test_waiting_for_a_child_keeps_the_checkpoint_and_uses_no_attempt():
    waits = Waits(children=[[8, 8]], signals=[], until=NOW + 50, when_due=WhenDue.CANCEL_CHILDREN)
    job = after(CLAIMED._replace(checkpoint="1"), Ending.WAITING, waits=waits)
    asleep = waits._replace(since=NOW)
    assert (job.awaits, transitions.waits_of(job), job.run_at) == (ITS_CHILDREN, asleep, NOW + 50)
    assert (job.checkpoint, job.attempt) == ("1", 1)
    assert transitions.retried(job, NOW) == job


def test_a_crash_may_pause_a_job_and_an_attempt_that_ends_clears_its_record():
    record = blame.CrashRecord.of(CLAIMED)._replace(pause=100.0)
    paused = transitions.lost(CLAIMED, "died", NOW, record)
    assert (paused.state, paused.run_at, paused.awaits) == (DELAYED, LATER, ITS_RESTART)
    assert transitions.merged(paused, WAITING, NOW).run_at == LATER
    twin = transitions.superseding(WAITING, paused)
    assert (twin.crashes, twin.run_at, twin.awaits) == (record.as_text(), LATER, ITS_RESTART)
    crashed = CLAIMED._replace(crashes=paused.crashes)
    assert after(crashed, Ending.INTERRUPTED).crashes == paused.crashes
    assert after(crashed, Ending.ERROR).crashes is None


@pytest.mark.parametrize(
    ("timeout", "silence", "stuck"),
    [
        (None, None, True),
        (None, 1000 * SECOND, False),
        (39 * SECOND, 31 * SECOND, True),
        (40 * SECOND, 31 * SECOND, False),
        (39 * SECOND, 30 * SECOND, False),
    ],
)
def test_a_job_is_stuck_if_its_runner_is_dead_or_is_frozen_past_the_timeout(
    timeout, silence, stuck
):
    assert transitions.is_stuck(CLAIMED, timeout, silence, NOW) is stuck


@pytest.mark.parametrize(("state", "checkpoint"), [(DONE, None), (FAILED, "1"), (CANCELLED, "1")])
def test_a_retry_has_fresh_attempts_and_resumes_unless_the_job_was_done(state, checkpoint):
    ended = WAITING._replace(
        state=state, attempt=4, rescues=2, finished_at=EARLIER, result="2", checkpoint="1"
    )
    job = transitions.retried(ended, NOW)
    assert job == WAITING._replace(run_at=NOW, checkpoint=checkpoint, history=job.history)
    assert events(job) == ["retried"]


def test_a_retry_ends_a_delay_and_leaves_other_live_jobs_alone():
    delayed = WAITING._replace(state=DELAYED, run_at=LATER, attempt=2)
    assert transitions.retried(delayed, NOW) == WAITING._replace(run_at=NOW, attempt=2)
    assert [transitions.retried(job, NOW) for job in (WAITING, CLAIMED)] == [WAITING, CLAIMED]


def test_a_merge_takes_the_new_arguments_the_higher_priority_and_the_earlier_time():
    twin = WAITING._replace(state=DELAYED, run_at=LATER, attempt=2, checkpoint="1")
    new = transitions.created(CALL._replace(arguments="[]", priority=1), NOW)
    assert transitions.merged(twin, new, NOW) == WAITING._replace(arguments="[]", run_at=NOW)


def test_only_a_waiting_keyed_job_outside_any_batch_is_a_twin():
    twin = WAITING._replace(unique_key="key")
    assert transitions.is_waiting_twin(twin)
    for change in ({"unique_key": None}, {"state": RUNNING}, {"parent": 1}, {"children": 0}):
        assert not transitions.is_waiting_twin(twin._replace(**change))
    superseded = transitions.superseded(twin, 8, NOW)
    assert (superseded.state, superseded.successor) == (CANCELLED, 8)
