import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest

import asyncjobs
from tests.support.queues import advance, eventually, on_sqlite, running


@dataclass
class Payment:
    amount: Decimal
    parcels: tuple[int, ...]


class Declined(Exception):
    def __init__(self, code, *, client=None):
        super().__init__(f"declined with {code}")
        self.code, self.client = code, client


async def failure_of(jobs, job):
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed) as failed:
        await job.result(0)
    return failed.value.error


async def test_a_retry_gets_recorded_results_and_repeats_only_the_failed_step(
    jobs, start, effect, calls
):
    seen = []

    async def charge(session) -> Payment:
        calls.append("charge")
        return Payment(Decimal("1.50"), (1, 2))

    async def fulfil(job):
        seen.append(await job.step("charge", charge, session=object()))
        await job.step("ship", effect, "ship", OSError("away") if len(seen) < 3 else None)
        return job.attempt

    job = await start(fulfil)
    await jobs.run()
    assert await job.result() == 1
    assert calls == ["charge", "ship", "ship", "ship"]
    assert seen == [Payment(Decimal("1.50"), (1, 2))] * 3
    charged, shipped = await job.steps()
    assert (charged.name, charged.kind, charged.status) == ("charge", "step", "done")
    assert charged.result == {"amount": Decimal("1.50"), "parcels": (1, 2)}
    assert charged.started_at <= charged.finished_at <= shipped.started_at


@on_sqlite
async def test_a_step_may_be_any_callable(jobs, start, effect):
    task = jobs.task(name="add")(lambda a, b: a + b)

    async def flow(job):
        return [
            await job.step("thread", lambda: threading.current_thread() is threading.main_thread()),
            await job.step("lambda", lambda: effect("x", "awaited")),
            await job.step("builtin", sorted, "ba"),
            await job.step("task", task, 1, b=2),
            await job.step("keywords", dict, name="n", function="f"),
        ]

    job = await start(flow)
    await jobs.run()
    assert await job.result() == [False, "awaited", ["a", "b"], 3, {"name": "n", "function": "f"}]


async def test_each_recorded_step_gives_fresh_attempts(jobs, start, calls):
    async def flaky(name):
        calls.append(name)
        assert calls.count(name) > 1

    async def flow(job):
        for name in "abcd":
            await job.step(name, flaky, name)

    job = await start(flow, max_attempts=2)
    report = await jobs.run()
    await job.result(0)
    assert (report.attempts, report.failed) == (5, 0)


@pytest.mark.parametrize(
    "error",
    [
        Declined(402),
        FileNotFoundError(2, "No such file", "a.txt"),
        KeyError(("a", 1)),
        ExceptionGroup("two", [Declined(1), OSError()]),
    ],
    ids=repr,
)
async def test_a_caught_error_is_raised_again_in_a_replay(jobs, start, effect, calls, error):
    caught = []

    async def flow(job):
        try:
            await job.step("charge", effect, "charge", error)
        except Exception as raised:
            caught.append((type(raised), repr(raised), str(raised), vars(raised)))
        await job.sleep("pause", 600)

    job = await start(flow)
    await jobs.run()
    advance(jobs, 601)
    await jobs.run()
    await job.result(0)
    assert (calls, len(caught), caught[0]) == (["charge"], 2, caught[1])
    assert (await job.steps())[0].error.startswith(type(error).__name__)


@on_sqlite
async def test_an_error_that_cannot_be_rebuilt_fails_the_job_and_says_why(jobs, start, effect):
    async def flow(job):
        try:
            await job.step("charge", effect, "charge", Declined(402, client=threading.Lock()))
        except Declined as error:
            await job.step("note", effect, "note")
            await job.sleep("pause", 600)
            error.client.locked()

    class Gone(Exception): ...

    async def gone(job):
        with suppress(Exception):
            await job.step("charge", effect, "charge", Gone("no funds"))
        await job.sleep("pause", 600)

    first, second = await start(flow), await start(gone)
    await jobs.run()
    advance(jobs, 601)
    Gone.__qualname__ = "Renamed"
    assert "without the attributes that cannot be stored" in await failure_of(jobs, first)
    reason = await failure_of(jobs, second)
    assert "has not imported a class" in reason
    assert "Gone: no funds" in reason


@on_sqlite
async def test_mistakes_fail_the_job_at_once_whatever_it_catches(jobs, start, effect, calls):
    async def twice(job):
        for _ in range(2):
            try:
                await job.step("send", effect, "send")
            except Exception:
                await job.step("other", effect, "other")

    async def unstorable(job):
        try:
            await job.step("open", threading.Lock)
        except Exception:
            return "swallowed"

    async def wait_in_a_step(job):
        await job.step("outer", job.sleep, "inner", 5)

    async def called_already(job):
        await job.step("charge", effect("charge"))

    for flow, message in (
        (twice, 'f"send-{user}"'),
        (unstorable, "the result of step 'open' cannot be stored"),
        (wait_in_a_step, "inside the step 'outer'"),
    ):
        job = await start(flow)
        assert message in await failure_of(jobs, job)
        assert (await jobs.get(job.id)).attempt == 1
    job = await start(called_already, max_attempts=1)
    assert "job.step('charge', charge, order)" in await failure_of(jobs, job)
    assert calls == ["send"]


@on_sqlite
async def test_a_step_that_would_return_a_job_says_what_to_write(jobs, start, work):
    async def direct(job):
        await job.step("notify", work.enqueue)

    async def hidden(job):
        await job.step("notify", lambda: work.enqueue())

    assert "returns job.id" in await failure_of(jobs, await start(direct))
    assert await jobs.list(task=work) == []
    assert "pass its .id" in await failure_of(jobs, await start(hidden))


@on_sqlite
async def test_a_result_that_no_longer_fits_is_kept_for_a_retry(jobs, start, calls):
    async def charge() -> Payment:
        calls.append("charge")
        return Payment(Decimal(1), ())

    async def changed() -> int: ...

    function = charge

    async def flow(job):
        payment = await job.step("charge", function)
        await job.wait_for("go", timeout=None)
        return payment.amount

    job = await start(flow)
    await jobs.run()
    function = changed
    await job.signal("go")
    assert "rename it, as in 'charge-2'" in await failure_of(jobs, job)
    function = charge
    await jobs.retry(job)
    await jobs.run()
    assert (await job.result(0), calls) == (1, ["charge"])


@on_sqlite
async def test_a_step_after_its_job_has_ended_is_refused(jobs, start, effect):
    kept = []

    async def flow(job):
        kept.append(job)

    await start(flow)
    await jobs.run()
    with pytest.raises(asyncjobs.UsageError, match="can take no more steps"):
        await kept[0].step("late", effect, "late")


async def test_a_failing_branch_lets_the_other_finish_its_step(jobs, start, effect, calls):
    failed = asyncio.Event()

    async def slow():
        await failed.wait()
        await effect("slow")

    async def quick():
        first = not failed.is_set()
        asyncio.get_running_loop().call_later(0.01, failed.set)
        assert not first

    async def then(job):
        await job.step("slow", slow)
        await job.step("next", effect, "next")

    async def flow(job):
        await asyncio.gather(job.step("quick", quick), then(job))

    job = await start(flow)
    await jobs.run()
    await job.result(0)
    assert calls == ["slow", "next"]


@on_sqlite
async def test_a_step_that_the_job_timed_out_is_not_run_by_a_replay(jobs, start, effect, calls):
    async def hang():
        await effect("hang")
        await asyncio.Future()

    async def flow(job):
        try:
            async with asyncio.timeout(0.05):
                await job.step("ask", hang)
        except TimeoutError:
            await job.sleep("pause", 600)
            return "fell back"

    job = await start(flow)
    await jobs.run()
    advance(jobs, 601)
    await jobs.run()
    assert (await job.result(0), calls) == ("fell back", ["hang"])


async def test_a_shutdown_runs_no_step_in_a_finally_block(database, effect, calls):
    jobs = asyncjobs.JobQueue(database, grace=0)

    async def hang_once():
        await effect("work")
        if len(calls) == 1:
            await asyncio.Future()

    @jobs.task
    async def flow():
        job = asyncjobs.current_job()
        try:
            await job.step("work", hang_once)
        finally:
            await job.step("unlock", effect, "unlock")

    async with jobs:
        job = await flow.enqueue()
        async with running(jobs):
            await eventually(lambda: calls)
        await jobs.run()
        await job.result(0)
    assert calls == ["work", "work", "unlock"]


@on_sqlite
async def test_a_job_records_at_most_ten_thousand_steps(jobs, start, effect, calls):
    async def flow(job):
        for first in range(0, 10_100, 100):
            await asyncio.gather(*(job.step(f"{n}", effect, n) for n in range(first, first + 100)))

    job = await start(flow)
    assert "at most 10,000 steps" in await failure_of(jobs, job)
    assert len(await job.steps()) == len(calls) == 10_000


async def test_a_job_that_has_begun_keeps_its_key(jobs, effect, calls):
    @jobs.task
    async def charge(version, how):
        job = asyncjobs.current_job()
        if how == "step":
            await job.step("charge", effect, version)
            await job.sleep("pause", 600)
        elif job.checkpoint is None:
            await effect(version)
            await job.save_checkpoint("charged")
            raise asyncjobs.Snooze(600)

    for how in ("step", "checkpoint"):
        calls.clear()
        keyed = charge.using(unique_key=how)
        first = await keyed.enqueue(1, how)
        await jobs.run()
        second, third = await keyed.enqueue(2, how), await keyed.enqueue(3, how)
        await jobs.run()
        assert (first != second == third, calls) == (True, [1])
        assert (await jobs.get(second.id)).state == "queued"
        advance(jobs, 601)
        await jobs.run()
        await first.result(0)
        assert calls == [1, 3]
        await second.cancel()


async def test_retrying_a_done_job_starts_over_and_purging_takes_its_records(
    jobs, start, effect, calls
):
    async def flow(job):
        await job.step("send", effect, "send")

    job = await start(flow)
    await job.signal("unread")
    await jobs.run()
    await jobs.retry(job)
    await jobs.run()
    assert calls == ["send", "send"]
    await jobs.purge()
    assert await job.steps() == []
