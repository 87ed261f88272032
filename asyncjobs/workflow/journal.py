"""One attempt's view of what its job has recorded."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from json.encoder import encode_basestring_ascii as quoted

from ..core import json_text
from ..core.errors import Fail, InvalidType, InvalidValue, JobFailed, Snooze
from ..core.model import JobRow
from ..core.options import expected
from ..core.steps import MOST_STEPS, Kind, Status, StepRow
from ..store.base import Store
from ..store.operations import steps
from ..store.operations.steps import Record
from . import step_errors
from .raised import RaisedErrors

# Written as ASCII, a name must fit an entry of PostgreSQL's index.
LONGEST_NAME = 200


class ClaimLost(Exception):
    """The job was taken from this attempt, which can therefore record nothing."""


def stored_name(name: object, what: str) -> str:
    """The name of a step or a signal as JSON."""
    if not isinstance(name, str):
        raise InvalidType(expected(f"the name of {what}", 'a string, such as "charge"', name))
    if not 0 < len(name) <= LONGEST_NAME:
        raise InvalidValue(expected(f"the name of {what}", f"1 to {LONGEST_NAME} characters", name))
    return quoted(name)


class Journal:
    """The job's steps by their stored names, and which of them this run has reached.

    Failures, of steps and of the children of `run_all`, are written only once the job goes on.
    """

    def __init__(self, store: Store, job: JobRow, on_progress: Callable[[], None]) -> None:
        self._store = store
        self._job = job
        self._on_progress = on_progress
        self._reached: set[str] = set()
        self._waits: Counter[str] | None = None
        self.steps: dict[str, StepRow] = {}
        # A job that is claimed for the first time has recorded nothing.
        self.is_loaded = job.claim == 1
        self.unwritten: list[StepRow] = []
        self._writing_failures = asyncio.Lock()
        self.errors = RaisedErrors()

    def load(self, recorded: list[StepRow]) -> None:
        if not self.is_loaded:
            self.steps, self.is_loaded = {step.name: step for step in recorded}, True

    def reach(self, name: str) -> str:
        """Use a step's name. Returns it as stored, and raises `Fail` if it was used before."""
        stored = stored_name(name, "a step")
        if stored in self._reached:
            raise Fail(
                f"the name {name!r} is used twice in one run of this job, and a step is known by "
                f'its name. In a loop, put into it what differs, as in f"send-{{user}}".'
            )
        self._reached.add(stored)
        return stored

    def reach_wait(self, signal: str) -> str:
        """The stored name of a wait, which is known by its first signal and by its number."""
        self._waits = self._waits or Counter()
        self._waits[signal] += 1
        return f"[{signal},{self._waits[signal]}]"

    def recorded(self, name: str, kind: Kind) -> StepRow | None:
        """The step with this stored name. Raises `Fail` if there is no room for a new one."""
        step = self.steps.get(name)
        if step is None:
            if len(self.steps) >= MOST_STEPS or len(self._reached) > MOST_STEPS:
                raise Fail(
                    f"a job records at most {MOST_STEPS:,} steps, so {name} was not begun. Give "
                    "parts of the work to children with job.run or job.run_all, or have the job "
                    "enqueue a new one to go on."
                )
        elif step.kind != kind:
            raise Fail(
                f"{step.label!r} was recorded by job.{step.kind}, but is now a job.{kind}. "
                f"Give the new step another name, as in {step.label + '-2'!r}, and retry the job."
            )
        return step

    async def write(self, step: StepRow) -> None:
        if not await self._record(step):
            raise ClaimLost
        self.stored(step)

    def stored(self, step: StepRow) -> None:
        """Take note of a step that has just been written."""
        self.steps[step.name] = step
        if step.status in (Status.DONE, Status.TIMED_OUT):
            self._on_progress()

    async def write_failures(self) -> None:
        """The job goes on, so a replay must meet the same failures."""
        async with self._writing_failures:
            failures = self.failures_to_write()
            if not all(await asyncio.gather(*map(self._record, failures))):
                raise ClaimLost
            del self.unwritten[: len(failures)]

    def failures_to_write(self) -> list[StepRow]:
        """They count as recorded from now on, since a write that is cancelled may still happen."""
        self.steps |= {step.name: step for step in self.unwritten}
        return [*self.unwritten]

    def steps_behind(self, error: object) -> list[StepRow]:
        """The recorded steps that raised this error, or that made the child which it reports."""
        names = self.errors.names_behind(error)
        if not names and isinstance(error, JobFailed):
            return [step for step in self.steps.values() if step.has_child(error.job_id)]
        return [self.steps[name] for name in names if name in self.steps]

    def stands(self, error: BaseException) -> bool:
        """Whether it comes from a step's error on which the job has acted, and so is replayed."""
        acted_on, children = self.errors.acted_on, self.children_acted_on()
        return not _is_snooze(error) and any(
            (id(each) in acted_on or (isinstance(each, JobFailed) and each.job_id in children))
            and self.steps_behind(each)
            for each in step_errors.causes(error)
        )

    def children_acted_on(self) -> set[int]:
        """Those whose failure a step has followed, so that a retry must not run them again."""
        errors = self.errors.acted_on.values()
        caught = {each.job_id for each in errors if isinstance(each, JobFailed)}
        return caught.union(*(step.unsuccessful_children for step in self.steps.values()))

    def forget(self, error: BaseException) -> Awaitable[None] | None:
        """An error leaves the job, so a retry must take the steps that raised it again."""
        behind = [step for each in step_errors.leaves(error) for step in self.steps_behind(each)]
        sources = step_errors.causes(error)
        # The job's own `Snooze` asks for another try of what it was handling, whatever it has done.
        kept = {} if _is_snooze(error) and not behind else self.errors.acted_on
        handled = [each for source in sources for each in step_errors.causes(source.__context__)]
        sources += [each for each in handled if id(each) not in kept]
        # A wait's timeout stands if it is only a cause, or each retry would wait again, for ever.
        causes = [step for each in sources for step in self.steps_behind(each)]
        behind += [step for step in causes if step.kind == Kind.STEP and step.status != Status.DONE]
        found = {step.name: step for step in behind if step.status != Status.WAITING}
        return self._store.write(steps.forget, self._job, list(found.values())) if found else None

    async def remove(self, step: StepRow) -> None:
        """Make a recorded step new again."""
        await self._store.write(steps.forget, self._job, [step])
        del self.steps[step.name]

    def _record(self, step: StepRow) -> Awaitable[bool]:
        size = json_text.size(step.result)
        return self._store.gather(steps.record, Record(self._job.claim, step), size)


def _is_snooze(error: BaseException) -> bool:
    return all(isinstance(each, Snooze) for each in step_errors.leaves(error))
