"""Running the command line, in this process or in one of its own."""

import asyncio
import shutil
import sys
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

import pytest

from asyncjobs.cli import main
from tests.support import cli_site
from tests.support.queues import counted, eventually


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *phrases):
        """Whether this was wrong use, told in one line that has these phrases."""
        one_line = self.err.startswith("asyncjobs: ") and self.err.count("\n") == 1
        return self.status == 2 and one_line and all(each in self.err for each in phrases)


class Site:
    """cli_site.py in the test's folder, with its queue open here."""

    def __init__(self, jobs, folder, spawn, capsys):
        self.jobs = jobs
        self.folder = folder
        self._spawn = spawn
        self._capsys = capsys

    async def add(self, task, count=1, **using):
        return [await self.jobs.enqueue(task, **using) for _ in range(count)]

    async def call(self, *arguments):
        """A command that handles no signals, run in this process."""
        self._capsys.readouterr()
        status = await asyncio.to_thread(main, list(map(str, arguments)))
        return Result(status, *self._capsys.readouterr())

    def start(self, *arguments, **options):
        """A command in a process of its own, which is forked unless it is given options."""
        defaults = {"stdout": PIPE, "stderr": PIPE, "forked": not options}
        return self._spawn("-m", "asyncjobs", *arguments, **defaults | options)

    async def run(self, *arguments, **options):
        return await finished(self.start(*arguments, **options))

    def events(self):
        path = self.folder / "events"
        return path.read_text().splitlines() if path.exists() else []

    async def pid_running(self, task):
        def started():
            return [line for line in self.events() if line.startswith(task)]

        return int((await eventually(started))[0].split()[1])

    async def strand(self):
        """A job of `hang` whose runner was killed."""
        [job] = await self.add("hang")
        runner = self.start("run")
        await self.pid_running("hang")
        # Whatever else it claimed has then ended and is recorded.
        await counted(self.jobs, running=1)
        runner.kill()
        await finished(runner)

        async def stuck():
            return any(claim.stuck for task in await self.jobs.tasks() for claim in task.running)

        await eventually(stuck)
        return job


async def finished(process):
    out, err = await asyncio.to_thread(process.communicate, timeout=60)
    return Result(process.returncode, out, err)


@pytest.fixture
async def site(database, tmp_path, monkeypatch, spawn, capsys):
    shutil.copy(Path(cli_site.__file__), tmp_path / "mysite.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.setenv("SITE_DB", database)
    monkeypatch.setenv("ASYNCJOBS_DB", database)
    monkeypatch.setenv("ASYNCJOBS_APP", "mysite:make_queue")
    async with cli_site.make_queue(database) as jobs:
        yield Site(jobs, tmp_path, spawn, capsys)
    for name in ("mysite", "broken"):
        sys.modules.pop(name, None)
