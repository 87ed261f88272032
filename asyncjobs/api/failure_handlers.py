"""`@jobs.on_failure`: a task whose jobs the store makes when others fail."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, TypedDict, cast

from ..core import options
from ..core.errors import InvalidType
from ..core.options import Duration
from ..core.reenable import check_handle
from ..engine.definition import Definition, TaskOptions, define
from ..engine.engine import Engine
from ..runtime.log import logger
from .job import Job, get
from .task import Task

Handler = Callable[[Job[Any]], Coroutine[Any, Any, object]]


class HandlerOptions(TypedDict, total=False):
    """The options of `@jobs.on_failure(...)`, which mean what they do for any task."""

    name: str
    max_attempts: int
    backoff: Duration | Callable[[int], Duration] | None
    timeout: Duration | None
    priority: int
    concurrency: int | None
    rate_limit: tuple[int, Duration] | None


def define_handler(
    engine: Engine, handler: Callable[..., Any], tasks: Sequence[object], given: HandlerOptions
) -> Definition:
    options.refuse_unknown("on_failure()", given, HandlerOptions.__annotations__)
    try:
        if not inspect.iscoroutinefunction(handler):
            raise TypeError
        inspect.signature(handler).bind(None)
    except TypeError:
        what = "written as `async def handler(job: asyncjobs.Job)`"
        raise InvalidType(options.expected("a failure handler", what, handler)) from None

    async def handle(job: int) -> Any:
        # Its jobs are given an id. A direct call, as in a test, gives the job itself.
        if isinstance(job, Job):
            return await handler(job)
        if found := await get(await engine.opened(), job):
            return await handler(found)
        return logger.warning("job %d was purged before its failure was handled", job)

    handle.__module__, handle.__name__ = handler.__module__, getattr(handler, "__name__", "")
    handles = tuple(task.handle if isinstance(task, Task) else check_handle(task) for task in tasks)
    return replace(define(handle, cast(TaskOptions, given)), handles_failures=handles)
