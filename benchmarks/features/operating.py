"""Scenarios for what operators use: the commands and the dashboard."""

import asyncio
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp

from ..harness import Sample
from ..load import Load, generate, precise_loop
from ..pages import WARM_UP, Site
from ..processes import Child
from ..servers import LOOPBACK
from ..stores import Backlog
from .scenario import Bench, Scenario
from .serving import STEADY_PAGES

APP = """
import asyncjobs

jobs = asyncjobs.JobQueue({database!r})

@jobs.task
async def work(number: int) -> None: ...
"""
READING_COMMANDS = ["show", "show --list", "tasks", "stats", "doctor"]
OTHER_COMMANDS = ["reenable --dry-run", 'enqueue work {"number":1}', "run --maxjobs 1"]
VIEWS = [
    "api/overview",
    "api/jobs",
    "api/jobs?state=queued",
    "api/jobs?state=failed",
    "api/jobs?task=work",
    "api/jobs/1",
    "metrics",
    "health",
]
TOKEN = "only-for-this-benchmark-on-loopback"


def _python_ms(*words: str, folder: str | None = None) -> float:
    began = time.monotonic()
    command = [sys.executable, *words]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    # The doctor's status is 1 when it finds a problem, as a backlog with no runner is.
    fine = (0, 1) if "doctor" in words else (0,)
    if finished.returncode not in fine or "Traceback" in finished.stderr:
        raise RuntimeError(f"{' '.join(words)}: {finished.stderr}")
    return 1000 * (time.monotonic() - began)


def _start_up(bench: Bench) -> Sample:
    return {
        "python alone ms": _python_ms("-c", "pass"),
        "import asyncjobs ms": _python_ms("-c", "import asyncjobs"),
        "--help ms": _python_ms("-m", "asyncjobs", "--help"),
    }


def _time_commands(database: str, commands: list[str]) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(APP.format(database=database))
        run = partial(_python_ms, "-m", "asyncjobs", folder=folder)
        return {f"{line} ms": run(*line.split(), "--app", "app:jobs") for line in commands}


def _commands(bench: Bench) -> Sample:
    with bench.stores.fresh(Backlog(1)) as database:
        return _time_commands(database, READING_COMMANDS + OTHER_COMMANDS)


async def _time_views(port: int, views: list[str], start: float, end: float) -> Sample:
    """Ask for each view in turn until the time is up, and keep the slowest answer of each."""
    slowest: Sample = {}
    base, headers = f"http://{LOOPBACK}:{port}/_asyncjobs/", {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(base, headers=headers, raise_for_status=True) as session:
        await asyncio.sleep(start - time.monotonic())
        while not slowest or time.monotonic() < end:
            for view in views:
                began = time.monotonic()
                async with session.get(view, allow_redirects=False) as response:
                    await response.read()
                taken = 1000 * (time.monotonic() - began)
                slowest[f"{view} ms"] = max(taken, slowest.get(f"{view} ms", 0))
                await asyncio.sleep(0.02)
    return slowest


def views_beside_pages(bench: Bench, views: list[str] = VIEWS) -> Sample:
    site, load = Site({"run_rate": 0, "admin_token": TOKEN}), Load(2 * bench.scale, STEADY_PAGES)
    with bench.child() as server, Child(precise_loop) as generator, Child() as operator:
        port = server.enter(site.serve, bench.million())
        start = time.monotonic() + WARM_UP
        generator.begin(generate, port, load, start)
        slowest = operator.call(_time_views, port, views, start, start + load.seconds)
        return slowest | generator.finish()


SCENARIOS = {
    "start-up": Scenario(_start_up),
    "commands": Scenario(_commands),
    "commands-million": Scenario(
        lambda bench: _time_commands(bench.million(), READING_COMMANDS), "commands"
    ),
    "dashboard-million": Scenario(views_beside_pages, "latency-idle"),
}
