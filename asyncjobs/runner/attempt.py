"""Running the code of one claimed job, and saying how it ended."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from ..core.errors import Error, Fail, InvalidType, Snooze
from ..core.model import A_FITTING_RUNNER, Ending, JobRow, Outcome, micros
from ..core.transitions import with_progress_of
from ..core.waits import Waits
from ..engine import secret_arguments
from ..engine.definition import Definition
from ..runtime import forks
from ..runtime.current import CurrentJob, JobFactory, current_attempt
from ..runtime.log import about, logger
from ..store.operations import outcomes
from ..workflow.workflow import Workflow
from ..workflow.workflows import Workflows
from . import attempt_errors
from .credit import WaitingPage
from .pacing.admission import Cost
from .pacing.pacer import Pacer
from .threads import Call, LeftBehind
from .unfit import UnfitJobs
from .workers import Workers

# How long code may carry on after its timeout cancelled it.
ABANDON_AFTER = 30.0


@dataclass(frozen=True, slots=True)
class Environment:
    """What all the attempts of one runner share."""

    loop: asyncio.AbstractEventLoop
    fork_generation: int
    pacer: Pacer
    unfit: UnfitJobs
    workers: Workers
    workflows: Workflows
    has_middlewares: bool
    running_job: JobFactory
    # A task that nobody else knows. It is cancelled only when all are, as `asyncio.run` does.
    shutdown_sentinel: asyncio.Task[Any]
    on_deadline_set: Callable[[float], None]
    on_end: Callable[["Attempt"], None]


class Attempt:
    """One run of a claimed job, in an asyncio task of its own.

    `outcome` and `seconds` are set when it ends, and then `Environment.on_end` is called.
    """

    __slots__ = (
        "_code",
        "_environment",
        "_is_in_line",
        "_job",
        "_latest_deadline",
        "_stopping",
        "_task",
        "_time_left",
        "_timed_out",
        "_workflow",
        "began",
        "call",
        "created",
        "deadline",
        "definition",
        "exception",
        "outcome",
        "page",
        "row",
        "seconds",
    )

    outcome: Outcome
    seconds: float
    _code: Coroutine[Any, Any, Outcome] | None
    _latest_deadline: float
    _time_left: float

    def __init__(
        self,
        environment: Environment,
        definition: Definition,
        row: JobRow,
        page: WaitingPage | None,
        cost: Cost,
        unpaced_seconds: float,
        context: Context,
    ) -> None:
        self._environment = environment
        self.definition = definition
        self.row = row
        self.page = page
        self.created = monotonic()
        # When its code began, which is after it has waited for its turn.
        self.began: float | None = None
        self.deadline = math.inf
        self.exception: BaseException | None = None
        # The call of the task's function, if that runs in a thread.
        self.call: Call | None = None
        self._job: CurrentJob | None = None
        self._stopping: Outcome | None = None
        self._timed_out = self._is_in_line = False
        self._workflow: Workflow | None = None
        # Not through the loop's factory, which may be eager and run the job before it has a slot.
        self._task: asyncio.Task[None] | None = asyncio.Task(
            self._run(cost, unpaced_seconds), loop=environment.loop, context=context
        )

    @property
    def job(self) -> CurrentJob:
        """What `current_job()` returns. It is made when first asked for, as most jobs never ask."""
        if self._job is None:
            self._job = self._environment.running_job(self)
        return self._job

    @property
    def workflow(self) -> Workflow:
        """Its steps and waits. Most jobs have none, so this too is made when first asked for."""
        if self._workflow is None:
            self._workflow = Workflow(self._environment.workflows, self)
        return self._workflow

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self._environment.loop

    @property
    def task(self) -> asyncio.Task[None] | None:
        return self._task

    @property
    def is_running(self) -> bool:
        return self._task is not None

    @property
    def is_stopping(self) -> bool:
        """Whether its code has been cancelled."""
        return self._stopping is not None

    @property
    def reported(self) -> JobRow | None:
        """The job with the progress that its code last reported, if it can have reported any."""
        return None if self._job is None else self._job.row

    def code_of(self, task: asyncio.Task[Any]) -> Any:
        if task is not self._task:
            return task.get_coro()
        return None if self._is_in_line else self._code

    def stop(self, ending: Ending, reason: str | None = None, waits: Waits | None = None) -> None:
        """Cancel the code. The attempt ends this way, unless its code returns all the same.

        If this is called twice, the first ending holds.
        """
        if self._stopping is None:
            self._stopping = Outcome(self.row, ending, error=reason, waits=waits)
            if self._task is not None:
                self._task.cancel()
                if self.began is None:
                    # A task that is cancelled before its first step runs none of its code.
                    self._task.add_done_callback(self._end_unstarted)

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        return await self._environment.workers.borrow_thread(self, function)

    def start_timeout(self, at: float) -> None:
        """Count the task's timeout from that time, unless it has passed already."""
        timeout = self.definition.timeout
        if timeout is not None and not self._timed_out:
            self.deadline, self._latest_deadline = at + timeout, at + 2 * timeout
            self._environment.on_deadline_set(self.deadline)

    def release_page(self) -> None:
        """If a page waits for this job, let it go."""
        page, self.page = self.page, None
        if page is not None:
            page.job_ended(fatal=isinstance(self.exception, MemoryError | SystemExit))

    def pass_deadline(self) -> None:
        """First cancel the code, and when that was not enough, give up on it."""
        if self.call is not None and not self._timed_out:
            # The wait for a thread does not count.
            self.start_timeout(self.call.began or monotonic())
            if self.deadline > monotonic():
                return
        timed_out = f"timed out after {self.definition.timeout:g} s"
        if self._timed_out:
            error = TimeoutError(f"{timed_out}, and was still going {ABANDON_AFTER:g} s later")
            self._environment.workers.abandon(self)
            self._end(self._failure(error, Ending.FAILED))
        else:
            self._timed_out = True
            self.deadline = monotonic() + ABANDON_AFTER
            self.stop(Ending.ERROR, timed_out)

    async def _run(self, cost: Cost, unpaced_seconds: float) -> None:
        current_attempt.set(self)
        self._code = self._execute()
        try:
            outcome = await self._environment.pacer.drive(
                self._code, cost, unpaced_seconds, self._pause_timeout
            )
        except LeftBehind:
            # It keeps its slot, so that its runner looks alive for as long as the process is.
            pass
        except BaseException as error:
            forks.exit_if_child_of(self._environment.fork_generation, error)
            # Caught in the job's own task, since SystemExit anywhere above it would end the loop.
            if self._task is not None:
                self._end(self._outcome_of(error))
            if isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
        else:
            forks.exit_if_child_of(self._environment.fork_generation)
            # Code that returned has done its work, even if it was asked to stop.
            if self._task is not None:
                self._end(outcome)

    async def _execute(self) -> Outcome:
        definition, environment = self.definition, self._environment
        self.began = monotonic()
        try:
            if "$" in self.row.arguments:
                await self._settle_arguments()
            args, kwargs = definition.signature.decode_call(self.row.arguments)
        except InvalidType as error:
            return self._unfit(error)
        self.start_timeout(self.began)
        try:
            if definition.is_plain or environment.has_middlewares:
                function = partial(definition.function, *args, **kwargs)
                value = await environment.workers.call(self, function)
            else:
                value = await definition.function(*args, **kwargs)
        except (Exception, asyncio.CancelledError, BaseExceptionGroup) as error:
            if self._workflow is not None and self._task is not None:
                await self._workflow.run.close(error)
            raise
        else:
            if self._workflow is not None and self._task is not None:
                await self._workflow.run.close(None)
        finally:
            if environment.workers.borrowed and self._task is not None:
                await environment.workers.wait_for_borrowed(self)
        result = None if value is None else attempt_errors.stored_result(definition, value)
        secret = definition.signature.secret
        erased = secret_arguments.erased(self.row.arguments, secret) if secret else None
        return Outcome(self.row, Ending.DONE, result, erased=erased)

    def _pause_timeout(self, is_waiting: bool) -> None:
        """Waiting for its turn does not count against a job's timeout, up to doubling that."""
        self._is_in_line = is_waiting
        if self.deadline == math.inf or self._timed_out:
            return
        latest = self._latest_deadline
        if is_waiting:
            self._time_left, self.deadline = self.deadline - monotonic(), latest
        else:
            self.deadline = min(monotonic() + self._time_left, latest)
            self._environment.on_deadline_set(self.deadline)

    def _outcome_of(self, error: BaseException) -> Outcome:
        row, stopping, error = self.row, self._stopping, attempt_errors.unwrapped(error)
        is_cancelled = isinstance(error, asyncio.CancelledError)
        if self.began is None or (is_cancelled and self.call and self.call.began is None):
            return Outcome(row, Ending.UNSTARTED)
        if stopping is not None:
            if stopping.ending is not Ending.ERROR:
                return stopping
            timeout = TimeoutError(stopping.error)
            if self.call is not None and self.call.error is not None:
                # Only this shows where its thread was.
                timeout.__cause__ = attempt_errors.from_users_code(self.call.error)
            return self._failure(timeout.with_traceback(error.__traceback__), Ending.ERROR)
        loop_is_ending = self._environment.shutdown_sentinel.cancelling()
        if is_cancelled and loop_is_ending:
            return Outcome(row, Ending.INTERRUPTED, error="its event loop ended")
        if isinstance(error, KeyboardInterrupt | GeneratorExit):
            return Outcome(row, Ending.LOST, error="its process was interrupted")
        if isinstance(error, Snooze):
            try:
                return attempt_errors.snoozed(row, error)
            except Error as invalid:
                error = invalid.with_traceback(error.__traceback__)
        # An `ERROR` is retried while attempts are left, and `FAILED` never is.
        is_final = isinstance(error, Fail) or (
            self._workflow and self._workflow.run.is_final(error)
        )
        return self._failure(error, Ending.FAILED if is_final else Ending.ERROR)

    def _failure(self, error: BaseException, ending: Ending) -> Outcome:
        self.exception = error
        spared = self._workflow.run.journal.children_acted_on() if self._workflow else ()
        return attempt_errors.failure(self.definition, self.row, error, ending, spared)

    async def _settle_arguments(self) -> None:
        """Store another program's as converted, or a default like `uuid4` would keep changing."""
        if text := self.definition.signature.settled(self.row.arguments):
            self.row = row = self.row._replace(arguments=text)
            await self._environment.workflows.store.gather(outcomes.save_arguments, row, len(text))

    def _unfit(self, error: InvalidType) -> Outcome:
        self.exception, row = error, self.row
        if row.awaits != A_FITTING_RUNNER:
            message = "job %d is left for a runner with other code: %s"
            logger.warning(message, row.id, error, extra=about(row, self.definition.handle))
        delay = self._environment.unfit.add(row.id)
        return Outcome(row, Ending.UNFIT, error=str(error), delay=micros(delay))

    def _end_unstarted(self, task: object) -> None:
        if self._task is not None:
            self._end(Outcome(self.row, Ending.UNSTARTED))

    def _end(self, outcome: Outcome) -> None:
        if outcome.ending is not Ending.DONE and (reported := self.reported) is not None:
            outcome = outcome._replace(job=with_progress_of(reported, outcome.job))
        # The job and the workflow lead back here, and collecting such cycles would pause the app.
        self._task = self._job = self._code = None
        if self._workflow is not None:
            self._workflow.run.release()
            self._workflow = None
        self.outcome = outcome
        began = self.began if self.call is None else self.call.began
        self.seconds = 0.0 if began is None else monotonic() - began
        self._environment.on_end(self)
