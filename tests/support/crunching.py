"""Functions for child processes, which import this. It stays light, as each test pays for that."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import anyio.from_thread

import asyncjobs


@dataclass
class Point:
    x: int
    y: int


class Unpicklable(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} {why}")
        self.lock = threading.Lock()


class Later(asyncjobs.Snooze):
    def __init__(self, minutes):
        super().__init__(60 * minutes)


def mirror(point: Point) -> tuple[Point, int]:
    return Point(point.y, point.x), os.getpid()


def misbehave(how):
    match how:
        case "segfault":
            ctypes.string_at(0)
        case "exit":
            os._exit(3)
        case "result":
            return threading.Lock()
        case "library":
            import this_is_heavy

            raise this_is_heavy.Error("bad file")
        case "fork":
            if (pid := os.fork()) == 0:
                sys.exit(7)
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        case "wander":
            os.chdir("/")
    raise {
        "error": KeyError("name"),
        "unpicklable": Unpicklable("it", "broke"),
        "interrupt": KeyboardInterrupt(),
        "fail": asyncjobs.Fail("no use"),
        "snooze": asyncjobs.Snooze(100),
        "own snooze": Later(2),
        "wander": OSError("lost"),
    }[how]


def spin(file):
    """Note its own id and a child's, and then never let go of the GIL."""
    Path(file).write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '1000']).pid}\n")
    sum(range(10**18))


def save():
    anyio.from_thread.run(asyncjobs.current_job().save_checkpoint, "saved")


def wait_for(file):
    job = asyncjobs.current_job()
    job.set_progress(0.1)
    job.set_progress(0.5)
    while not Path(file).exists():
        time.sleep(0.01)
    return os.getpid()


def resume(password):
    job = asyncjobs.current_job()
    if job.checkpoint is None:
        anyio.from_thread.run(job.save_checkpoint, "half")
        raise OSError
    assert "password=unasked" in job._session.store.url
    return job.task, job.attempt, job.checkpoint, job.stopping, job.app, password, job.arguments


def look_around(password):
    job = asyncjobs.current_job()
    shown = job.as_dict()
    session = anyio.from_thread.run(job._session.latest)
    return shown["task"], shown["arguments"], shown["unique_key"], session.store.clock()
