import asyncio
import contextvars
import logging
from datetime import timedelta

import pytest

import asyncjobs
from asyncjobs.definition import default_backoff
from asyncjobs.runner import attempt
from tests.support import advance, eventually, reaches, running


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


async def test_each_job_has_a_fresh_context(jobs):
    user = contextvars.ContextVar("user", default=None)
    seen = []

    @jobs.task
    async def look():
        seen.append(user.get())
        user.set("a job")

    user.set("the page")
    await look.enqueue_many([{}] * 3)
    await jobs.run()
    assert seen == [None] * 3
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


async def test_after_a_deploy_unknown_tasks_wait_and_misfits_are_retried(database, caplog):
    caplog.set_level(logging.CRITICAL)
    old, new = asyncjobs.JobQueue(database), asyncjobs.JobQueue(database)
    removed = old.task(name="removed")(lambda: None)
    changed = old.task(name="changed")(lambda page: None)
    new.task(name="changed", backoff=600)(lambda title: None)
    async with old, new:
        await removed.enqueue()
        await changed.enqueue(page=1)
        await new.run(max_jobs=1)
        assert (await new.run()).attempts == 0
        untouched, misfit = await new.list()
    assert (untouched.task, untouched.state, untouched.attempt) == ("removed", "queued", 0)
    assert (misfit.state, misfit.arguments) == ("delayed", {"page": 1})
    assert "page" in misfit.error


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
