"""Tasks that go on until they are let go, and a program that runs them and can be killed.

As a program: `victim.py DATABASE run|web [JSON of JobQueue's options]`, in the test's folder.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

import asyncjobs


class Tasks:
    """Each job notes its events in a file, and ends when a file with its name appears."""

    def __init__(self, jobs, folder):
        self._folder = folder
        self._waiting = 0

        async def wait(name: str) -> int:
            self.note(name, "started")
            self._waiting += 1
            try:
                while not (folder / name).exists():
                    # A hundred jobs that each looked as often as one would keep a core busy.
                    await asyncio.sleep(0.005 * (1 + self._waiting))
            except asyncio.CancelledError:
                self.note(name, "cancelled")
                raise
            finally:
                self._waiting -= 1
            self.note(name, "finished")
            return os.getpid()

        def block(name: str) -> int:
            self.note(name, "started")
            while not (folder / name).exists():
                time.sleep(0.01)
            self.note(name, "finished")
            return os.getpid()

        async def block_the_loop(name: str) -> int:
            return block(name)

        async def fork(name: str) -> int:
            if asyncjobs.current_job().rescues == 0 and os.fork() == 0:
                self.note("child", "started")
                signal.pause()
            return await wait(name)

        async def poison(seconds: float) -> None:
            await asyncio.sleep(seconds)
            os.kill(os.getpid(), signal.SIGKILL)

        async def save(name: str) -> int:
            job = asyncjobs.current_job()
            await job.save_checkpoint((job.checkpoint or 0) + 1)
            return await wait(name)

        self.wait = jobs.task(wait)
        self.once = jobs.task(name="once", max_attempts=1)(wait)
        self.payment = jobs.task(name="payment", concurrency=1)(wait)
        self.thread = jobs.task(name="thread")(block)
        self.block_the_loop = jobs.task(block_the_loop)
        self.block_once = jobs.task(name="block_once", max_attempts=1)(block_the_loop)
        self.fork = jobs.task(fork)
        self.poison = jobs.task(poison)
        self.save = jobs.task(save)

    def note(self, name, event):
        with (self._folder / f"{name}.events").open("a") as file:
            file.write(f"{event}\n")

    def events(self, name):
        path = self._folder / f"{name}.events"
        return path.read_text().split() if path.exists() else []

    def release(self, name):
        (self._folder / name).touch()


def main(database, how, options="{}"):
    # A shell starts background programs with Ctrl-C ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    jobs = asyncjobs.JobQueue(database, **json.loads(options))
    Tasks(jobs, Path.cwd())
    if how == "run":
        asyncio.run(jobs.run(wait=True))
    else:
        from aiohttp import web

        app = web.Application()
        asyncjobs.setup(app, jobs)
        web.run_app(app, host="127.0.0.1", port=0, print=None)


if __name__ == "__main__":
    main(*sys.argv[1:])
