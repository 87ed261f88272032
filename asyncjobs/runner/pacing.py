"""Pages go first: jobs start and resume in short slices, while nothing else wants the loop."""

import asyncio
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from itertools import chain, islice, zip_longest
from time import perf_counter
from typing import Any, TypeVar

from ..lending import NOTICEABLE, threads_are_busy

T = TypeVar("T")

SLICE = 0.001
# When the loop never falls quiet, the rest of it gets three times as long as jobs do.
_OTHERS_SHARE = 3
_LONGEST_DEFERRAL = 1.0
# A step this long is reported as blocking the loop.
BLOCKING = 0.25
# A request takes three passes of the loop to get from its socket to its answer.
_QUIET_PASSES = 4


class _Place:
    """A job's place in line, which it keeps when others use up the slice that it was woken for."""

    __slots__ = ("call",)
    call: asyncio.Future[None]


class Pacer:
    def __init__(self, on_blocking: Callable[[float], None]) -> None:
        self._on_blocking = on_blocking
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._left = SLICE
        self._usual_step = SLICE
        self._empty_pass = SLICE
        # Two lines that take turns, or each step of a job would wait for a whole batch to start.
        self._starting: deque[_Place] = deque()
        self._resuming: deque[_Place] = deque()
        # Whether the last slice had to be taken, because the loop never fell quiet.
        self.saturated = False

    @property
    def has_line(self) -> bool:
        return bool(self._starting or self._resuming)

    @property
    def steps_per_slice(self) -> int:
        return int(SLICE / self._usual_step) or 1

    @types.coroutine
    def drive(self, job: Coroutine[Any, Any, T], unpaced: float) -> Generator[Any, Any, T]:
        """Await `job`. Once it has had `unpaced` seconds of the loop, each step waits its turn."""
        thrown: BaseException | None = None
        line = self._starting
        while True:
            cancel_again = None
            if unpaced <= 0 and thrown is None and (self._left <= 0 or line):
                try:
                    yield from self._wait_in(line)
                except asyncio.CancelledError as cancellation:
                    if line is self._starting:
                        thrown = cancellation
                    else:
                        cancel_again = _put_off(cancellation)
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
            thrown, line, unpaced = None, self._resuming, unpaced - took
            if cancel_again is not None:
                cancel_again()
            try:
                yield awaited
            except BaseException as error:
                thrown = error

    def _wait_in(self, line: deque[_Place]) -> Generator[Any, None, None]:
        place = _Place()
        line.append(place)
        if self._task is None or self._task.done():
            self._task = asyncio.Task(self._serve(), loop=self._loop, context=Context())
        try:
            while True:
                place.call = self._loop.create_future()
                yield from place.call
                if self._left > 0:
                    return
        finally:
            line.remove(place)

    async def _serve(self) -> None:
        lines = [self._resuming, self._starting]
        refilled_at, given = perf_counter(), self._left
        while self.has_line:
            if self._left <= 0:
                used = given - self._left
                await self._give_way(min(max(used, SLICE) * _OTHERS_SHARE, _LONGEST_DEFERRAL))
                now = perf_counter()
                others = min(now - refilled_at - used, _LONGEST_DEFERRAL) if self.saturated else 0
                refilled_at = now
                self._left = given = max(SLICE, others / _OTHERS_SHARE)
            lines.reverse()
            in_turns = filter(None, chain.from_iterable(zip_longest(*lines)))
            # Waking everyone for every slice would cost more than the jobs.
            for place in islice(in_turns, int(self._left / self._usual_step) + 1):
                if not place.call.done():
                    place.call.set_result(None)
            await asyncio.sleep(0)

    async def _give_way(self, longest: float) -> None:
        """Let the loop and other threads work until they fall quiet.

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
        self.saturated = quiet <= _QUIET_PASSES


def _put_off(cancellation: asyncio.CancelledError) -> Callable[[], None]:
    """Deliver at a job's next await a cancellation that found it in line.

    What it last awaited has finished. Thrown there, the cancellation would discard that result, or
    make a timeout fire for something that was in time.
    """
    task: Any = asyncio.current_task()
    requests = task.cancelling()

    def cancel_again() -> None:
        # A scope that the job has left since took its request back. anyio repeats its own.
        if task.cancelling() >= requests and "cancel scope" not in str(cancellation):
            task.uncancel()
            task.cancel(*cancellation.args)

    return cancel_again
