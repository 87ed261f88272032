"""What signals do under real servers, and to the processes that jobs fork."""

import asyncio
import os
import shutil
import signal
from pathlib import Path
from subprocess import PIPE

import aiohttp
import pytest

import asyncjobs
from asyncjobs.web import signal_pause
from tests.support.cli import finished
from tests.support.hosts import Site, listening_socket, site, url_of
from tests.support.queues import counted, eventually, joined

HOSTS = {
    "run_app": "shop.py {fd}",
    "gunicorn": "-m gunicorn shop:app --preload -k aiohttp.GunicornWebWorker -b fd://{fd}",
    "uvicorn": "-m uvicorn shop:asgi --fd {fd} --loop asyncio",
    "uvloop": "-m uvicorn shop:asgi --fd {fd} --loop uvloop",
    "hypercorn": "-m hypercorn shop:asgi --workers 0 -b fd://{fd}",
    "run": "-m asyncjobs run --app shop:jobs --wait",
    "procs": "-m asyncjobs run --app shop:jobs --wait --procs 2",
    "serve": "-m asyncjobs serve --app shop:jobs --port 0",
    "script": "shop.py",
}
TASKS = "work endless fork_in_a_thread fork_on_the_loop use_a_pool die_before_its_child"


@pytest.fixture
async def jobs(sqlite_file):
    """The queue of shop.py, for enqueueing from here."""
    queue = asyncjobs.JobQueue(sqlite_file)
    for name in TASKS.split():
        queue.task(name=name, max_attempts=2 if name == "endless" else 1)(lambda: None)
    async with queue:
        yield queue


@pytest.fixture
def start(spawn, tmp_path):
    """Starts shop.py under a host. Returns the process and its address."""
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)

    def start(host, **env):
        with listening_socket() as listener:
            fd = listener.fileno()
            command, env = HOSTS[host].format(fd=fd).split(), {"HOME": str(tmp_path), **env}
            process = spawn(*command, pass_fds=[fd], env=env, stdout=PIPE, stderr=PIPE)
            return process, url_of(listener)

    return start


async def happened(folder, event):
    events = folder / "events"
    await eventually(lambda: events.exists() and event in events.read_text())


@pytest.mark.parametrize("host", [host for host in HOSTS if host != "hypercorn"])
async def test_a_job_that_forks_leaves_its_host_running(host, jobs, start):
    process, _ = start(host)
    for task in ("fork_in_a_thread", "fork_on_the_loop", "work"):
        await (await jobs.enqueue(task)).result(timeout=20)
    assert process.poll() is None
    process.terminate()
    await finished(process)


async def test_ctrl_c_lets_a_job_finish_with_its_pool(jobs, start, tmp_path):
    process, _ = start("run")
    job = await jobs.enqueue("use_a_pool")
    await happened(tmp_path, "child starts")
    # A terminal sends it to every process of the group.
    os.killpg(process.pid, signal.SIGINT)
    assert "Stopping" in await asyncio.to_thread(process.stderr.readline)
    (tmp_path / "release").touch()
    assert await job.result(timeout=20) == "computed"
    assert (await finished(process)).status == 0


async def test_a_forked_child_does_not_hide_the_death_of_one_of_several_processes(
    jobs, start, tmp_path
):
    process, _ = start("procs")
    await jobs.enqueue("die_before_its_child")
    try:
        await happened(tmp_path, "child starts")
        await eventually(lambda: process.poll() is not None)
    finally:
        (tmp_path / "release").touch()
    assert "died with status 9" in (await finished(process)).err


async def test_only_forks_beside_an_open_queue_lose_their_handlers(spawn):
    program = """
import asyncio, os, signal, asyncjobs
signal.signal(signal.SIGTERM, print)
def child_keeps_handler():
    if os.fork() == 0:
        os._exit(signal.getsignal(signal.SIGTERM) is print)
    return bool(os.wait()[1])
async def main():
    async with asyncjobs.JobQueue("jobs.db"):
        return child_keeps_handler()
print(child_keeps_handler(), asyncio.run(main()), child_keeps_handler())
"""
    assert (await finished(spawn("-c", program, stdout=PIPE))).out == "True False True\n"


@pytest.mark.parametrize(
    ("host", "number"),
    [
        ("uvicorn", signal.SIGTERM),
        ("uvloop", signal.SIGINT),
        ("hypercorn", signal.SIGTERM),
        ("run_app", signal.SIGINT),
        ("gunicorn", signal.SIGTERM),
    ],
)
async def test_the_runner_shuts_down_at_the_signal_while_a_stream_is_open(
    host, number, jobs, start, tmp_path
):
    process, url = start(host, GRACE="0.1")
    await jobs.enqueue("endless")
    await happened(tmp_path, "job starts")
    async with aiohttp.ClientSession() as client, client.get(url) as response:
        assert await response.content.readline() == b"begun\n"
        process.send_signal(number)
        await joined(jobs, 0)
        await counted(jobs, queued=1)
        (tmp_path / "release").touch()
        assert await response.content.readline() == b"queued\n"
    assert "Traceback" not in (await finished(process)).err
    assert (tmp_path / "events").read_text() == "job starts\njob stops\n"
    await counted(jobs, queued=2)


@pytest.fixture
def handled(monkeypatch):
    """The signals that reach an app which handles SIGTERM without exiting."""
    monkeypatch.setattr(signal_pause, "RESUME_AFTER", 0)
    monkeypatch.setattr(signal_pause, "_CHECK_EVERY", 0.05)
    received = []

    def handler(number, frame):
        received.append(number)

    usual = signal.signal(signal.SIGTERM, handler)
    yield received
    assert signal.signal(signal.SIGTERM, usual) is handler


async def test_an_app_that_outlives_its_signal_runs_jobs_again(adapter, jobs, handled, caplog):
    async with site(adapter, jobs):
        await joined(jobs, 1)
        signal.raise_signal(signal.SIGTERM)
        await eventually(lambda: "runs jobs again" in caplog.text)
        await (await jobs.enqueue("work")).result(timeout=20)
    assert handled == [signal.SIGTERM]


async def test_jobs_stay_stopped_beside_an_open_request_until_a_new_one_comes(jobs, handled):
    begun, release = asyncio.Event(), asyncio.Event()

    async def page():
        begun.set()
        await release.wait()

    async with site("asgi", jobs, page) as shop:
        request = asyncio.create_task(shop.get())
        try:
            await begun.wait()
            await joined(jobs, 1)
            signal.raise_signal(signal.SIGTERM)
            await joined(jobs, 0)
            job = await jobs.enqueue("work")
            with pytest.raises(asyncjobs.ResultTimeout):
                await job.result(timeout=0.3)
            await shop.get("/another-page")
            await job.result(timeout=20)
        finally:
            release.set()
            await request


@pytest.mark.parametrize("options", [{}, {"mode": "sync", "run_rate": 1}])
async def test_an_open_request_gets_the_result_that_it_waits_for(
    adapter, database, handled, options
):
    jobs = asyncjobs.JobQueue(database)
    unwanted = jobs.task(name="unwanted")(lambda: None)
    begun, shutting_down = asyncio.Event(), asyncio.Event()

    @jobs.task
    async def price():
        return await asyncjobs.current_job().run("ask", supplier.call())

    @jobs.task
    async def supplier():
        return await asyncjobs.current_job().run("count", stock.call("shelf"))

    @jobs.task(in_order_by="place")
    async def stock(place):
        return 42

    async def page():
        begun.set()
        await shutting_down.wait()
        await joined(jobs, 0)
        await unwanted.enqueue()
        await stock.enqueue_many([{"place": "shelf"}] * 2)
        return await (await price.enqueue()).result(timeout=20)

    async with jobs, aiohttp.ClientSession() as client:
        async with site(adapter, jobs, page, **options) as shop:
            request = asyncio.create_task(Site(shop.url, client).get())
            await begun.wait()
            await joined(jobs, 1)
            # aiohttp announces its shutdown, as it does here, and an ASGI server only later.
            if adapter == "asgi":
                signal.raise_signal(signal.SIGTERM)
            shutting_down.set()
        assert await request == (200, "42")
        await counted(jobs, done=5, queued=1)
        await joined(jobs, 0)
