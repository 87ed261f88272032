"""Jobs start and resume in short slices of time, while nothing else wants the loop.

A step is what a job does between two `await`s, and a pass is one round of the event loop.
"""

import asyncio
import inspect
import math
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextvars import Context
from functools import partial
from itertools import chain, islice, zip_longest
from time import perf_counter
from typing import Any, TypeVar

import anyio

from ...runtime.current import current_attempt
from ...runtime.gil import NOTICEABLE, threads_are_busy
from .admission import NEGLIGIBLE, Admission, Cost

T = TypeVar("T")

SLICE = 0.001
# When the loop never falls quiet, the rest of it gets three times as long as jobs do.
_OTHERS_SHARE = 3
_LONGEST_DEFERRAL = 1.0
# A started job may hold a lock or have a deadline. Once its next step has waited this long, such
# steps get up to four times as long as the rest of the loop does.
_LATE = 0.01
_LATE_SHARE = 4
_LARGEST_OVERDRAFT = 0.04
# A step this long is reported as blocking the loop.
BLOCKING = 0.25
# A request takes three passes of the loop to get from its socket to its answer.
_QUIET_PASSES = 4


class _Waiter:
    """A job in line. It keeps its place when others use up the slice that it was woken for."""

    __slots__ = ("since", "woken")
    since: float
    woken: asyncio.Future[None]


class Pacer:
    """Decides when each step of each job may run."""

    def __init__(self, on_blocking: Callable[[float], None]) -> None:
        self._on_blocking = on_blocking
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        # What is left of the current slice.
        self._left = SLICE
        # On a saturated loop each pass is long, and a wait in line takes two. So started jobs may
        # use this much more than the slice, which the next starts pay for.
        self._overdraft = 0.0
        self._usual_step = SLICE
        self._empty_pass = SLICE
        # Two lines, or each step of a job would wait for a whole batch to start.
        self._starting: deque[_Waiter] = deque()
        self._resuming: deque[_Waiter] = deque()
        # Whether the loop did not fall quiet before the last slice.
        self.is_saturated = False
        self.admission = Admission(
            lambda: 1 + _OTHERS_SHARE if self.is_saturated else 1,
            lambda: self._longest_wait() > _LATE / 2,
        )

    @property
    def has_line(self) -> bool:
        """Whether any job is waiting for its turn."""
        return bool(self._starting or self._resuming or self.admission.line)

    @property
    def steps_per_slice(self) -> int:
        return int(SLICE / self._usual_step) or 1

    @types.coroutine
    def drive(
        self,
        job: Coroutine[Any, Any, T],
        cost: Cost,
        unpaced_seconds: float,
        on_wait: Callable[[bool], None],
    ) -> Generator[Any, Any, T]:
        """Await `job`. Once it has had `unpaced_seconds` of the loop, each step waits its turn.

        `on_wait` is given true and then false around each wait for a step after the first.
        """
        booked = used = 0.0
        try:
            if cost.seconds >= NEGLIGIBLE:
                admission = self.admission
                booked = (
                    admission.start_now(cost)
                    if unpaced_seconds
                    else (yield from admission.enter(cost))
                )
            if not unpaced_seconds and (self._left <= 0 or self._starting or self._resuming):
                yield from self._wait_in(self._starting)
        except asyncio.CancelledError:
            job.close()
            raise
        thrown: BaseException | None = None
        cancel_again = None
        is_first = True
        try:
            while True:
                began = perf_counter()
                try:
                    awaited = job.send(None) if thrown is None else job.throw(thrown)
                except StopIteration as finished:
                    return finished.value  # type: ignore[no-any-return]
                finally:
                    took = perf_counter() - began
                    self._left -= took
                    self._usual_step += (took - self._usual_step) / 4
                    if took > BLOCKING:
                        self._on_blocking(took)
                    if not is_first and (used := used + took) > booked:
                        self.admission.book(used - booked)
                        cost.job_has_used(booked := used)
                if cancel_again is not None:
                    cancel_again()
                thrown, cancel_again, is_first, unpaced_seconds = (
                    None,
                    None,
                    False,
                    unpaced_seconds - took,
                )
                try:
                    yield awaited
                except BaseException as error:
                    thrown = error
                if (
                    unpaced_seconds > 0
                    or thrown is not None
                    or (self._left > 0 and not self._resuming)
                ):
                    continue
                self._keep_serving()
                if self._resuming or self._left <= -self._overdraft:
                    on_wait(True)
                    task: Any = asyncio.current_task()
                    earlier_requests = task.cancelling()
                    try:
                        yield from self._wait_in(self._resuming)
                    except asyncio.CancelledError as cancellation:
                        if _must_defer_cancellation(job):
                            cancel_again = partial(_cancel, task, earlier_requests, cancellation)
                        # A cancelled scope of anyio keeps cancelling, and spares a finished await.
                        elif anyio.current_effective_deadline() > -math.inf:
                            thrown = cancellation
                    on_wait(False)
        finally:
            # Its traceback leads back to this frame, and collecting such cycles pauses the app.
            thrown = None
            cost.job_ended(used)
            if booked > used:
                self.admission.book(used - booked)

    def _wait_in(self, line: deque[_Waiter]) -> Generator[Any, None, None]:
        waiter = _Waiter()
        waiter.since = perf_counter()
        line.append(waiter)
        self._keep_serving()
        try:
            while True:
                waiter.woken = self._loop.create_future()
                yield from waiter.woken
                if self._left > 0:
                    return
        finally:
            line.remove(waiter)

    def _keep_serving(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.Task(self._serve(), loop=self._loop, context=Context())

    def _longest_wait(self) -> float:
        """For how long a started job has been in line."""
        return perf_counter() - self._resuming[0].since if self._resuming else 0.0

    async def _serve(self) -> None:
        lines = [self._resuming, self._starting]
        began, given = perf_counter(), self._left
        while self._starting or self._resuming or self._left <= 0:
            if self._left <= 0:
                used = max(given - self._left, SLICE)
                await self._give_way(min(used * _OTHERS_SHARE, _LONGEST_DEFERRAL))
                now = perf_counter()
                others = now - began - (given - self._left) if self.is_saturated else 0.0
                self._overdraft = min(others * _LATE_SHARE, _LARGEST_OVERDRAFT)
                self._left = given = self._next_slice(min(others, _LONGEST_DEFERRAL))
                began = now
            # The lines take turns, unless started jobs are late.
            lines.reverse()
            waiters: Iterable[_Waiter] = filter(None, chain.from_iterable(zip_longest(*lines)))
            if self._longest_wait() > _LATE:
                waiters = chain(islice(lines[0], 1), self._resuming)
            # Waking everyone for every slice would cost more than the jobs.
            for waiter in islice(waiters, int(self._left / self._usual_step) + 1):
                if not waiter.woken.done():
                    waiter.woken.set_result(None)
            await asyncio.sleep(0)

    def _next_slice(self, others: float) -> float:
        """The length of the next slice, after the rest of the loop has had `others` seconds."""
        seconds = max(SLICE, others / _OTHERS_SHARE)
        if self._longest_wait() > _LATE:
            needed = (len(self._resuming) + 1) * self._usual_step
            return max(seconds, min(needed, others * _LATE_SHARE))
        return seconds

    async def _give_way(self, longest: float) -> None:
        """Let the loop and other threads work until they fall quiet, or a started job is late.

        Only work counts, so a page that is merely waiting holds nothing back.
        """
        began = now = perf_counter()
        quiet = 0
        while quiet <= _QUIET_PASSES and now - began < longest:
            before = now
            if quiet == _QUIET_PASSES - 1:
                busy = threads_are_busy()
                now = perf_counter()
            else:
                await asyncio.sleep(0)
                now = perf_counter()
                self._empty_pass = min(self._empty_pass, now - before)
                busy = now - before > 3 * self._empty_pass + NOTICEABLE
            quiet = 0 if busy else quiet + 1
            if now - began > SLICE * _OTHERS_SHARE and self._longest_wait() > _LATE:
                break
        self.is_saturated = quiet <= _QUIET_PASSES


def _must_defer_cancellation(job: Coroutine[Any, Any, Any]) -> bool:
    """Whether a cancellation that found a job in line must wait for the job's next await.

    What it last awaited has finished. Other cancellations are thrown there all the same, as
    asyncio does, since a library's timeout may never take back one that comes later.
    """
    attempt = current_attempt.get()
    if attempt is not None and attempt.is_stopping:
        # With that result the job may end, and would not have to run again.
        return True
    innermost: Any = job
    while inspect.iscoroutine(innermost.cr_await):
        innermost = innermost.cr_await
    # On Python 3.11 it would return that result, and swallow the cancellation.
    is_in_wait_for = innermost.cr_code is asyncio.wait_for.__code__
    return is_in_wait_for and anyio.current_effective_deadline() > -math.inf


def _cancel(task: asyncio.Task[Any], earlier_requests: int, cancellation: BaseException) -> None:
    # A timeout that the job has left since took its request back.
    if task.cancelling() > earlier_requests:
        task.uncancel()
        task.cancel(*cancellation.args)
