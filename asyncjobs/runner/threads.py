"""Calling plain functions in threads, which cannot be stopped.

The threads are anyio's, so that `anyio.from_thread.run` works in them. They stay, and take calls
from one line without waiting for the event loop, since asking anyio for a thread costs more than
all the rest of a short job.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import anyio.to_thread

from ..runtime import django_db, forks
from ..runtime.alarm import Alarm

_CHECK_EVERY = 0.05
_CHECK_FOR_EXIT_EVERY = 0.5

_this_thread = threading.local()
# True in a call, and in whatever that awaits on the event loop.
inside_a_call = ContextVar("inside_a_call", default=False)


def call_plain(function: Callable[[], Any]) -> Any:
    """Call a job's plain function, and end any process that it forked as that leaves it."""
    generation = forks.generation
    try:
        value = django_db.call_like_a_request(function)
    except BaseException as error:
        forks.exit_if_child_of(generation, error)
        raise
    forks.exit_if_child_of(generation)
    return value


class LeftBehind(BaseException):
    """The thread goes on, but its runner has given up and the event loop is ending."""


class NotBegun(asyncio.CancelledError):
    """The call was taken out of the line before any thread had begun it."""


class Call:
    """A function on its way to a thread and back, with its caller's context variables."""

    __slots__ = (
        "began",
        "begin_by",
        "context",
        "error",
        "function",
        "has_ended",
        "is_cancelled",
        "seconds",
        "taken",
        "value",
        "woken",
    )

    def __init__(self, function: Callable[[], Any], woken: asyncio.Future[None]) -> None:
        self.function = function
        self.context = copy_context()
        self.woken = woken
        # A thread takes this to begin, or the loop to make sure that none ever will.
        self.taken = threading.Lock()
        self.begin_by = math.inf
        self.began: float | None = None
        self.seconds = 0.0
        self.has_ended = self.is_cancelled = False
        self.value: Any = None
        self.error: BaseException | None = None


def this_call_is_cancelled() -> bool:
    """Whether this thread is making a call whose caller has been cancelled."""
    call: Call | None = getattr(_this_thread, "call", None)
    return call is not None and call.is_cancelled


class Threads:
    """Up to `size` threads, started when needed. `given_up` says if their runner has stopped."""

    def __init__(self, size: int, given_up: Callable[[], bool]) -> None:
        self.size = size
        self._loop = asyncio.get_running_loop()
        self._given_up = given_up
        # `None` dismisses the thread that takes it.
        self._line: SimpleQueue[Call | None] = SimpleQueue()
        self._serving = self._unended = 0
        self._thread_tasks: set[asyncio.Task[None]] = set()
        self._abandoned: set[Call] = set()
        self._impatient: deque[Call] = deque()
        self._alarm = Alarm(self._withdraw_overdue)
        self._returned: deque[Call] = deque()
        self._will_deliver = self._is_closed = False

    def submit(self, function: Callable[[], Any], patience: float | None = None) -> Call:
        """Put a call in line. If all threads stay busy for `patience` seconds, it is withdrawn."""
        call = Call(function, self._loop.create_future())
        self._unended += 1
        if self._unended > self._serving:
            if self._serving < self.size + len(self._abandoned):
                self._start_thread()
            elif patience is not None:
                call.begin_by = monotonic() + patience
                if not self._impatient:
                    self._alarm.ring_at(call.begin_by)
                self._impatient.append(call)
        self._line.put(call)
        return call

    async def result(self, call: Call) -> Any:
        """What the function returns. Once it has begun, this waits for it even when cancelled.

        If it then returns, the cancellation is dropped. If it raises, the cancellation is raised.
        """
        try:
            await call.woken
        except asyncio.CancelledError:
            call.is_cancelled = True
            self.withdraw(call)
            await self.wait(call)
            if call.error is not None:
                raise
        if call.error is not None:
            raise call.error
        return call.value

    async def wait(self, call: Call) -> None:
        """Return when the call has ended, however often this is cancelled."""
        # A cancelled scope of anyio would cancel this again in every pass of the loop.
        with anyio.CancelScope(shield=True):
            while not call.has_ended:
                # Only a loop that is ending cancels the task of a thread that is in a call.
                if not self._thread_tasks and self._given_up():
                    raise LeftBehind
                if call.woken.done():
                    call.woken = self._loop.create_future()
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([call.woken], timeout=_CHECK_EVERY)

    def withdraw(self, call: Call, error: BaseException | None = None) -> None:
        """End a call with `NotBegun`, unless a thread has taken it."""
        if call.taken.acquire(blocking=False):
            call.error = error or NotBegun()
            self._end(call)

    def abandon(self, call: Call) -> None:
        """Give the place of a call that hangs to another thread."""
        self.withdraw(call)
        if not call.has_ended:
            self._abandoned.add(call)
            if self._unended > self._serving:
                self._start_thread()

    def dismiss(self) -> None:
        """Dismiss the idle threads now, and each of the others when its call has ended."""
        self._is_closed = True
        self._alarm.cancel()
        self._dismiss_spare()

    async def close(self) -> None:
        """The same, and wait for them to exit unless one is in a call."""
        self.dismiss()
        if self._thread_tasks and not self._unended:
            await asyncio.wait(self._thread_tasks)

    def _start_thread(self) -> None:
        self._serving += 1
        line = self._line
        # Not under anyio's default limiter, which the app shares.
        serving = anyio.to_thread.run_sync(
            self._serve, line, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
        task = asyncio.Task(serving, loop=self._loop, context=Context())
        task.add_done_callback(lambda task: self._thread_ended(task, line), context=Context())
        self._thread_tasks.add(task)

    def _thread_ended(self, task: asyncio.Task[None], line: SimpleQueue[Call | None]) -> None:
        self._thread_tasks.discard(task)
        if task.cancelled():
            # The loop is ending, and has cancelled every task. Later calls need new threads.
            line.put(None)
            if line is self._line:
                self._line, self._serving = SimpleQueue(), 0
        elif (no_thread := task.exception()) is not None:
            self._serving -= 1
            with suppress(Empty):
                while self._serving <= len(self._abandoned):
                    if call := line.get_nowait():
                        self.withdraw(call, no_thread)

    def _dismiss_spare(self) -> None:
        wanted = self._unended if self._is_closed else self.size + len(self._abandoned)
        while self._serving > wanted:
            self._serving -= 1
            self._line.put(None)

    def _withdraw_overdue(self) -> None:
        while self._impatient and self._impatient[0].begin_by <= monotonic():
            self.withdraw(self._impatient.popleft())
        if self._impatient:
            self._alarm.ring_at(self._impatient[0].begin_by)

    def _serve(self, line: SimpleQueue[Call | None]) -> None:
        """The life of a thread."""
        inside_a_call.set(True)
        # What anyio has set here tells libraries that no event loop runs on this thread.
        of_this_thread = list(copy_context().items())
        while call := self._next_in(line):
            if call.taken.acquire(blocking=False):
                _this_thread.call, began = call, monotonic()
                try:
                    # After a freeze the alarm is late, and another runner may have the job.
                    if began > call.begin_by:
                        raise NotBegun
                    call.began = began
                    for variable, value in of_this_thread:
                        call.context.run(variable.set, value)
                    call.value = call.context.run(call_plain, call.function)
                except BaseException as error:
                    call.error = error
                call.seconds = monotonic() - began
                self._send_back(call)
            # An idle thread must not keep a job's arguments alive.
            _this_thread.call = call = None

    def _next_in(self, line: SimpleQueue[Call | None]) -> Call | None:
        while True:
            try:
                return line.get(timeout=_CHECK_FOR_EXIT_EVERY)
            except Empty:
                # A program may end without stopping its runner, and before anyio 4.17 it then
                # waits for this thread.
                if not threading.main_thread().is_alive() and not self._loop.is_running():
                    return None

    def _send_back(self, call: Call) -> None:
        """Waking the loop is a system call, which the calls that end meanwhile share."""
        self._returned.append(call)
        if not self._will_deliver:
            self._will_deliver = True
            # The loop is closed if the call was left behind.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._will_deliver = False
        for _ in range(len(self._returned)):
            self._end(self._returned.popleft())
        while self._impatient and self._impatient[0].taken.locked():
            self._impatient.popleft()

    def _end(self, call: Call) -> None:
        call.has_ended = True
        # The context leads back to the attempt, and collecting such cycles would pause the app.
        del call.context, call.function
        self._unended -= 1
        if not call.woken.done():
            call.woken.set_result(None)
        if self._abandoned or self._is_closed:
            self._abandoned.discard(call)
            self._dismiss_spare()
