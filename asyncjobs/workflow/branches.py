"""Whether every branch of a job only waits, so that it can be put to sleep.

A branch is an asyncio task that the job's code has started, as `gather` does. One that waits for
anything but the queue or another branch may be about to take a step.
"""

import asyncio
import gc
from collections.abc import Collection, Container
from contextvars import ContextVar
from typing import Any

from ..runtime.current import current_attempt
from ..runtime.task_context import context_of

# The name of the step that the calling code is in. What a step starts is no branch of the job.
current_step: ContextVar[str | None] = ContextVar("step", default=None)

Task = asyncio.Task[Any]

# The coroutines in which one task waits for others.
_JOINING = {
    ("asyncio.taskgroups", "__aexit__"),
    ("asyncio.taskgroups", "_aexit"),
    ("asyncio.tasks", "_wait"),
    ("asyncio.tasks", "_wait_for_one"),
    ("anyio._backends._asyncio", "__aexit__"),
}


def of_attempts(attempts: Collection[object]) -> dict[object, list[Task]]:
    """The tasks of each of these attempts, its own among them."""
    found: dict[object, list[Task]] = {attempt: [] for attempt in attempts}
    for task in asyncio.all_tasks():
        context = context_of(task)
        if context and context.get(current_attempt) in found and not context.get(current_step):
            found[context[current_attempt]].append(task)
    return found


def awaited_by(task: Task) -> asyncio.Future[Any] | None:
    """What a task waits for, or `None` if it is about to run."""
    future: asyncio.Future[Any] | None = getattr(task, "_fut_waiter", None)
    return None if future is None or future.done() else future


def only_waits(task: Task, coroutine: Any, waits: Container[object]) -> bool:
    """Whether a task, which runs `coroutine`, awaits one of `waits`, or other tasks."""
    future = awaited_by(task)
    if future is None or coroutine is None:
        return False
    if future in waits or isinstance(future, asyncio.Task) or hasattr(future, "_children"):
        return True
    innermost = None
    while frame := getattr(coroutine, "cr_frame", None):
        # `as_completed` waits through a queue, so it is what awaits a queue that counts.
        if (module := frame.f_globals.get("__name__")) != "asyncio.queues":
            innermost = module, frame.f_code.co_name
        coroutine = coroutine.cr_await
    return innermost in _JOINING


def errors_while_joining(task: Task, coroutine: Any) -> list[BaseException]:
    """The errors that a task has in hand while it awaits other tasks, as in an `except` block."""
    found: list[BaseException] = []
    if only_waits(task, coroutine, ()):
        while coroutine is not None:
            # Nothing else tells what a suspended coroutine is handling.
            found += [it for it in gc.get_referents(coroutine) if isinstance(it, BaseException)]
            coroutine = getattr(coroutine, "cr_await", None)
    return found
