"""Who is alive on PostgreSQL: heartbeats, cut-offs, and machines whose clocks disagree."""

import asyncio
import signal
from time import monotonic
from types import SimpleNamespace

import pytest

import asyncjobs
from asyncjobs.store.postgres import liveness
from tests.support.postgres import Proxy, ask, shorten_periods
from tests.support.queues import eventually, reaches, running, store_of
from tests.support.recovery import caught_running, ended, noted, outcomes, start_victim
from tests.support.victim import Tasks
from tests.support.victim import __file__ as victim_program


async def is_dead(judge, runner):
    return bool(await store_of(judge).dead_runners([SimpleNamespace(id=runner)], {}))


async def all_silent(url, seconds):
    """Wait until no heartbeat has come for so long."""
    silent = f"SELECT extract(epoch FROM now() - max(at)) > {seconds} FROM asyncjobs_heartbeats"
    await eventually(lambda: ask(url, silent))


@pytest.mark.slow
async def test_a_killed_runner_loses_its_job_in_15_s_and_a_blocked_one_keeps_it(
    postgres_url, spawn, tmp_path
):
    jobs = asyncjobs.JobQueue(postgres_url, grace=0)
    tasks = Tasks(jobs, tmp_path)
    async with jobs:
        kept = await tasks.block_the_loop.enqueue("kept")
        blocked = start_victim(spawn, postgres_url)
        await noted(tasks, "started", name="kept")
        blocked_at = monotonic()
        job, victim = await caught_running(spawn, jobs, tasks, tasks.wait)
        async with running(jobs, tasks=["wait"]):
            victim.kill()
            async with asyncio.timeout(15):
                await noted(tasks, "started", "started")
            assert outcomes(await jobs.get(job.id)) == ["lost"]
            await eventually(lambda: monotonic() > blocked_at + 15.5)
            tasks.release("kept")
            assert await kept.result(30) == blocked.pid
        assert outcomes(await jobs.get(kept.id)) == ["done"]


async def test_one_run_long_after_a_crash_takes_the_job_at_once(
    postgres_url, spawn, tmp_path, monkeypatch
):
    jobs = asyncjobs.JobQueue(postgres_url)
    tasks = Tasks(jobs, tmp_path)
    async with jobs:
        job, victim = await caught_running(spawn, jobs, tasks, tasks.wait)
        victim.kill()
        await ended(victim)
        tasks.release("job")
        await jobs.run()
        assert (await jobs.get(job.id)).state == "running"
        await ask(postgres_url, "UPDATE asyncjobs_heartbeats SET at = at - interval '2 hours'")
        # The server has not been up for as long.
        monkeypatch.setattr(liveness, "DEAD_AFTER", 0.01)
        await jobs.run()
        assert (await jobs.get(job.id)).state == "done"


async def test_a_runner_is_alive_from_joining_until_leaving(postgres_url):
    async with asyncjobs.JobQueue(postgres_url) as jobs, asyncjobs.JobQueue(postgres_url) as judge:
        await store_of(jobs).join(7, lambda is_cut_off: None)
        assert not await is_dead(judge, 7)
        await store_of(jobs).leave(7)
        assert await is_dead(judge, 7)


async def test_a_runner_that_is_cut_off_cancels_first_and_its_late_outcome_is_ignored(
    postgres_url, monkeypatch
):
    shorten_periods(monkeypatch)
    events, finish = [], asyncio.Event()

    async def stubborn() -> str:
        events.append("first started")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            events.append("first cancelled")
        return "late"

    async def patient() -> str:
        events.append("second started")
        await finish.wait()
        return "second"

    async def only_there() -> None: ...

    async with Proxy(postgres_url) as proxy:
        far, near = asyncjobs.JobQueue(proxy.url), asyncjobs.JobQueue(postgres_url)
        far.task(name="work")(stubborn)
        probe, work = far.task(only_there), near.task(name="work")(patient)
        async with far, near, running(far):
            job = await work.enqueue()
            await eventually(lambda: events)
            async with running(near):
                proxy.go_silent()
                await eventually(lambda: "second started" in events)
                assert events == ["first started", "first cancelled", "second started"]
                proxy.heal()
                # Outcomes are written before claims, so the late one has been tried by then.
                await reaches(near, await probe.enqueue(), "done")
                assert (await near.get(job.id)).state == "running"
                finish.set()
                assert await job.result(30) == "second"
            assert outcomes(await near.get(job.id)) == ["lost", "done"]


@pytest.mark.slow
async def test_after_an_outage_every_runner_gets_a_full_period(postgres_url, monkeypatch):
    shorten_periods(monkeypatch)
    told = []
    async with (
        Proxy(postgres_url) as first,
        Proxy(postgres_url) as second,
        asyncjobs.JobQueue(first.url) as judge,
        asyncjobs.JobQueue(second.url) as slow,
    ):
        await store_of(judge).join(1, told.append)
        await store_of(slow).join(2, lambda is_cut_off: None)
        first.go_silent()
        second.go_silent()
        await all_silent(postgres_url, liveness.DEAD_AFTER + 0.2)
        first.heal()
        healed_at = monotonic()
        await eventually(lambda: is_dead(judge, 2))
        assert monotonic() - healed_at > liveness.DEAD_AFTER
        assert told[:2] == [True, False]
        second.heal()


HASTY_VICTIM = """
import runpy, sys
from asyncjobs.store.postgres import liveness
liveness.BEAT_EVERY, liveness.CUT_OFF_AFTER = 0.1, 2.5
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


async def test_a_frozen_runner_cancels_its_jobs_when_it_wakes(postgres_url, spawn, tmp_path):
    jobs = asyncjobs.JobQueue(postgres_url)
    tasks = Tasks(jobs, tmp_path)
    async with jobs:
        await tasks.wait.enqueue("job")
        victim = spawn("-c", HASTY_VICTIM, victim_program, postgres_url, "run", forked=True)
        await noted(tasks, "started")
        victim.send_signal(signal.SIGSTOP)
        await all_silent(postgres_url, 2.6)
        victim.send_signal(signal.SIGCONT)
        await noted(tasks, "started", "cancelled", "started")


SKEWED = """
import asyncio, sys, time
skew, real = int(sys.argv[2]), time.time
time.time, time.time_ns = lambda: real() + skew, lambda: int((real() + skew) * 1e9)
import asyncjobs
jobs = asyncjobs.JobQueue(sys.argv[1])

@jobs.task(every=0.5)
async def tick(): ...

@jobs.task
async def later(): ...

@jobs.task(name=f"hold{abs(skew + 300)}")
async def hold():
    await asyncio.Event().wait()

async def main():
    async with jobs:
        await hold.enqueue()
        await later.using(delay=120).enqueue()
        await later.using(delay=0.2).enqueue()
        await jobs.run(wait=True)

asyncio.run(main())
"""


async def test_runners_whose_clocks_differ_by_ten_minutes_agree(postgres_url, spawn):
    async def settled():
        counts = await jobs.counts()
        held = [counts.get(task, {}).get("running") for task in ("hold0", "hold600")]
        ticks = counts.get("tick", {}).get("done", 0)
        return held == [1, 1] and counts["later"]["done"] == 2 and ticks >= 4

    async with asyncjobs.JobQueue(postgres_url) as jobs:
        began = monotonic()
        for skew in (-300, 300):
            spawn("-c", SKEWED, postgres_url, skew)
        await eventually(settled)
        assert len(await jobs.list(task="tick")) <= (monotonic() - began) / 0.5 + 1
        now = await ask(postgres_url, "SELECT now()")
        waits = [(job.run_at - now).total_seconds() for job in await jobs.list(state="delayed")]
        assert waits == pytest.approx([100, 100], abs=20)
        assert not any(job.rescues for job in await jobs.list())
