"""Running attempts in child processes, which are used again."""

import asyncio
from contextvars import Context
from time import monotonic
from typing import Any, Protocol

import anyio

from ...core.model import JobRow
from ...engine import origins
from ...engine.definition import Definition
from ...engine.session import Session
from ...runtime.alarm import Alarm
from ...runtime.current import CurrentJob
from .child import Child
from .messages import Began, Progress, Raised, Run

# In seconds: how long a child may take to import a task, stays without work, and may take to exit.
IMPORT_WITHIN = 300.0
KEPT_IDLE = 300.0
_EXIT_WITHIN = 2.0


class Supervised(Protocol):
    """What the pool needs of an attempt."""

    row: JobRow

    @property
    def job(self) -> CurrentJob: ...

    def start_timeout(self, at: float) -> None: ...


class Processes:
    """A runner's children. It starts one whenever none is idle, as the runner bounds the calls."""

    def __init__(self, session: Session) -> None:
        origins.refuse_while_loading()
        self._session = session
        # Each with the time at which it is dismissed, soonest first.
        self._idle: list[tuple[float, Child]] = []
        self._dismissals: set[asyncio.Task[None]] = set()
        self._alarm = Alarm(self._dismiss_idle)
        self._is_closed = False

    async def call(self, definition: Definition, attempt: Supervised) -> Any:
        """What the task's function returns in a child. Cancelling this kills the child."""
        assert definition.origin is not None
        # Or a timeout that is shorter than the app's import would kill every new child.
        attempt.start_timeout(monotonic() + IMPORT_WITHIN)
        child = await self._take()
        try:
            task = definition.origin, definition.handle, frozenset(definition.signature.secret)
            store, made_at = self._session.store, self._session.queue_made_at
            child.send(Run(*task, attempt.row, store.url, made_at, store.clock_offset))
            ending = await _first_answer(child, definition.origin)
            if has_begun := isinstance(ending, Began):
                attempt.start_timeout(monotonic())
                while isinstance(ending := await child.receive(), Progress):
                    attempt.job.set_progress(*ending)
        except BaseException:
            await child.kill()
            raise
        # An import that failed may have left modules half made.
        if has_begun and not self._is_closed:
            self._idle.append((monotonic() + KEPT_IDLE, child))
            self._alarm.ring_at(self._idle[0][0])
        else:
            self._dismiss(child)
        if isinstance(ending, Raised):
            raise ending.rebuilt()
        return definition.signature.decode_result(ending.text)

    async def close(self) -> None:
        """End the idle children. Each of the others ends with its attempt."""
        self._is_closed = True
        self._alarm.cancel()
        while self._idle:
            self._dismiss(self._idle.pop()[1])
        if self._dismissals:
            await asyncio.wait(self._dismissals)

    async def _take(self) -> Child:
        while self._idle:
            _, child = self._idle.pop()
            if child.is_alive:
                return child
            self._dismiss(child)
        return await Child.start()

    def _dismiss_idle(self) -> None:
        while self._idle and self._idle[0][0] <= monotonic():
            self._dismiss(self._idle.pop(0)[1])
        if self._idle:
            self._alarm.ring_at(self._idle[0][0])

    def _dismiss(self, child: Child) -> None:
        dismissal = asyncio.create_task(child.dismiss(_EXIT_WITHIN), context=Context())
        self._dismissals.add(dismissal)
        dismissal.add_done_callback(self._dismissals.discard)


async def _first_answer(child: Child, origin: origins.Origin) -> Any:
    """`Began` once the child has imported the function, or else `Raised`."""
    with anyio.move_on_after(IMPORT_WITHIN):
        return await child.receive()
    raise ChildProcessError(f"importing {origin.module.file} took over {IMPORT_WITHIN:g} s")
