"""Pages go first: jobs start and resume in short slices, while nothing else wants the loop."""

import asyncio
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from time import perf_counter
from typing import Any, TypeVar

from ..lending import NOTICEABLE, threads_are_busy

T = TypeVar("T")

SLICE = 0.001
# Jobs give way for at most this long, and then get a third as much: over a fifth of the loop.
LONGEST_DEFERRAL = 0.004
# A step this long is reported as blocking the loop.
BLOCKING = 0.25
# A request takes three passes of the loop to get from its socket to its answer.
_QUIET_PASSES = 4


class Pacer:
    def __init__(self, on_blocking: Callable[[float], None]) -> None:
        self._on_blocking = on_blocking
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._left = SLICE
        self._usual_step = SLICE
        self._empty_pass = SLICE
        # The jobs that wait for a slice.
        self.line: deque[asyncio.Future[None]] = deque()
        # Whether the last slice had to be taken, because the loop never fell quiet.
        self.saturated = False

    @property
    def steps_per_slice(self) -> int:
        return int(SLICE / self._usual_step) or 1

    @types.coroutine
    def drive(self, job: Coroutine[Any, Any, T], free_steps: int) -> Generator[Any, Any, T]:
        """Await `job`, letting each step after the first `free_steps` wait for a slice."""
        thrown: BaseException | None = None
        while True:
            if free_steps:
                free_steps -= 1
            elif self._left <= 0 and thrown is None:
                try:
                    yield from self._wait_for_slice()
                except asyncio.CancelledError as cancellation:
                    thrown = cancellation
            began = perf_counter()
            try:
                awaited = job.send(None) if thrown is None else job.throw(thrown)
            except StopIteration as finished:
                return finished.value  # type: ignore[no-any-return]
            finally:
                thrown = None
                took = perf_counter() - began
                self._left -= took
                self._usual_step += (took - self._usual_step) / 4
                if took > BLOCKING:
                    self._on_blocking(took)
            try:
                yield awaited
            except BaseException as error:
                thrown = error

    def _wait_for_slice(self) -> Generator[Any, None, None]:
        join = self.line.append
        while self._left <= 0:
            turn = self._loop.create_future()
            join(turn)
            if self._task is None or self._task.done():
                self._task = self._loop.create_task(self._serve(), context=Context())
            yield from turn
            # Woken for a slice that others used up, it keeps its place.
            join = self.line.appendleft

    async def _serve(self) -> None:
        while self.line:
            if self._left <= 0:
                self._left = max(SLICE, await self._give_way() / 3)
            # Waking the whole line for every slice would cost more than the jobs.
            for _ in range(min(len(self.line), int(self._left / self._usual_step) + 1)):
                turn = self.line.popleft()
                if not turn.done():
                    turn.set_result(None)
            await asyncio.sleep(0)

    async def _give_way(self) -> float:
        """Let the loop and other threads work until they fall quiet. Returns how long that took.

        Only work counts, so a page that is merely waiting holds nothing back.
        """
        began = now = perf_counter()
        quiet = 0
        while quiet <= _QUIET_PASSES and now - began < LONGEST_DEFERRAL:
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
        return min(now - began, BLOCKING) if self.saturated else 0.0
