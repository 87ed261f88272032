"""A program that imports the libraries once, and then forks a Python process for each request.

Its argument is the descriptor of a socket. A request on it is four descriptors: a channel, and the
new process's standard streams. The channel brings a line of JSON with the command, and takes back
a line with the process's id and one with its exit status. `forking.py` is the other end.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
from importlib import import_module
from types import ModuleType

PRELOADED = [
    "aiohttp.web",
    "anyio._backends._asyncio",
    "asyncjobs.cli",
    "asyncjobs.store.postgres.store",
    "asyncjobs.store.sqlite.store",
]


def serve(requests):
    """Returns only in a new process, with the command that it is to run."""
    signal.signal(signal.SIGCHLD, lambda *_: os.wait())
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return fork_and_report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def fork_and_report(channel, *streams):
    """Only a parent learns an exit status, so this process stays as the parent of the new one."""
    with socket.socket(fileno=channel) as connection, connection.makefile("rw") as lines:
        command = json.loads(lines.readline())
        pid = os.fork()
        for number, stream in enumerate(streams):
            if pid == 0:
                os.dup2(stream, number)
            os.close(stream)
        if pid == 0:
            os.setsid()
            print(os.getpid(), file=lines, flush=True)
            return command
        try:
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=lines, flush=True)
        finally:
            os._exit(0)


def run(arguments, folder, environment):
    """Do what `python ARGUMENTS` does. The interpreter then exits in its usual way."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # The old objects remember what kind of file the server's own streams were.
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    match arguments:
        case ["-c", source, *rest]:
            sys.argv = ["-c", *rest]
            sys.path.insert(0, "")
            main = sys.modules["__main__"] = ModuleType("__main__")
            exec(source, vars(main))
        case ["-m", module, *rest]:
            sys.argv = ["-m", *rest]
            sys.path.insert(0, folder)
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_]:
            sys.argv = arguments
            sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    for name in PRELOADED:
        import_module(name)
    # Or each new process would copy all of the memory at its first full collection.
    gc.freeze()
    run(**serve(socket.socket(fileno=int(sys.argv[1]))))
