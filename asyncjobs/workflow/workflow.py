"""Steps and waits: replaying what an earlier run recorded, and recording the rest."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..core import json_text
from ..core.errors import Fail, UsageError
from ..core.model import SECOND, NewJob
from ..core.steps import Kind, Status, StepRow
from ..engine import secret_arguments
from ..runtime.shielded import ShieldedTask
from ..store.operations import steps, waits
from ..store.operations.signals import SignalRow
from ..store.operations.waits import Settled, Wait
from . import step_errors, step_results
from .branches import current_step
from .journal import ClaimLost, stored_name
from .run import BRANCH_PATIENCE, Attempt, Run
from .waiting import OpenWait
from .workflows import Workflows

# A long replay lets pages have the event loop after so many steps.
_REPLAYED_AT_A_TIME = 200
# How many seconds later than in the first run a replay may cancel a step.
CANCELLATION_MARGIN = 1.0


class Workflow:
    """The recorded operations of one attempt. `run` says whether they may go on."""

    def __init__(self, workflows: Workflows, attempt: Attempt) -> None:
        self._store = workflows.store
        self._request_claim = workflows.request_claim
        self._attempt = attempt
        self._replayed = 0
        self.run = Run(workflows, attempt)

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        run, clock = self.run, self._store.clock
        key, recorded = await self.reach(name, Kind.STEP)
        if recorded is not None and recorded.status == Status.DONE:
            try:
                return step_results.restored(name, function, recorded.result)
            except Fail as fault:
                run.fail(fault)
        job, task, began, returned = self._attempt.row.id, run.begin(), clock(), None
        try:
            if run.journal.unwritten:
                await self._go_on()
            try:
                value, is_cancelled = await self._call(name, function, args, kwargs)
            except Exception as error:
                self.note_error(StepRow(job, key, Kind.STEP, Status.FAILED, began), error)
                raise
            try:
                text, value = step_results.stored(name, function, value)
            except Fail as fault:
                run.fail(fault)
            returned = text or "null"
            step = StepRow(job, key, Kind.STEP, Status.DONE, began, clock(), text)
            await run.vital(run.journal.write(step))
            if is_cancelled:
                raise asyncio.CancelledError
        except asyncio.CancelledError as cancellation:
            self.note_cancelled(StepRow(job, key, Kind.STEP, Status.CANCELLED, began), returned)
            if returned is None and not run.is_ending:
                run.raised(cancellation, key)
            raise
        finally:
            run.end(task)
        return value

    async def reach(self, name: str, kind: Kind) -> tuple[str, StepRow | None]:
        """Use a name. Returns it as stored, and its record. A recorded error is raised again.

        For a `wait_for`, the name is that of its first signal, as stored.
        """
        run = self.run
        if not run.is_ready:
            await run.make_ready()
        run.note_step()
        try:
            if kind is not Kind.STEP:
                self._check_may_wait(kind)
            key = (run.journal.reach_wait if kind is Kind.WAIT_FOR else run.journal.reach)(name)
            step = run.journal.recorded(key, kind)
            if step is None:
                return key, None
            if step.status == Status.FAILED:
                error = run.raised(step_errors.rebuilt(step.label, step.result or ""), key)
        except Fail as fault:
            run.fail(fault)
        self._replayed += 1
        if not self._replayed % _REPLAYED_AT_A_TIME:
            await asyncio.sleep(0)
        if step.status == Status.FAILED:
            raise error
        if step.status == Status.CANCELLED:
            return key, await self._await_cancellation(step)
        return key, step

    def new_wait(self, key: str, kind: Kind, due_at: int | None = None) -> StepRow:
        job, now = self._attempt.row.id, self._store.clock()
        return StepRow(job, key, kind, Status.WAITING, now, due_at=due_at)

    async def wait(
        self,
        step: StepRow,
        *,
        signals: Sequence[str] = (),
        delay: int | None = None,
        children: Sequence[NewJob] = (),
        deadline: int | None = None,
    ) -> Settled:
        """Wait for a recorded step, or for one from `new_wait`, with its `delay` or `children`."""
        run, claim = self.run, self._attempt.row.claim
        if step.status != Status.WAITING:
            return Settled(step)
        wait = Wait(claim, step, signals, step.name not in run.journal.steps, delay, children)
        is_news = True
        try:
            while True:
                settled = await self._settle(wait, is_news)
                if settled.step.status != Status.WAITING or settled.has_failed:
                    return settled
                wait = Wait(claim, settled.step, signals)
                look_again: asyncio.Future[None] = asyncio.get_running_loop().create_future()
                run.waiting.waits[look_again] = OpenWait(settled.step, signals, deadline)
                run.note_waits(is_news=is_news)
                try:
                    await look_again
                finally:
                    del run.waiting.waits[look_again]
                is_news = False
                await run.make_ready()
        except asyncio.CancelledError:
            self.note_cancelled(step)
            raise

    async def once(self, name: str, connection: object) -> bool:
        run, job, now = self.run, self._attempt.row, self._store.clock()
        key = f'[{stored_name(name, "job.once")},"once"]'
        await run.make_ready()
        run.note_step()
        try:
            run.journal.recorded(key, Kind.ONCE)
        except Fail as fault:
            run.fail(fault)
        step = StepRow(job.id, key, Kind.ONCE, Status.DONE, now, now)
        # The app's transaction may hold the write lock, so the failures so far go into it.
        work = partial(
            steps.record_once, job=job, step=step, earlier=run.journal.failures_to_write()
        )
        is_new = await self._store.write_on(connection, work)
        if is_new is None:
            raise UsageError(f"job {job.id} is no longer this attempt's, so nothing was recorded")
        run.journal.steps[key] = step
        return is_new

    def note_error(self, step: StepRow, error: BaseException) -> BaseException:
        """A step raises `error`, which is returned. It is recorded if the job goes on."""
        summary = f"{type(error).__name__}: {error}".removesuffix(": ")
        if secret := self._attempt.definition.signature.secret:
            [summary] = secret_arguments.scrubbed([summary], self._attempt.row.arguments, secret)
        text, now = step_errors.stored(error, summary), self._store.clock()
        self.run.journal.unwritten.append(
            step._replace(status=Status.FAILED, finished_at=now, result=text)
        )
        return self.run.raised(error, step.name)

    def note_cancelled(self, step: StepRow, result: str | None = None) -> None:
        """A step is cancelled, as by a timeout or a lost race. It is recorded if the job goes on.

        The record has a result if there is something to resume: the step's function had returned,
        or the wait was stored.
        """
        if not self.run.is_ending:
            if step.kind != Kind.STEP and step.name in self.run.journal.steps:
                step, result = self.run.journal.steps[step.name], "null"
            now = self._store.clock()
            self.run.journal.unwritten.append(
                step._replace(status=Status.CANCELLED, finished_at=now, result=result)
            )

    async def _call(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[Any, bool]:
        """Its result, and whether it was cancelled in a thread, which goes on all the same."""
        outer = current_step.set(name)
        try:
            if inspect.iscoroutinefunction(function):
                return await function(*args, **kwargs), False
            task: Any = asyncio.current_task()
            cancellations = task.cancelling()
            value = await self._attempt.in_thread(partial(function, *args, **kwargs))
            is_cancelled = task.cancelling() > cancellations
            # A lambda or a decorator around an `async def` has only made the coroutine so far.
            if is_cancelled and inspect.iscoroutine(value):
                value.close()
                raise asyncio.CancelledError
            return await value if inspect.isawaitable(value) else value, is_cancelled
        finally:
            # A coroutine that is never finished is closed in another context.
            with suppress(ValueError):
                current_step.reset(outer)

    async def _go_on(self) -> None:
        await self.run.vital(self.run.journal.write_failures())
        await self.run.make_ready()

    async def _settle(self, wait: Wait, is_news: bool) -> Settled:
        """Ask the store about a wait. A cancellation waits too, as the answer may be a signal."""
        run = self.run

        async def ask() -> Settled:
            size = sum(json_text.size(child.arguments) + 200 for child in wait.children)
            settled = await self._store.gather(waits.settle, wait, size)
            if settled is None:
                raise ClaimLost
            run.journal.stored(settled.step)
            if wait.children:
                self._request_claim()
            return settled

        task, asking = run.begin(), None
        run.waiting.asking += 1
        try:
            if run.journal.unwritten and is_news:
                await self._go_on()
            asking = ShieldedTask(ask())
            settled = await run.vital(asking.outcome())
            is_news |= settled.step.status != Status.WAITING or settled.has_failed
            return settled
        except asyncio.CancelledError:
            if asking and not self._attempt.is_stopping and not asking.exception():
                await self._return_signal(wait, asking.result().step)
            raise
        finally:
            run.waiting.asking -= 1
            run.end(task, is_news=is_news)

    async def _return_signal(self, wait: Wait, step: StepRow) -> None:
        if step.kind == Kind.WAIT_FOR and step.status == Status.DONE:
            signal, value = json.loads(step.result or "")
            name, payload = json.dumps(signal), json_text.dumps(value)
            signal = SignalRow(step.job, name, payload, sent_at=step.started_at)
            step = step.reopened()
            writing = self._store.write(waits.return_signal, steps.Record(wait.claim, step), signal)
            await ShieldedTask(self.run.vital(writing)).outcome()
            self.run.journal.stored(step)

    async def _await_cancellation(self, step: StepRow) -> StepRow | None:
        """Replay a cancelled step by taking as long. If nothing cancels it now, it goes on."""
        run, is_wait = self.run, step.kind != Kind.STEP
        took = ((step.finished_at or 0) - step.started_at) / SECOND
        # A wait may have spent most of that time asleep, when nothing could cancel it.
        pause = CANCELLATION_MARGIN + (min(took, BRANCH_PATIENCE) if is_wait else took)
        resumed = None
        task = run.begin()
        try:
            await asyncio.sleep(pause)
            await run.make_ready()
            if step.result is None:
                await run.vital(run.journal.remove(step))
            else:
                resumed = step.reopened() if is_wait else step._replace(status=Status.DONE)
                await run.vital(run.journal.write(resumed))
        except asyncio.CancelledError as cancellation:
            if not run.is_ending:
                run.raised(cancellation, step.name)
            raise
        finally:
            run.end(task)
        await run.make_ready()
        if resumed is None and not is_wait and self._attempt.row.max_attempts == 1:
            run.fail(Fail(f"step {step.label!r} is not begun again, because max_attempts=1"))
        return resumed

    def _check_may_wait(self, kind: Kind) -> None:
        if (outer := current_step.get()) is not None:
            raise Fail(
                f"job.{kind} is called inside the step {outer!r}, which would hold its slot for "
                "the whole wait. Call that function directly instead of through job.step."
            )
        if (call := self._attempt.call) is not None and not call.has_ended:
            raise Fail(
                f"job.{kind} is called by a plain `def` task, whose thread cannot be put to sleep: "
                "make it an `async def`, and give its blocking code to job.step"
            )
