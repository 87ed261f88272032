import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import asyncjobs
from asyncjobs.runner.processes import pool
from asyncjobs.runner.processes.child import Child
from tests.support import crunching
from tests.support.crunching import Point
from tests.support.hosts import listening_socket
from tests.support.queues import counted, eventually, reaches, running
from tests.support.recovery import ended, outcomes

APP = """
import sys
import asyncjobs

jobs = asyncjobs.JobQueue(processes=2)


@jobs.task(process=True)
def crunch(n):
    note.enqueue_sync(n)
    return n * n


@jobs.task
async def note(n): ...


# As after django.setup(), the next module can be imported only now.
asyncjobs.my_queue = jobs
import late


def asgi():
    async def pages(scope, receive, send):
        raise NotImplementedError

    jobs.database = "jobs.db"
    return asyncjobs.asgi.JobsMiddleware(pages, jobs)


async def app():
    from aiohttp import web

    jobs.database, app = "jobs.db", web.Application()
    asyncjobs.setup(app, jobs)
    return app


if __name__ == "__main__":
    import socket
    from aiohttp import web

    web.run_app(app(), sock=socket.socket(fileno=int(sys.argv[1])))
"""
LATE = """
import asyncjobs
from tests.support import crunching


@asyncjobs.my_queue.task(process=True)
def spin(file):
    crunching.spin(file)
"""
UVICORN = Path(sys.executable).with_name("uvicorn")
SERVERS = {
    "gunicorn": "-m gunicorn app:app --preload -k aiohttp.GunicornWebWorker -b fd://{fd}",
    "reloader": f"{UVICORN} app:asgi --factory --reload --fd {{fd}}",
    "script": "app.py {fd}",
}
WITH_TESTS = {"PYTHONPATH": str(Path(__file__).parents[2])}


def in_process(jobs, function, **options):
    return jobs.task(process=True, **options)(function)


def is_alive(pid):
    """An orphan may stay a zombie, where nothing collects those."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


async def spinning(file):
    """The ids of the process that spins, and of the one that it started."""
    await eventually(lambda: file.exists() and file.read_text().endswith("\n"))
    return list(map(int, file.read_text().split()))


async def gone(pids):
    await eventually(lambda: not any(map(is_alive, pids)))


async def test_a_child_is_used_again_and_errors_end_jobs_as_in_a_thread(sqlite_file, caplog):
    jobs, errors = asyncjobs.JobQueue(sqlite_file, processes=1), {}
    mirror = in_process(jobs, crunching.mirror)
    misbehave = in_process(jobs, crunching.misbehave, backoff=100)
    expected = {
        "error": ("delayed", "KeyError: 'name'"),
        "unpicklable": ("delayed", "Unpicklable: it broke"),
        "interrupt": ("delayed", "KeyboardInterrupt"),
        "fail": ("failed", "no use"),
        "snooze": ("delayed", None),
        "own snooze": ("delayed", None),
        "fork": ("done", None),
    }
    async with jobs:
        first = await mirror.enqueue(Point(1, 2))
        bad = {how: await misbehave.enqueue(how) for how in (*expected, "result")}
        last = await mirror.enqueue(Point(3, 4))
        await jobs.run(on_attempt=lambda report: errors.update({report.job_id: report.exception}))
        point, pid = await first.result()
        assert (point, await last.result()) == (Point(2, 1), (Point(4, 3), pid))
        bad = {how: await jobs.get(job.id) for how, job in bad.items()}
    assert pid != os.getpid() and not is_alive(pid)
    assert bad.pop("result").state == "failed"
    assert {how: (job.state, job.error) for how, job in bad.items()} == expected
    assert type(errors[bad["error"].id]) is KeyError
    assert "in misbehave" in caplog.text and "anyio" not in caplog.text


async def test_a_job_loads_no_library_into_the_runner_and_leads_no_later_job_astray(
    tmp_path, monkeypatch
):
    (tmp_path / "this_is_heavy.py").write_text("class Error(Exception): ...")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    jobs = asyncjobs.JobQueue("my 100% jobs?.db", processes=1)
    misbehave = in_process(jobs, crunching.misbehave, max_attempts=1)
    async with jobs:
        heavy, _ = [await misbehave.enqueue(how) for how in ("library", "wander")]
        await in_process(jobs, crunching.save, max_attempts=1).enqueue()
        assert (await jobs.run()).done == 1
        assert (await jobs.get(heavy.id)).error == "Error: bad file"
    assert "this_is_heavy" not in sys.modules


async def test_a_task_that_a_factory_registers_uses_its_modules_queue_and_the_runners_flags(
    tmp_path, spawn
):
    (tmp_path / "app.py").write_text(
        "import asyncjobs\n"
        "other = asyncjobs.JobQueue()\n"
        "jobs = asyncjobs.JobQueue()\n"
        "def export():\n"
        "    jobs.blocking(asyncjobs.current_job().save_checkpoint(1))\n"
        "    return __debug__, other.database\n"
        "if __name__ == '__main__':\n"
        "    jobs.database = 'jobs.db'\n"
        "    job = jobs.task(process=True, max_attempts=1)(export).enqueue_sync()\n"
        "    jobs.blocking(jobs.run())\n"
        "    print(jobs.blocking(job.result()))\n"
    )
    process = spawn("-O", "app.py", stdout=subprocess.PIPE)
    assert process.communicate(timeout=60)[0] == "(False, None)\n"


async def test_an_import_that_hangs_is_named_as_the_cause(sqlite_file, monkeypatch):
    monkeypatch.setattr(pool, "IMPORT_WITHIN", 0)
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        job = await in_process(jobs, crunching.save, timeout=None, max_attempts=1).enqueue()
        await jobs.run()
        assert (await jobs.get(job.id)).error.endswith("crunching.py took over 0 s")


async def test_what_a_child_started_is_killed_however_late_its_crash_is_noticed(
    sqlite_file, tmp_path, monkeypatch
):
    async def late(child, kill=Child.kill):
        await child._process.wait()
        await kill(child)

    monkeypatch.setattr(Child, "kill", late)
    async with asyncjobs.JobQueue(sqlite_file) as jobs, running(jobs):
        await in_process(jobs, crunching.spin, max_attempts=1).enqueue(str(tmp_path / "pids"))
        pids = await spinning(tmp_path / "pids")
        os.kill(pids[0], signal.SIGKILL)
        await gone(pids)


async def test_a_child_and_its_session_give_way_to_pages(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file, processes=1)
    async with jobs, running(jobs):
        job = await in_process(jobs, crunching.mirror).enqueue(Point(1, 2))
        _, pid = await job.result()
        assert os.getpriority(os.PRIO_PROCESS, pid) == min(os.nice(0) + 5, 19)
        # Only some kernels schedule by session.
        session = Path(f"/proc/{pid}/autogroup")
        await eventually(lambda: not session.exists() or session.read_text().endswith("nice 5\n"))


async def test_a_crash_fails_its_attempt_alone_while_another_child_reports_progress(
    sqlite_file, tmp_path
):
    jobs = asyncjobs.JobQueue(sqlite_file, processes=2)
    wait_for = in_process(jobs, crunching.wait_for)
    misbehave = in_process(jobs, crunching.misbehave, backoff=100)

    async def has_reported():
        return (await jobs.get(bystander.id)).progress == 0.5

    async with jobs, running(jobs):
        bystander = await wait_for.enqueue(str(tmp_path / "go"))
        for how, fate in ("segfault", "was killed by SIGSEGV"), ("exit", "exited with status 3"):
            crashed = await reaches(jobs, await misbehave.enqueue(how), "delayed")
            assert crashed.error == f"ChildProcessError: its process {fate}"
        await eventually(has_reported)
        (tmp_path / "go").touch()
        assert outcomes(await reaches(jobs, bystander, "done")) == ["done"]


async def test_a_child_that_spins_is_killed_with_what_it_started(sqlite_file, tmp_path):
    jobs = asyncjobs.JobQueue(sqlite_file, processes=2, grace=0)
    timed = in_process(jobs, crunching.spin, name="timed", timeout=0.5, max_attempts=1)
    endless = in_process(jobs, crunching.spin, name="endless")
    files = [tmp_path / name for name in ("timeout", "cancel", "shutdown")]
    async with jobs:
        async with running(jobs):
            late = await timed.enqueue(str(files[0]))
            unwanted, interrupted = [await endless.enqueue(str(file)) for file in files[1:]]
            await spinning(files[1])
            await unwanted.cancel()
            assert "timed out after 0.5 s" in (await reaches(jobs, late, "failed")).error
            await gone(await spinning(files[0]) + await spinning(files[1]))
            last = await spinning(files[2])
        assert not is_alive(last[0])
        await gone(last)
        await counted(jobs, failed=1, cancelled=1, queued=1)
        assert outcomes(await jobs.get(interrupted.id)) == ["interrupted"]


async def test_a_child_knows_its_job_and_saves_checkpoints_where_its_runner_does(postgres_url):
    jobs = asyncjobs.JobQueue("unused.db")
    resume = in_process(jobs, crunching.resume, backoff=0, max_attempts=2, secret="password")
    # The server asks for no password, so the job checks that it has one to give.
    async with asyncjobs.testing.isolated(jobs, f"{postgres_url}?password=unasked") as isolated:
        job = await resume.enqueue("sesame")
        await isolated.run(raise_errors=False)
        *seen, arguments = await job.result(0)
    assert seen == ["resume", 2, "half", False, None, "sesame"]
    assert "sesame" not in str(arguments)


async def test_a_child_shows_its_job_before_it_connects_and_has_a_tests_clock():
    jobs = asyncjobs.JobQueue("unused.db")
    look = in_process(jobs, crunching.look_around, unique=True, secret="password")
    async with asyncjobs.testing.isolated(jobs) as isolated:
        job = await look.enqueue("sesame")
        await isolated.run(advance=3600)
        *shown, now = await job.result(0)
    assert shown == ["look_around", {"password": {"$secret": "hidden"}}, job.unique_key]
    assert now / 1e6 >= job.enqueued_at.timestamp() + 3600


@pytest.mark.parametrize("server", SERVERS)
async def test_children_work_under_a_server_and_die_with_their_parent(
    server, sqlite_file, tmp_path, spawn
):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "late.py").write_text(LATE)
    jobs = asyncjobs.JobQueue(sqlite_file)
    crunch = jobs.task(name="crunch")(lambda n: None)
    spin = jobs.task(name="spin")(lambda file: None)
    with listening_socket() as listener:
        command = SERVERS[server].format(fd=listener.fileno()).split()
        process = spawn(*command, pass_fds=[listener.fileno()], env=WITH_TESTS)
    async with jobs:
        await spin.enqueue(str(tmp_path / "spinning"))
        pids = await spinning(tmp_path / "spinning")
        assert await (await crunch.enqueue(7)).result(30) == 49
        await counted(jobs, done=2)
    assert os.getpgid(pids[0]) != process.pid
    os.killpg(process.pid, signal.SIGKILL)
    await ended(process)
    await gone(pids)


async def test_a_module_that_runs_jobs_when_imported_starts_no_runner_in_a_child(tmp_path, spawn):
    (tmp_path / "eager.py").write_text(
        "import asyncio, asyncjobs\n"
        "jobs = asyncjobs.JobQueue('jobs.db')\n"
        "@jobs.task(process=True, max_attempts=1)\n"
        "def crunch(): ...\n"
        "crunch.enqueue_sync()\n"
        "asyncio.run(jobs.run(max_jobs=1))\n"
    )
    process = spawn("-c", "import eager", stderr=subprocess.PIPE)
    assert "eager.py starts to run jobs" in process.communicate(timeout=60)[1]


async def coroutine(): ...


def without_wraps(function):
    return lambda: function()


def test_a_function_that_a_child_could_not_import_is_refused():
    def nested(): ...

    for function, cause in [
        (nested, "inside test_a_function"),
        (without_wraps(crunching.resume), "lambda"),
        (functools.wraps(crunching.resume)(lambda: None), "crunching.resume is something else"),
        (functools.partial(crunching.spin, "file"), "a partial object"),
        (Path().exists, "a method object"),
        (coroutine, "remove `async`"),
    ]:
        with pytest.raises(asyncjobs.InvalidValue, match=cause):
            in_process(asyncjobs.JobQueue(), function, name="crunch")


@pytest.mark.parametrize(
    ("before", "file", "cause"),
    [
        ("if True:", "app.py", "would run the whole script again"),
        ("if __name__ == '__main__':", "app.py", "Move it above"),
        ("if True:", "<stdin>", "not a file"),
    ],
)
def test_a_script_that_a_child_could_not_import_is_refused(
    before, file, cause, tmp_path, monkeypatch
):
    source = f"{before}\n  @jobs.task(process=True)\n  def crunch(): ...\n"
    script = type(sys)("__main__")
    script.jobs, script.__file__ = asyncjobs.JobQueue(), file
    if file == "app.py":
        script.__file__ = str(tmp_path / file)
        (tmp_path / file).write_text(source)
    monkeypatch.setitem(sys.modules, "__main__", script)
    with pytest.raises(asyncjobs.InvalidValue, match=cause):
        exec(compile(source, script.__file__, "exec"), vars(script))
