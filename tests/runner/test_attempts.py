import asyncio
import contextvars
import logging
import threading
import tracemalloc
from datetime import timedelta

import pytest

import asyncjobs
from asyncjobs.engine.definition import default_backoff
from asyncjobs.runner import attempt
from tests.support.queues import advance, counted, eventually, reaches, running


async def test_a_failing_job_is_retried_until_its_attempts_are_used(jobs, caplog):
    seen = []

    @jobs.task(max_attempts=3, backoff=0)
    async def flaky(password):
        seen.append(asyncjobs.current_job().attempt)
        raise ValueError("no luck")

    job = await flaky.enqueue("hunter" + "2")
    report = await jobs.run()
    job = await jobs.get(job.id)
    assert (seen, job.state, job.error) == ([1, 2, 3], "failed", "ValueError: no luck")
    assert [(event.attempt, event.outcome) for event in job.history] == [(n, "error") for n in seen]
    assert "in flaky" in job.history[0].traceback
    assert (report.attempts, report.done, report.failed) == (3, 0, 1)
    assert [record.levelname for record in caplog.records] == ["WARNING", "WARNING", "ERROR"]
    assert all(record.exc_info for record in caplog.records)
    assert "hunter2" not in caplog.text
    with pytest.raises(asyncjobs.JobFailed, match="luck"):
        await job.result()


async def test_any_text_of_an_error_is_stored(jobs, caplog):
    caplog.set_level(logging.CRITICAL)

    @jobs.task
    async def odd():
        raise asyncjobs.Fail("\0 é \ud800" + "x" * 10**6)

    job = await odd.enqueue()
    await jobs.run()
    assert (await jobs.get(job.id)).error == ("\0 é \ud800" + "x" * 10**6)[:2000]


async def test_a_retry_waits_for_its_backoff_and_success_clears_the_error(jobs):
    @jobs.task(backoff=lambda attempt: timedelta(hours=attempt))
    async def flaky():
        if asyncjobs.current_job().attempt < 3:
            raise OSError

    job = await flaky.enqueue()
    for hours in (1, 2):
        assert (await jobs.run()).attempts == 1
        advance(jobs, hours * 3600 - 60)
        assert (await jobs.get(job.id)).state == "delayed"
        advance(jobs, 60)
    await jobs.run()
    job = await jobs.get(job.id)
    assert (job.state, job.error) == ("done", None)
    assert [event.outcome for event in job.history] == ["error", "error", "done"]


def test_the_default_backoff_starts_near_a_second_and_outlasts_an_hour():
    runs = [[default_backoff(attempt) for attempt in range(1, 10)] for _ in range(200)]
    assert all(0.8 < waits[0] < 1.2 and sum(waits) > 3600 for waits in runs)
    assert len({waits[0] for waits in runs}) > 1
    assert default_backoff(100_000) < 2 * 3600


async def test_a_broken_backoff_function_does_not_lose_the_job(jobs):
    @jobs.task(backoff=lambda attempt: "soon")
    async def flaky():
        raise OSError("real cause")

    job = await flaky.enqueue()
    await jobs.run(max_jobs=1)
    # The default backoff is only a second.
    advance(jobs, -600)
    job = await jobs.get(job.id)
    assert (job.state, job.error) == ("delayed", "OSError: real cause")


async def test_fail_ends_a_job_with_no_retry(jobs):
    @jobs.task
    async def hopeless():
        raise asyncjobs.Fail("no such user")

    job = await hopeless.enqueue()
    await jobs.run()
    job = await jobs.get(job.id)
    assert (job.state, job.attempt, job.error) == ("failed", 1, "no such user")


async def test_snooze_uses_no_attempt(jobs):
    seen = []

    @jobs.task(max_attempts=1)
    async def patient():
        seen.append(asyncjobs.current_job().attempt)
        if len(seen) < 3:
            raise asyncjobs.Snooze(600)

    job = await patient.enqueue()
    for _ in range(3):
        assert (await jobs.run()).attempts == 1
        advance(jobs, 600)
    assert (seen, (await jobs.get(job.id)).state) == ([1, 1, 1], "done")


async def test_a_result_that_cannot_be_stored_fails_with_no_retry(jobs):
    @jobs.task
    async def odd():
        return object()

    job = await odd.enqueue()
    await jobs.run()
    job = await jobs.get(job.id)
    assert (job.state, job.attempt) == ("failed", 1)
    assert "result" in job.error


@pytest.mark.parametrize(
    "error", [SystemExit(3), MemoryError(), asyncio.CancelledError()], ids=repr
)
async def test_what_would_end_a_loop_only_fails_the_attempt(jobs, error):
    @jobs.task(max_attempts=2, backoff=0)
    async def fatal():
        raise error

    @jobs.task(max_attempts=2, backoff=0)
    def fatal_in_thread():
        raise error

    await fatal.enqueue()
    await fatal_in_thread.enqueue()
    await jobs.run()
    for job in await jobs.list():
        assert (job.state, job.attempt) == ("failed", 2)
        assert job.error.startswith(type(error).__name__)


async def test_a_timeout_cancels_the_job_and_lets_it_clean_up(jobs):
    cleaned = []

    @jobs.task(timeout=0.05, max_attempts=2, backoff=0)
    async def slow():
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    job = await slow.enqueue()
    await jobs.run()
    job = await jobs.get(job.id)
    assert (job.state, job.error) == ("failed", "TimeoutError: timed out after 0.05 s")
    assert "in slow" in job.history[0].traceback
    assert cleaned == [True, True]


async def test_code_that_outlives_its_timeout_is_failed_and_frees_its_key(jobs, monkeypatch):
    monkeypatch.setattr(attempt, "ABANDON_AFTER", 0.05)
    let_go, calls = asyncio.Event(), []

    @jobs.task(timeout=0.05, unique=True, concurrency=1)
    async def stubborn():
        calls.append(True)
        while len(calls) == 1 and not let_go.is_set():
            try:
                await let_go.wait()
            except asyncio.CancelledError:
                continue

    async with running(jobs):
        first = await stubborn.enqueue()
        await eventually(lambda: calls)
        await (await stubborn.enqueue()).result()
        let_go.set()
    first = await jobs.get(first.id)
    assert (first.state, first.attempt) == ("failed", 1)
    assert "still going" in first.error


async def test_each_job_has_its_own_copy_of_the_context_in_which_its_runner_began(jobs):
    user = contextvars.ContextVar("user", default=None)
    seen = []

    @jobs.task
    async def look():
        seen.append(user.get())
        user.set("a job")

    async def page():
        user.set("the page")
        await look.enqueue_many([{}] * 3)

    await asyncio.create_task(page())
    user.set("start-up")
    await jobs.run()
    assert seen == ["start-up"] * 3
    with pytest.raises(asyncjobs.UsageError, match="inside a job"):
        asyncjobs.current_job()


async def test_a_long_job_reports_progress_and_resumes_from_its_checkpoint(jobs):
    done, go_on = [], asyncio.Event()

    @jobs.task(backoff=0)
    async def long():
        job = asyncjobs.current_job()
        for step in range(job.checkpoint or 0, 4):
            if step == 2 and job.attempt == 1:
                await go_on.wait()
                raise OSError
            done.append(step)
            await job.save_checkpoint(step + 1)
            job.set_progress((step + 1) / 3 if step < 2 else 1)
        with pytest.raises(ValueError, match="from 0 to 1"):
            job.set_progress(50)

    async def reported():
        return (await jobs.get(job.id)).progress == pytest.approx(2 / 3)

    job = await long.enqueue()
    async with running(jobs):
        await eventually(reported)
        go_on.set()
        assert (await reaches(jobs, job, "done")).progress == 1
    assert done == [0, 1, 2, 3]


async def test_middlewares_wrap_each_attempt_and_metadata_comes_from_the_caller(database):
    request_id = contextvars.ContextVar("request_id")
    calls = []

    def middleware(name):
        async def wrap(job, call):
            calls.append((name, job.attempt, job.metadata["request"]))
            return f"{name}({await call()})"

        return wrap

    jobs = asyncjobs.JobQueue(
        database,
        middlewares=[middleware("outer"), middleware("inner")],
        metadata=lambda: {"request": request_id.get()},
    )

    @jobs.task(backoff=0)
    async def work():
        if asyncjobs.current_job().attempt == 1:
            raise OSError
        return "work"

    async with jobs:
        request_id.set("r\0é")
        job = await work.enqueue()
        request_id.set(7)
        with pytest.raises(TypeError, match="strings"):
            await work.enqueue()
        await jobs.run()
        assert await job.result() == "outer(inner(work))"
    assert calls == [(name, attempt, "r\0é") for attempt in (1, 2) for name in ("outer", "inner")]


@pytest.mark.parametrize("remembered", [500, 0])
async def test_during_a_deploy_jobs_wait_for_a_runner_that_they_fit(
    database, monkeypatch, remembered
):
    monkeypatch.setattr("asyncjobs.runner.unfit._MOST", remembered)
    old, new = asyncjobs.JobQueue(database), asyncjobs.JobQueue(database)
    old.task(name="charge", max_attempts=1)(lambda order: "old")
    charge = new.task(name="charge", max_attempts=1)(lambda order, currency="EUR": currency)
    added = new.task(name="added")(lambda: None)
    async with old, new:
        unknown, unfit = await added.enqueue(), await charge.enqueue(1, currency="CHF")
        fitting = await charge.enqueue(2)
        report = await old.run()
        assert (report.attempts, report.done, report.failed) == (2, 1, 0)
        assert await fitting.result() == "old"
        unknown, unfit = await new.get(unknown.id), await new.get(unfit.id)
        assert (unknown.state, unknown.attempt, unknown.history) == ("queued", 0, [])
        assert (unfit.state, unfit.attempt) == ("queued" if remembered else "delayed", 0)
        assert "no argument 'currency'" in unfit.error
        assert ("unfit", "charge") in [(each.kind, each.task) for each in await new.doctor()]

        advance(new, 60)
        await new.run()
        assert await unfit.result() == "CHF"
        assert await new.doctor() == []


@pytest.mark.parametrize(
    ("signal", "state", "attempts"),
    [(asyncjobs.Fail("no such user"), "failed", 1), (asyncjobs.Snooze(60), "delayed", 0)],
)
async def test_fail_and_snooze_work_inside_a_task_group(jobs, signal, state, attempts):
    @jobs.task
    async def grouped():
        async with asyncio.TaskGroup():
            raise signal

    job = await grouped.enqueue()
    await jobs.run()
    job = await jobs.get(job.id)
    assert (job.state, job.attempt) == (state, attempts)


async def test_the_apps_task_factory_does_not_start_jobs(jobs):
    """An eager one would run a job before it has a slot."""
    made = []

    def factory(loop, coroutine, **options):
        made.append(asyncio.Task(coroutine, loop=loop, **options))
        return made[-1]

    @jobs.task
    async def work():
        return asyncio.current_task() in made

    asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", factory))
    job = await work.enqueue()
    await jobs.run()
    assert await job.result() is False


async def test_cancel_is_true_only_once_the_job_has_ended_cancelled(jobs, monkeypatch):
    monkeypatch.setattr("asyncjobs.api.job._CANCEL_PATIENCE", 0.05)
    go_on = threading.Event()
    work = jobs.task(name="work")(lambda: go_on.wait())
    job = await work.enqueue()
    async with running(jobs):
        try:
            await reaches(jobs, job, "running")
            await eventually(lambda: "run_sync" in repr(asyncio.all_tasks()))
            assert [await job.cancel(), await job.cancel()] == [False, False]
        finally:
            go_on.set()
        job = await reaches(jobs, job, "done")
    assert [event.outcome for event in job.history] == ["cancel-requested", "done"]


async def test_snoozes_are_in_the_history_and_do_not_push_errors_out(jobs):
    endings = iter([ValueError("the cause"), *[asyncjobs.Snooze(0)] * 30, asyncjobs.Snooze(60)])

    @jobs.task(backoff=0)
    async def work():
        raise next(endings)

    job = await work.enqueue()
    await jobs.run()
    job = await jobs.get(job.id)
    assert [event.outcome for event in job.history] == ["error", "snoozed"]
    assert job.error == "ValueError: the cause"


async def test_looking_after_running_jobs_does_not_read_their_checkpoints(jobs):
    saved = []

    @jobs.task
    async def work():
        await asyncjobs.current_job().save_checkpoint("x" * 500_000)
        saved.append(asyncjobs.current_job())
        await asyncio.Event().wait()

    async def has_progress():
        return (await jobs.get(marked.id)).progress

    @jobs.task
    async def marker():
        asyncjobs.current_job().set_progress(0.5)
        await asyncio.Event().wait()

    await work.enqueue_many([{}] * 20)
    async with running(jobs):
        await eventually(lambda: len(saved) == 20)
        tracemalloc.start()
        try:
            # Progress is stored by the same check that reads the running jobs.
            marked = await marker.enqueue()
            await eventually(has_progress)
            await jobs.tasks()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        await jobs.cancel(state="running")
        await counted(jobs, cancelled=21)
    assert peak < 5_000_000
