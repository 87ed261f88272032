import asyncio
import socket

import pytest

import asyncjobs
from asyncjobs.engine import holds
from asyncjobs.runner import prefetch
from tests.support.hosts import runner_is_idle, site
from tests.support.queues import advance, counted, eventually, runners_of, total

MODES = ["loop", "internal", "sync"]


@pytest.fixture
async def jobs(sqlite_file):
    """One store is enough for most of these; the first test runs on both."""
    async with asyncjobs.JobQueue(sqlite_file, grace=0) as queue:
        yield queue


@pytest.mark.parametrize("mode", MODES)
async def test_the_page_returns_before_its_job_unless_the_mode_is_sync(adapter, database, mode):
    jobs, events, page_arrived = asyncjobs.JobQueue(database), [], asyncio.Event()

    @jobs.task
    async def slow():
        # Long enough for a page that does not wait to overtake it.
        await (asyncio.sleep(0.2) if mode == "sync" else page_arrived.wait())
        events.append("job")

    async with site(adapter, jobs, slow.enqueue, mode=mode) as wiki:
        assert await wiki.pages(1) == [200]
        events.append("page")
        page_arrived.set()
        await counted(jobs, done=1)
    assert events == (["job", "page"] if mode == "sync" else ["page", "job"])


@pytest.mark.parametrize("mode", MODES)
async def test_only_a_fatal_error_in_sync_mode_aborts_the_page(adapter, jobs, mode):
    errors = [ValueError, MemoryError, SystemExit]

    @jobs.task(max_attempts=1)
    async def broken():
        raise errors.pop(0)

    async with site(adapter, jobs, broken.enqueue, mode=mode) as wiki:
        assert await wiki.pages(3) == ([200, 500, 500] if mode == "sync" else [200] * 3)
        await counted(jobs, failed=3)
        assert (await wiki.get("/missing"))[0] == 404


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("pages", "rate", "earned"), [(10, 2.5, 25), (30, 0.1, 3)])
async def test_each_page_earns_exactly_its_rate(adapter, jobs, work, mode, pages, rate, earned):
    await work.enqueue_many([{}] * 100)
    async with site(adapter, jobs, mode=mode, run_rate=rate) as wiki:
        await wiki.pages(pages)
        await counted(jobs, done=earned)
        await runner_is_idle(jobs)
    assert await total(jobs, "queued") == 100 - earned


@pytest.mark.parametrize("mode", MODES)
async def test_error_pages_earn_and_requests_under_the_prefix_do_not(adapter, jobs, work, mode):
    async def broken():
        raise ValueError

    await work.enqueue_many([{}] * 10)
    async with site(adapter, jobs, broken, mode=mode, run_rate=1) as wiki:
        for path in ("/_asyncjobs", "/_asyncjobs/run", "/_asyncjobs/x", "/_asyncjobs_not", "/"):
            assert (await wiki.get(path))[0] >= 400
        await counted(jobs, done=2)
        await runner_is_idle(jobs)
    assert await total(jobs, "done") == 2


@pytest.mark.parametrize("mode", ["loop", "sync"])
async def test_whole_credits_lapse_when_nothing_is_ready_but_the_fraction_is_kept(
    adapter, jobs, work, mode
):
    async with site(adapter, jobs, mode=mode, run_rate=0.75) as wiki:
        await runner_is_idle(jobs)
        await wiki.pages(5)
        await work.enqueue_many([{}] * 10)
        await runner_is_idle(jobs)
        assert await total(jobs, "done") == 0
        await wiki.pages(1)
        await counted(jobs, done=1)


@pytest.mark.parametrize("mode", ["loop", "sync"])
async def test_credit_outlasts_a_limit(adapter, jobs, mode):
    narrow = jobs.task(name="narrow", concurrency=1)(lambda: None)
    await narrow.enqueue_many([{}] * 20)
    async with site(adapter, jobs, mode=mode, run_rate=5) as wiki:
        await wiki.pages(2)
        await counted(jobs, done=10)


async def test_a_backlog_drains_without_traffic_under_auto(adapter, jobs, work):
    await work.enqueue_many([{}] * 500)
    async with site(adapter, jobs):
        await counted(jobs, done=500)


@pytest.mark.parametrize("mode", MODES)
async def test_after_max_wait_jobs_of_every_priority_run_one_at_a_time(adapter, jobs, work, mode):
    at_once = []

    @jobs.task(priority=-1)
    async def old():
        at_once.append(await total(jobs, "running"))

    await old.enqueue_many([{}] * 5)
    advance(jobs, 50)
    await work.enqueue()
    async with site(adapter, jobs, mode=mode, run_rate=1):
        await runner_is_idle(jobs)
        assert at_once == []
        advance(jobs, 11)
        await counted(jobs, done=5, queued=1)
    assert at_once == [1] * 5


async def test_without_max_wait_only_credit_runs_jobs(adapter, jobs, work):
    await work.enqueue()
    advance(jobs, 10**6)
    async with site(adapter, jobs, run_rate=1, max_wait=None):
        await runner_is_idle(jobs)
    assert await total(jobs, "queued") == 1


@pytest.mark.parametrize("mode", MODES)
async def test_at_rate_zero_a_process_only_enqueues(adapter, jobs, work, mode):
    async with site(adapter, jobs, work.enqueue, mode=mode, run_rate=0, max_wait=0) as wiki:
        assert await wiki.pages(3) == [200] * 3
        assert await runners_of(jobs) == []
    assert await total(jobs, "queued") == 3


@pytest.mark.parametrize(
    "options", [{}, *({"mode": mode, "run_rate": 0.01} for mode in MODES)], ids=str
)
async def test_an_awaited_job_needs_no_credit_and_is_not_held(
    adapter, jobs, work, options, monkeypatch
):
    monkeypatch.setattr(holds, "LONGEST_HOLD", 1000)

    async def page():
        return await (await work.using(after=[work.call()] * 3).enqueue()).result()

    await work.enqueue()
    async with site(adapter, jobs, page, **options) as wiki:
        assert await wiki.get() == (200, "done")
        assert await total(jobs, "queued") == bool(options)


@pytest.mark.parametrize("options", [{}, {"mode": "internal", "run_rate": 9}], ids=str)
async def test_a_job_is_held_until_its_page_is_written(adapter, jobs, work, options, monkeypatch):
    monkeypatch.setattr(holds, "LONGEST_HOLD", 1000)
    held, go_on = [], asyncio.Event()

    async def page():
        held.append(await asyncio.create_task(work.using(after=[work.call()]).enqueue()))
        await go_on.wait()

    async with site(adapter, jobs, page, **options) as wiki:
        request = asyncio.create_task(wiki.get())
        await eventually(lambda: held)
        other = await work.enqueue()
        await wiki.get("/another-page")
        await counted(jobs, done=1)
        assert await jobs.list(state="done") == [other]
        go_on.set()
        await request
        await counted(jobs, queued=bool(options), running=0, delayed=0)


async def test_the_hold_of_a_page_that_stays_open_runs_out(adapter, jobs, work):
    async def page():
        await work.enqueue()
        await counted(jobs, done=1)

    async with site(adapter, jobs, page) as wiki:
        assert await wiki.pages(1) == [200]


async def test_a_page_whose_client_has_gone_lets_its_job_go(adapter, jobs, work, monkeypatch):
    monkeypatch.setattr(holds, "LONGEST_HOLD", 1000)
    gone = asyncio.Event()

    async def page():
        await work.enqueue()
        await gone.wait()

    async with site(adapter, jobs, page) as wiki:
        with socket.create_connection(("127.0.0.1", int(wiki.url.rpartition(":")[2]))) as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: wiki\r\n\r\n")
            await counted(jobs, queued=1)
        gone.set()
        await counted(jobs, done=1)


async def test_a_sync_page_does_not_wait_for_a_slot(adapter, sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file, concurrency=1, grace=0)

    @jobs.task
    async def endless():
        await asyncio.Future()

    async with site(adapter, jobs, mode="sync", max_wait=0) as wiki:
        await endless.enqueue()
        await counted(jobs, running=1)
        assert await wiki.pages(1) == [200]


async def test_a_sync_page_that_draws_a_job_which_still_runs_here_is_answered(adapter, jobs):
    calls = []

    @jobs.task
    async def stuck_once():
        calls.append(True)
        if len(calls) == 1:
            await asyncio.Future()

    await stuck_once.enqueue()
    async with site(adapter, jobs, lambda: jobs.reenable("+all"), mode="sync") as wiki:
        first = asyncio.create_task(wiki.pages(1))
        await eventually(lambda: calls)
        assert await wiki.pages(1) == await first == [200]


async def test_a_job_that_waits_for_its_rate_saves_up_no_credit(jobs, work):
    hourly = jobs.task(name="hourly", rate_limit=(1, 3600))(lambda: None)
    await hourly.enqueue_many([{}] * 2)
    async with site("aiohttp", jobs, mode="sync") as wiki:
        await wiki.pages(20)
        await work.enqueue_many([{}] * 20)
        await runner_is_idle(jobs)
    assert await total(jobs, "done") == 1


async def test_sync_pages_wait_their_turn_behind_one_anothers_jobs(adapter, sqlite_file):
    jobs, ran = asyncjobs.JobQueue(sqlite_file, concurrency=1), []

    @jobs.task
    async def slow():
        await asyncio.sleep(0.02)
        ran.append(True)

    async with site(adapter, jobs, slow.enqueue, mode="sync") as wiki:
        await asyncio.gather(*(wiki.pages(1) for _ in range(5)))
        assert len(ran) == 5


async def test_beside_pages_a_backlog_of_waiting_jobs_fills_every_slot(adapter, sqlite_file):
    """Claims are small beside pages, and here no job ends to bring on the next one."""
    jobs = asyncjobs.JobQueue(sqlite_file, concurrency=500, grace=0)
    all_started = asyncio.Barrier(500)

    @jobs.task
    async def meet(number: int):
        await all_started.wait()

    async def enqueue_all():
        await meet.enqueue_many({"number": number} for number in range(500))

    async with site(adapter, jobs, enqueue_all) as wiki:
        assert await wiki.pages(1) == [200]
        await counted(jobs, done=500)


async def test_small_claims_do_not_keep_back_what_a_page_has_earned(
    adapter, jobs, work, monkeypatch
):
    monkeypatch.setattr(prefetch, "_PACE_BESIDE_PAGES", 0)
    size, largest = prefetch.Prefetch.size_next_claim, []

    def noting(self, *args):
        size(self, *args)
        largest.append(self.largest_claim)

    monkeypatch.setattr(prefetch.Prefetch, "size_next_claim", noting)
    await work.enqueue_many([{}] * 500)
    async with site(adapter, jobs, run_rate=400) as wiki:
        await wiki.pages(1)
        await counted(jobs, done=400)
    assert 400 in largest
