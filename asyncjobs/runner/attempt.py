"""Running the code of one claimed job, and saying how it ended."""

import asyncio
import inspect
import logging
import math
import traceback
from collections.abc import Callable
from contextvars import Context
from functools import partial
from time import monotonic
from types import TracebackType
from typing import Any, Protocol

from .. import options, transitions
from ..alarm import Alarm
from ..context import RunningJob
from ..definition import Definition, default_backoff
from ..errors import Error, Fail, NotStorable, Snooze
from ..job import running_job
from ..model import Ending, JobRow, Outcome, micros
from ..session import Session
from ..sets import WaitFor
from .credit import Grant
from .pacing import Pacer
from .threads import LeftBehind, in_thread

logger = logging.getLogger("asyncjobs")

# How long code may carry on after its timeout cancelled it.
ABANDON_AFTER = 30.0


class Supervisor(Protocol):
    session: Session
    pacer: Pacer
    deadlines: Alarm
    closed: bool

    @property
    def loop_is_ending(self) -> bool: ...

    def ended(self, attempt: "Attempt") -> None: ...


class Attempt:
    __slots__ = (
        "_stopping",
        "_supervisor",
        "_task",
        "_timed_out",
        "began",
        "created",
        "deadline",
        "definition",
        "exception",
        "grant",
        "job",
        "outcome",
        "row",
        "seconds",
    )

    outcome: Outcome
    seconds: float

    def __init__(
        self,
        supervisor: Supervisor,
        definition: Definition,
        row: JobRow,
        grant: Grant | None,
        unpaced: float,
    ) -> None:
        session = supervisor.session
        self._supervisor = supervisor
        self.row = row
        self.grant = grant
        self.definition = definition
        self.created = monotonic()
        self.job = RunningJob(session, row)
        self.job._is_running = True
        self.began: float | None = None
        self.deadline = math.inf
        self.exception: BaseException | None = None
        self._stopping: Outcome | None = None
        self._timed_out = False
        # Not through the loop's factory, which may be eager and run the job before it has a slot.
        self._task: asyncio.Task[None] | None = asyncio.Task(
            self._run(unpaced), loop=session.loop, context=Context()
        )

    def stop(self, ending: Ending, reason: str | None = None) -> None:
        """Cancel the code. Unless it returns anyway, the attempt ends for the first reason."""
        if self._stopping is None:
            self._stopping = Outcome(self.row, ending, error=reason)
            if self._task is not None:
                self._task.cancel()
                if self.began is None:
                    # A task that is cancelled before its first step runs none of its code.
                    self._task.add_done_callback(self._end_unstarted)

    def release_page(self) -> None:
        """The page that waits for this job, if one does, need no longer."""
        grant, self.grant = self.grant, None
        if grant is not None:
            grant.job_is_over()

    def pass_deadline(self) -> None:
        """First cancel the code, and when that was not enough, give up on it."""
        timed_out = f"timed out after {self.definition.timeout:g} s"
        if self._timed_out:
            error = TimeoutError(f"{timed_out}, and was still going {ABANDON_AFTER:g} s later")
            self._end(self._failure(error, Ending.FAILED))
        else:
            self._timed_out = True
            self.deadline = monotonic() + ABANDON_AFTER
            self.stop(Ending.ERROR, timed_out)

    async def _run(self, unpaced: float) -> None:
        running_job.set(self.job)
        try:
            result = await self._supervisor.pacer.drive(self._execute(), unpaced)
        except LeftBehind:
            # It keeps its slot, so that its runner looks alive for as long as the process is.
            pass
        except BaseException as error:
            # Caught in the job's own task, since SystemExit anywhere above it would end the loop.
            if self._task is not None:
                self._end(self._interpret(error))
            if isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
        else:
            # Code that returned has done its work, even if it was asked to stop.
            if self._task is not None:
                self._end(Outcome(self.row, Ending.DONE, result))

    async def _execute(self) -> str | None:
        definition, supervisor = self.definition, self._supervisor
        self.began = monotonic()
        if definition.timeout is not None:
            self.deadline = self.began + definition.timeout
            supervisor.deadlines.ring_at(self.deadline)
        call: Callable[[], Any] = self._call
        for middleware in supervisor.session.registry.settings.middlewares[::-1]:
            call = partial(middleware, self.job, call)
        value = await call()
        try:
            return None if value is None else definition.signature.encode_result(value)
        except NotStorable as error:
            raise Fail(str(error)) from None

    async def _call(self) -> Any:
        definition = self.definition
        args, kwargs = definition.signature.decode_call(self.row.arguments)
        if not definition.threaded:
            return await definition.function(*args, **kwargs)
        call = partial(definition.function, *args, **kwargs)
        value = await in_thread(call, lambda: self._supervisor.closed)
        # A plain decorator around an `async def` has only made the coroutine so far.
        return await value if inspect.isawaitable(value) else value

    def _interpret(self, error: BaseException) -> Outcome:
        row, stopping, error = self.row, self._stopping, _signal_in(error)
        if self.began is None:
            return Outcome(row, Ending.UNSTARTED)
        if stopping is not None:
            if stopping.ending is not Ending.ERROR:
                return stopping
            timeout = TimeoutError(stopping.error)
            return self._failure(timeout.with_traceback(error.__traceback__), Ending.ERROR)
        if isinstance(error, asyncio.CancelledError) and self._supervisor.loop_is_ending:
            return Outcome(row, Ending.INTERRUPTED, error="its event loop ended")
        if isinstance(error, KeyboardInterrupt | GeneratorExit):
            return Outcome(row, Ending.LOST, error="its process was interrupted")
        if isinstance(error, WaitFor):
            return Outcome(row, Ending.WAITING, child=error.child, checkpoint=error.checkpoint)
        if isinstance(error, Snooze):
            try:
                return Outcome(
                    row, Ending.SNOOZED, delay=micros(options.seconds("Snooze", error.seconds))
                )
            except Error as invalid:
                error = invalid.with_traceback(error.__traceback__)
        if self.grant is not None and isinstance(error, MemoryError | SystemExit):
            self.grant.fatal = True
        return self._failure(error, Ending.FAILED if isinstance(error, Fail) else Ending.ERROR)

    def _failure(self, error: BaseException, ending: Ending) -> Outcome:
        self.exception = error = error.with_traceback(_from_users_code(error.__traceback__))
        details = traceback.TracebackException.from_exception(error, compact=True)
        summary = str(details)
        if not isinstance(error, Fail) or not summary:
            summary = f"{type(error).__name__}: {summary}".removesuffix(": ")
        row = self.row
        outcome = Outcome(row, ending, error=summary, traceback="".join(details.format()))
        who = (row.id, self.definition.handle, row.attempt, row.max_attempts)
        if transitions.is_last_attempt(row, outcome):
            logger.error("job %d (%s) failed at attempt %d of %d", *who, exc_info=error)
            return outcome
        delay = self._backoff()
        message = "job %d (%s): attempt %d of %d failed; the next is in %.1f s"
        logger.warning(message, *who, delay, exc_info=error)
        return outcome._replace(delay=micros(delay))

    def _backoff(self) -> float:
        try:
            return options.seconds("backoff", self.definition.backoff(self.row.attempt))
        except Exception:
            logger.exception("the backoff of %s failed; using the default", self.definition.handle)
            return default_backoff(self.row.attempt)

    def _end_unstarted(self, task: object) -> None:
        if self._task is not None:
            self._end(Outcome(self.row, Ending.UNSTARTED))

    def _end(self, outcome: Outcome) -> None:
        self._task = None
        self.job._is_running = False
        # Fewer objects that wait for the commit mean fewer of the collector's long pauses.
        del self.job
        self.outcome = outcome
        self.seconds = 0.0 if self.began is None else monotonic() - self.began
        self._supervisor.ended(self)


def _signal_in(error: BaseException) -> BaseException:
    """What a job raised to its runner, even from inside a task group, or else `error` itself."""
    inner = error
    while isinstance(inner, BaseExceptionGroup) and len(inner.exceptions) == 1:
        inner = inner.exceptions[0]
    return inner if isinstance(inner, Fail | Snooze | WaitFor | MemoryError) else error


def _from_users_code(frames: TracebackType | None) -> TracebackType | None:
    """Without the runner's own frames, which say nothing and take most of the time to format."""
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return frames
