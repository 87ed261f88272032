"""Where a runner's plain functions run: its threads and its child processes."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Protocol

from ..engine.definition import Definition
from ..engine.settings import Settings
from ..runtime import django_db
from ..runtime.current import CurrentAttempt
from .lifecycle import Lifecycle, State
from .processes.pool import Processes, Supervised
from .threads import Call, Threads, inside_a_call


class Caller(CurrentAttempt, Supervised, Protocol):
    """What the workers need of an attempt."""

    definition: Definition
    # The call of the task's own function, if that runs in a thread.
    call: Call | None


class Workers:
    """Makes the calls of attempts that are more than awaiting the task's function.

    A job that finds no thread within `patience` seconds raises `NotBegun`. `on_given_back` is told
    when a borrowed thread is free again.
    """

    def __init__(
        self,
        settings: Settings,
        processes: Processes,
        lifecycle: Lifecycle,
        patience: float,
        on_given_back: Callable[[], None],
    ) -> None:
        # Innermost first.
        self.middlewares = settings.middlewares[::-1]
        if django_db.is_in_use():
            self.middlewares += (django_db.AsyncConnections(),)
        self._patience = patience
        self._on_given_back = on_given_back
        self._given_up = lambda: lifecycle.state is State.STOPPED
        self._threads = Threads(settings.threads, self._given_up)
        self._processes = processes
        # The calls that the code of attempts is making in threads.
        self.borrowed: dict[Call, Caller] = {}

    def call(self, attempt: Caller, function: Callable[[], Any]) -> Awaitable[Any]:
        """Make an attempt's call. `function` is its task's, with the arguments bound."""
        if attempt.definition.threaded:
            function = partial(self._call_in_thread, attempt, function)
        elif attempt.definition.origin is not None:
            function = partial(self._processes.call, attempt.definition, attempt)
        for middleware in self.middlewares:
            function = partial(middleware, attempt.job, function)
        called: Awaitable[Any] = function()
        return called

    async def borrow_thread(self, attempt: Caller, function: Callable[[], Any]) -> Any:
        if inside_a_call.get():
            return await self._call_in_extra_thread(function)
        call = self._threads.submit(function)
        self.borrowed[call] = attempt
        try:
            return await self._threads.result(call)
        finally:
            self._give_back(call)

    async def wait_for_borrowed(self, attempt: Caller) -> None:
        """Wait for the threads that an attempt's other asyncio tasks are still using."""
        while calls := self._borrowed_by(attempt):
            await self._threads.wait(calls[0])

    def abandon(self, attempt: Caller) -> None:
        """Do without the threads in which an attempt hangs."""
        for call in filter(None, [attempt.call, *self._borrowed_by(attempt)]):
            self._threads.abandon(call)
            self._give_back(call)

    def calls_within(self, seconds: float, ended: Sequence[Caller]) -> int:
        """How many calls the threads make in that time, if they are like those of `ended`."""
        took = [each.call.seconds for each in ended if each.call and each.call.began]
        return round(self._threads.size * seconds * len(took) / (sum(took) + 1e-6))

    async def close(self) -> None:
        await self._threads.close()
        await self._processes.close()

    def _borrowed_by(self, attempt: Caller) -> list[Call]:
        return [call for call, by in self.borrowed.items() if by is attempt and not call.has_ended]

    def _give_back(self, call: Call) -> None:
        if self.borrowed.pop(call, None):
            self._on_given_back()

    async def _call_in_extra_thread(self, function: Callable[[], Any]) -> Any:
        """For a call that one of the threads waits for. All of them may be waiting like that."""
        extra = Threads(1, self._given_up)
        try:
            return await extra.result(extra.submit(function))
        finally:
            extra.dismiss()

    async def _call_in_thread(self, attempt: Caller, function: Callable[[], Any]) -> Any:
        if attempt.call is None:
            attempt.call = self._threads.submit(function, self._patience)
            value = await self._threads.result(attempt.call)
        else:
            # A middleware tries again. The job has started, so it must not be handed back.
            value = await self.borrow_thread(attempt, function)
        if value is None or not inspect.isawaitable(value):
            return value
        # A plain decorator around an `async def` has only made the coroutine so far.
        if attempt.call.is_cancelled and inspect.iscoroutine(value):
            value.close()
            raise asyncio.CancelledError
        return await value
