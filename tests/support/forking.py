"""Real Python processes that start without the cost of importing asyncjobs and its libraries."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from tests.support import fork_server


@contextmanager
def forking():
    """Gives a function that starts a `Forked`."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", fork_server.__file__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
        )
    with server, ours:
        yield partial(Forked, ours)
        server.kill()


class Forked:
    """As `subprocess.Popen` with `text` and `start_new_session`. It takes no files as streams."""

    def __init__(self, server, arguments, cwd, env, stdin=None, stdout=None, stderr=None):
        self.args = arguments
        self.returncode = None
        self._reading = threading.Lock()
        self._channel, theirs = socket.socketpair()
        with theirs, ExitStack() as their_ends:
            streams, our_ends = [0, 1, 2], [None] * 3
            for number, wanted in enumerate([stdin, stdout, stderr]):
                if wanted == subprocess.STDOUT:
                    streams[2] = streams[1]
                elif wanted is not None:
                    assert wanted == subprocess.PIPE
                    read, write = os.pipe()
                    streams[number], ours = (write, read) if number else (read, write)
                    their_ends.callback(os.close, streams[number])
                    our_ends[number] = os.fdopen(ours, "r" if number else "w")
            socket.send_fds(server, [b"."], [theirs.fileno(), *streams])
        self.stdin, self.stdout, self.stderr = our_ends
        command = {"arguments": arguments, "folder": str(cwd), "environment": env}
        self._channel.sendall(f"{json.dumps(command)}\n".encode())
        # Unbuffered, so that `select` sees whatever has not been read.
        self._lines = self._channel.makefile("rb", buffering=0)
        self.pid = int(self._lines.readline())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for stream in filter(None, [self.stdin, self.stdout, self.stderr]):
            with suppress(BrokenPipeError):
                stream.close()
        self.wait()
        self._lines.close()
        self._channel.close()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._channel], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reading:
                if self.returncode is None:
                    self.returncode = int(self._lines.readline())
        return self.returncode

    def communicate(self, input=None, timeout=None):
        threads = ThreadPoolExecutor()
        outputs = [
            threads.submit(stream.read) if stream and not stream.closed else None
            for stream in (self.stdout, self.stderr)
        ]
        threads.shutdown(wait=False)
        if self.stdin and not self.stdin.closed:
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input or "")
        self.wait(timeout)
        return tuple(output and output.result(timeout) for output in outputs)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
