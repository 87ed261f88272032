import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, suppress

import pytest

import asyncjobs
from asyncjobs.engine import background
from asyncjobs.runner.executor import Executor
from benchmarks.servers import Postgres, postgres_available
from tests.support.databases import THROWAWAY, Databases
from tests.support.forking import forking

IN_MEMORY = "/dev/shm"


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")


def pytest_configure():
    # A script's `tests/run &` ignores Ctrl-C, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Databases are much faster there, and no test cuts the power. Containers have little room.
    roomy = os.access(IN_MEMORY, os.W_OK) and shutil.disk_usage(IN_MEMORY).free > 4 * 2**30
    if roomy and "TMPDIR" not in os.environ:
        tempfile.tempdir = os.environ["TMPDIR"] = IN_MEMORY


def pytest_collection_modifyitems(items):
    """Start the slow tests early and in different workers, so that no run ends waiting for one.

    Each worker gets a row of neighbouring tests at a time. The tests that share a browser come
    first, so that the fewest workers have to launch one.
    """
    slow = [item for item in items if item.get_closest_marker("slow")]
    rest = [item for item in items if not item.get_closest_marker("slow")]
    rest.sort(key=lambda item: "browser" not in item.fixturenames)
    for number, item in enumerate(slow, 1):
        rest.insert(number * len(items) // (4 * len(slow)), item)
    items[:] = rest


def pytest_collection_finish():
    # Otherwise each full collection would go through every library that any test has imported.
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome, report.longrepr = "failed", f"not run: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name == "JOBS_JOB_REENABLE" or name.startswith("ASYNCJOBS_"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_queue_left_in_the_background():
    yield
    background.close_all()


@pytest.fixture(scope="session")
def postgres():
    """A cluster that tests share. One that restarts its server starts its own."""
    if not postgres_available():
        pytest.skip("install PostgreSQL's server to run these: apt-get install postgresql")
    with Postgres(**THROWAWAY) as cluster:
        yield cluster


@pytest.fixture
def sqlite_file(tmp_path):
    return str(tmp_path / "jobs.db")


@pytest.fixture(scope="session")
def databases(postgres):
    with closing(Databases(postgres)) as databases:
        yield databases


@pytest.fixture
def postgres_url(databases):
    with databases.empty() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """An empty database. A test that uses this runs on both stores."""
    return request.getfixturevalue({"sqlite": "sqlite_file"}.get(request.param, "postgres_url"))


@pytest.fixture
async def jobs(database):
    """An open queue with default settings and no tasks yet."""
    async with asyncjobs.JobQueue(database) as queue:
        yield queue


@pytest.fixture
def work(jobs):
    """A task of `jobs` that returns "done"."""

    @jobs.task
    async def work():
        return "done"

    return work


@pytest.fixture
def executors(monkeypatch):
    """The executor of each runner that the test starts in its own process."""
    made = []

    def make(*arguments, **options):
        made.append(Executor(*arguments, **options))
        return made[-1]

    monkeypatch.setattr("asyncjobs.runner.runner.Executor", make)
    return made


@pytest.fixture(scope="session")
def fork():
    with forking() as fork:
        yield fork


@pytest.fixture
def spawn(tmp_path, fork):
    """Starts `python ARGUMENTS` in the test's folder. Whatever it leaves running is killed.

    With `forked`, it comes from a process that has already imported asyncjobs and its libraries,
    which costs far less. That does not suit a test of imports or of the interpreter's settings.
    """
    started = []

    def start(*arguments, env=None, forked=False, **options):
        arguments = list(map(str, arguments))
        options |= {"cwd": tmp_path, "env": {**os.environ, **(env or {})}}
        if forked:
            process = fork(arguments, **options)
        else:
            command = [sys.executable, *arguments]
            process = subprocess.Popen(command, text=True, start_new_session=True, **options)
        started.append(process)
        return process

    yield start
    for process in started:
        with process, suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(params=["aiohttp", "asgi"])
def adapter(request):
    """A test that uses this runs behind both adapters."""
    return request.param
