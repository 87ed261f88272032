"""One run of a workflow: what is in flight, and how it stops, sleeps and ends."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from time import monotonic
from typing import Any, NoReturn, Protocol, TypeVar

from ..core.errors import Fail, JobFailed, SignalTimeout, StoreError, UsageError
from ..core.model import Ending
from ..core.steps import Kind
from ..core.waits import Waits
from ..engine.definition import Definition
from ..runtime.current import CurrentAttempt, current_attempt
from ..runtime.log import about, logger
from ..store.operations import steps
from ..store.sql import nothing
from . import branches, step_errors
from .journal import ClaimLost, Journal
from .waiting import Waiting
from .workflows import Workflows

T = TypeVar("T")

# For so many seconds, a branch that awaits something outside any step keeps its job awake.
BRANCH_PATIENCE = 5.0
_STANDS = (
    "The job took another step after this error, so every replay raises it again. To have the "
    "failed work retried before that step, make it a child with job.run."
)


class Attempt(CurrentAttempt, Protocol):
    """What a run needs of its attempt."""

    definition: Definition

    @property
    def task(self) -> branches.Task | None:
        """The one in which the job's function runs, until the attempt ends."""

    @property
    def call(self) -> Any:
        """The call of the task's function, if that runs in a thread."""

    def code_of(self, task: branches.Task) -> Any:
        """The coroutine of the job's code in one of its tasks, unless that waits its turn."""

    def stop(
        self, ending: Ending, reason: str | None = None, waits: Waits | None = None
    ) -> None: ...


class Run:
    """Once it is halted, no step or wait can begin, whatever the job's code catches."""

    def __init__(self, workflows: Workflows, attempt: Attempt) -> None:
        self._workflows = workflows
        self.attempt = attempt
        self.journal = Journal(workflows.store, attempt.row, partial(_note_progress, attempt))
        self.waiting = Waiting()
        # How many steps and writes each task has in flight.
        self._in_flight: dict[branches.Task, int] = {}
        self._all_ended: asyncio.Future[None] | None = None
        # What the job must end with, since it cannot go on recording.
        self._fault: Exception | None = None
        self._is_asleep = False
        self._is_closed = not attempt.is_running
        self._writing_failures: asyncio.Task[None] | None = None
        # Whether a write may be on its way that nobody waits for.
        self._has_abandoned_write = False

    @property
    def is_ready(self) -> bool:
        return self.journal.is_loaded and not self._is_halted

    @property
    def is_ending(self) -> bool:
        """Whether its branches are cancelled by the queue, and not by the job's own code."""
        return self._is_closed or self.attempt.is_stopping

    async def make_ready(self) -> None:
        """Load the job's steps. Raises if the run is halted."""
        if not self.journal.is_loaded and not self._is_halted:
            loading = self._workflows.store.gather_read(steps.load, self.attempt.row.id)
            self.journal.load(await self.vital(loading))
        if not self._is_halted:
            return
        if self._is_closed and current_attempt.get() is not self.attempt:
            raise UsageError(f"job {self.attempt.row.id} has stopped, so it can take no more steps")
        # Code that catches this in a loop must not keep the event loop to itself.
        await asyncio.sleep(0)
        raise self._fault or asyncio.CancelledError

    def fail(self, fault: Exception) -> NoReturn:
        """End the attempt with this error, even if the job's code catches it."""
        self._fault = self._fault or fault
        raise fault from fault.__cause__

    async def vital(self, call: Awaitable[T]) -> T:
        """Await a call to the store, whose failure the job must not take for that of a step."""
        try:
            return await call
        except asyncio.CancelledError:
            self._has_abandoned_write = True
            raise
        except StoreError as error:
            self.fail(error)
        except ClaimLost:
            self.attempt.stop(Ending.LOST, "it was taken from this runner")
            await self.make_ready()
            raise

    def raised(self, error: BaseException, name: str) -> BaseException:
        """Note that the step with this stored name raises `error`, which is returned."""
        self.journal.errors.add(error, name)
        return error

    def note_step(self) -> None:
        """The calling code has reached a step or a wait, perhaps because of an error."""
        attempt, errors = self.attempt, self.journal.errors
        if main := attempt.task:
            errors.note_step(main, attempt.code_of(main), is_threaded=attempt.call is not None)

    def begin(self) -> branches.Task:
        """Keep the job awake, and its attempt from ending, until `end` is given the result."""
        task = asyncio.current_task()
        assert task is not None
        self._in_flight[task] = self._in_flight.get(task, 0) + 1
        return task

    def end(self, task: branches.Task, *, is_news: bool = True) -> None:
        if others := self._in_flight.pop(task) - 1:
            self._in_flight[task] = others
        if self.waiting.waits and is_news:
            self.note_waits(is_news=True)
        if self._all_ended is not None and not self._in_flight and not self._all_ended.done():
            self._all_ended.set_result(None)

    def note_waits(self, *, is_news: bool) -> None:
        if is_news:
            self.waiting.note_activity()
        self._workflows.look_after(self)

    @property
    def may_sleep(self) -> bool:
        waiting = self.waiting
        if self._in_flight or self._is_halted or any(each.done() for each in waiting.waits):
            return False
        return bool(waiting.waits) and waiting.has_lingered(len(self.journal.steps))

    def branches_allow_sleep(self, tasks: Sequence[branches.Task]) -> bool:
        waits, code_of = self.waiting.waits, self.attempt.code_of
        if tasks and all(branches.only_waits(task, code_of(task), waits) for task in tasks):
            return True
        if monotonic() < self.waiting.active_at + BRANCH_PATIENCE:
            return False
        row, handle = self.attempt.row, self.attempt.definition.handle
        logger.warning(
            "job %d (%s) is put to sleep while a branch of it awaits something outside any step: "
            "put that into job.step(...)",
            *(row.id, handle),
            extra=about(row, handle),
        )
        return True

    def sleep_now(self) -> None:
        if self.journal.unwritten:
            if self._writing_failures is None or self._writing_failures.done():
                self._writing_failures = asyncio.Task(self._write_failures())
            return
        self._is_asleep = True
        self._workflows.forget(self)
        waits = self.waiting.for_sleeping(self._workflows.store.clock())
        self.attempt.stop(Ending.WAITING, waits=waits)

    async def close(self, error: BaseException | None) -> None:
        """The job's function has returned, or raised `error`. Raises what should count instead."""
        self._is_closed = True
        if self._in_flight or self.waiting.waits or self._has_abandoned_write:
            await self._finish_branches()
        if self._is_asleep:
            raise asyncio.CancelledError
        if error is not None and not self.attempt.is_stopping:
            self._explain_missing_attribute(error)
            if self.journal.stands(error):
                error.add_note(_STANDS)
            elif self._fault is None and (forgetting := self.journal.forget(error)):
                await forgetting
        if self._fault is not None and self._fault is not error:
            raise self._fault

    def release(self) -> None:
        """The attempt has ended, perhaps without its code."""
        self._is_closed = True
        self._workflows.forget(self)

    def is_final(self, error: BaseException) -> bool:
        """Whether a retry would only meet this error again, so that the job should fail at once."""
        return self.journal.stands(error) or any(
            isinstance(each, JobFailed | SignalTimeout) and self.journal.steps_behind(each)
            for each in step_errors.leaves(error)
        )

    @property
    def _is_halted(self) -> bool:
        if self._fault is not None or self.attempt.is_stopping:
            return True
        # A step in flight is finished, and that includes the steps inside it.
        return self._is_closed and not (self._in_flight and branches.current_step.get())

    async def _write_failures(self) -> None:
        task = self.begin()
        try:
            await self.vital(self.journal.write_failures())
        except StoreError:
            # Its branches raise this as soon as they look at their waits again.
            pass
        finally:
            self.end(task)

    async def _finish_branches(self) -> None:
        """End the waits, and let the steps in flight finish. They are cancelled with the job."""
        self._workflows.forget(self)
        for future in self.waiting.waits:
            future.cancel()
        interruption = None
        while self._in_flight:
            if self.attempt.is_stopping:
                for task in self._in_flight:
                    if not task.cancelling():
                        task.cancel()
            self._all_ended = asyncio.get_running_loop().create_future()
            try:
                await self._all_ended
            except asyncio.CancelledError as cancellation:
                if not self.attempt.is_stopping:
                    raise
                interruption = cancellation
        if self._has_abandoned_write:
            # A commit records outcomes first, and would then refuse the step.
            await self._workflows.store.writer.write(nothing)
        if interruption is not None:
            raise interruption

    def _explain_missing_attribute(self, error: BaseException) -> None:
        behind = self.journal.steps_behind(error.obj) if isinstance(error, AttributeError) else []
        if behind and (step := behind[0]).kind == Kind.STEP and self._fault is None:
            self._fault = Fail(
                f"the error that the job caught from step {step.label!r} was raised again for a "
                f"replay, without the attributes that cannot be stored: {error}. Catch it inside "
                "the step, and return what the job needs to know."
            )
            self._fault.__cause__ = error


def _note_progress(attempt: Attempt) -> None:
    # The store has done the same to the job.
    if (row := attempt.row).attempt > 1 or row.rescues:
        attempt.row = row._replace(attempt=1, rescues=0, crashes=None)
