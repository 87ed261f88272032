"""What a job knows about itself while it runs."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any, ParamSpec, TypeVar, cast, overload

from ..codec import decode_value, encode_value
from ..core import json_text, options
from ..core.errors import Fail, InvalidType, InvalidValue, SignalTimeout, UsageError
from ..core.model import micros
from ..core.options import Duration
from ..core.standard import standard
from ..core.steps import Kind, Status
from ..engine.session import Session
from ..engine.timing import checked_moment
from ..engine.using import Call, checked_children
from ..runner.threads import this_call_is_cancelled
from ..runtime.current import CurrentAttempt, current_attempt
from ..store.operations import outcomes
from ..workflow import children
from ..workflow.journal import stored_name
from ..workflow.workflow import Workflow
from .job import EndedChild, Job
from .steps import Signal, signal_of
from .task import Task

P = ParamSpec("P")
R = TypeVar("R")

_ENQUEUES = (Task.enqueue, Task.enqueue_sync, Task.enqueue_many)
_LONGEST_MESSAGE = 500


class RunningJob(Job[Any]):
    """The job whose code is running.

    Its steps, children and waits are known by their names. What an earlier run recorded returns at
    once. A name that is used twice, a result that cannot be stored and a limit that is passed all
    fail the job. They raise `asyncio.CancelledError` once the job is stopping or asleep.
    """

    __slots__ = ("_attempt",)

    def __init__(self, session: Session, attempt: CurrentAttempt) -> None:
        super().__init__(session, attempt.row)
        self._attempt = attempt

    @property
    def app(self) -> Any:
        """The host app, as `request.app` is in a page, or `None` without one."""
        return self._session.host.app

    @property
    def attempt(self) -> int:
        """How many attempts it has used since its last recorded step, this one included."""
        return self._attempt.row.attempt

    @property
    def workflow(self) -> Workflow:
        """For the other modules of this package. It is no part of the API."""
        workflow: Workflow = self._attempt.workflow
        return workflow

    @property
    def checkpoint(self) -> Any:
        """What this or an earlier attempt last saved, or `None`."""
        return decode_value(self._row.checkpoint or "null")

    @property
    def stopping(self) -> bool:
        """Whether the job is cancelled, timed out, cut off, or past the grace of a shutdown.

        This is for a plain `def`, which nothing can interrupt. It is cheap enough for any loop.
        """
        return self._attempt.is_stopping or this_call_is_cancelled()

    def raise_if_stopping(self) -> None:
        """Raise `asyncio.CancelledError` if `stopping`, to end as an `async def` would have."""
        if self.stopping:
            raise asyncio.CancelledError

    def set_progress(self, fraction: float, message: str | None = None) -> None:
        """Report how far the job is, from 0 to 1. Safe in threads, and stored a moment later.

        The first 500 characters of `message` are kept. Raises `InvalidValue` or `InvalidType`.
        """
        fraction = standard(fraction)
        if not isinstance(fraction, int | float) or not 0 <= fraction <= 1:
            raise InvalidValue(options.expected("progress", "a fraction from 0 to 1", fraction))
        if message is not None and not isinstance(message, str):
            raise InvalidType(options.expected("the progress message", "a string", message))
        text = None if message is None else json.dumps(message[:_LONGEST_MESSAGE])
        self._row = self._row._replace(progress=round(float(fraction), 6), progress_message=text)

    async def save_checkpoint(self, value: object) -> None:
        """Store a value that the next attempt gets back. It is on disk when this returns.

        From a plain `def` task, call `jobs.blocking(job.save_checkpoint(value))`. Raises
        `NotStorable`, `UsageError` if the job was taken from this runner, and `StoreError` if the
        database stays locked, full or away for a minute. Cancelling the call may still store the
        value.
        """
        text, row = encode_value(value, "the checkpoint"), self._row
        saved = row._replace(checkpoint=text)
        if not await self._session.store.gather(outcomes.save, saved, json_text.size(text)):
            raise UsageError(f"job {row.id} is no longer this attempt's, so nothing was saved")
        self._row = self._row._replace(checkpoint=text)

    @overload
    async def step(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def step(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def step(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function, a plain `def` in a thread, and store its result before returning it.

        Raises what the function does. The arguments are not stored.
        """
        if isinstance(function, Task):
            function = function.definition.function
        elif getattr(function, "__func__", None) in _ENQUEUES:
            raise Fail(
                f"step {name!r} would return a Job, which cannot be recorded, so nothing was "
                "enqueued. Enqueue in a function that returns job.id, and make that the step."
            )
        elif not callable(function):
            stored_name(name, "a step")
            if asyncio.iscoroutine(function):
                function.close()
            what = f"a function and then its arguments, as in job.step({name!r}, charge, order)"
            raise InvalidType(options.expected("a step", what, function))
        return await self.workflow.step(name, function, args, kwargs)

    async def run(self, name: str, call: Call[R]) -> R:
        """Store a child from `task.call(...)`, and wait for its result. Raises `JobFailed`."""
        if not isinstance(call, Call):
            what = f"a call, as in job.run({name!r}, resize.call(path))"
            raise InvalidType(options.expected("a child", what, call))
        checked_children(self._session.catalog.defined, [call], "job.run")
        return cast(R, await children.run_one(self.workflow, self._session, name, call))

    async def run_all(self, name: str, calls: Iterable[Call[R]]) -> list[Job[R]]:
        """Store children, and wait until all have ended, in any way. Returns them in order."""
        checked = checked_children(self._session.catalog.defined, calls, "job.run_all")
        rows = await children.run_all(self.workflow, self._session, name, checked)
        return [EndedChild(self._session, row) for row in rows]

    async def sleep(self, name: str, duration: Duration | datetime, /) -> None:
        """Wait for so long from when this was first reached, or until a time."""
        due_at = delay = None
        if isinstance(moment := standard(duration), datetime):
            due_at = checked_moment("the end of a sleep", moment)
        else:
            delay = micros(options.seconds("a sleep", duration))
        key, step = await self.workflow.reach(name, Kind.SLEEP)
        await self.workflow.wait(
            step or self.workflow.new_wait(key, Kind.SLEEP, due_at), delay=delay
        )

    async def wait_for(self, signal: str, /, *others: str, timeout: Duration | None) -> Signal:
        """Receive the first of these signals, also one sent before. Raises `SignalTimeout`."""
        names = [stored_name(name, "a signal") for name in (signal, *others)]
        seconds = options.optional_seconds("timeout", timeout)
        workflow = self.workflow
        key, step = await workflow.reach(names[0], Kind.WAIT_FOR)
        settled = await workflow.wait(
            step or workflow.new_wait(key, Kind.WAIT_FOR),
            signals=names,
            delay=None if seconds is None else micros(seconds),
        )
        if settled.step.status == Status.TIMED_OUT:
            listed = " or ".join(map(repr, (signal, *others)))
            raise workflow.run.raised(SignalTimeout(f"no signal {listed} came in time"), key)
        return signal_of(settled.step)

    async def once(self, name: str, *, connection: object) -> bool:
        """Record a name in the transaction of the app's connection. `False` if it was before.

        Raises `StoreError`, and `UsageError` if the job was taken from this runner.
        """
        return await self.workflow.once(name, connection)


def current_job() -> RunningJob:
    """The job that this code runs in. Raises `UsageError` outside one."""
    attempt = current_attempt.get()
    if attempt is None:
        raise UsageError(
            "current_job() works only inside a job: enqueue the task instead of calling it "
            "(in tests, with asyncjobs.testing)"
        )
    return cast(RunningJob, attempt.job)
