"""Sequences: a workflow whose children are other tasks, one after another."""

from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any

from ..core.errors import InvalidType, InvalidValue, JobFailed
from ..core.model import DEFAULT_DEADLINE, micros
from ..core.options import LONGEST_SECONDS, expected
from ..core.steps import Kind
from ..engine.definition import Definition, check_takes_no_arguments
from ..engine.engine import Engine
from ..workflow import children
from ..workflow.journal import stored_name
from ..workflow.step_errors import StartOver
from .running_job import RunningJob, current_job
from .task import Task


def stepping_through(
    engine: Engine, name: str, given: Iterable[object]
) -> Callable[[], Coroutine[Any, Any, None]]:
    """The function of a sequence. Each step is known by its task's handle."""
    steps = _checked(engine.definitions, name, given)

    async def run_steps() -> None:
        job, session = current_job(), await engine.opened()
        passed: list[str] = []
        failed: list[str] = []
        if job.checkpoint:
            passed, failed = await job.step("(format 1)", _begun_in_format_1, job, list(steps))
        await job.workflow.run.make_ready()
        stored, recorded = await session.catalog.load(), job.workflow.run.journal.steps
        for step_name, task in steps.items():
            if step_name in passed:
                continue
            step = recorded.get(stored_name(step_name, "a step"))
            is_disabled = stored[session.catalog.ids[task.handle]].disabled
            if is_disabled if step is None else step.kind == Kind.STEP:
                await job.step(step_name, _skip)
                continue
            try:
                deadline = _deadline(task.definition)
                await children.run_one(job.workflow, session, step_name, task.call(), deadline)
            except JobFailed:
                failed.append(task.handle)
        if failed:
            raise StartOver(f"these steps did not succeed: {', '.join(failed)}")

    return run_steps


async def _skip() -> str:
    return "skipped, since it was disabled"


async def _begun_in_format_1(job: RunningJob, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The steps that are behind a job of that format, which kept a checkpoint, and the failed."""
    next_index, last_step, failed = job.checkpoint
    stored = await job.children()
    if not stored or stored[-1].task != last_step or stored[-1].state != "done":
        failed.append(last_step)
    passed = list(names[:next_index])
    if not passed or passed[-1].partition(" ")[0] != last_step:
        # The steps have changed since.
        ran = {child.task for child in stored}
        passed = [name for name in names if name in ran]
    return passed, failed


def _deadline(step: Definition) -> int:
    """A day for waiting, and as long as all the step's attempts may run."""
    running = (step.timeout or LONGEST_SECONDS) * step.max_attempts
    return DEFAULT_DEADLINE + micros(min(running, LONGEST_SECONDS))


def _checked(
    defined: Mapping[str, Definition], name: str, steps: Iterable[object]
) -> dict[str, Task[[], Any]]:
    """The steps by name. A task that comes again gets a number."""
    found, seen = {}, Counter[str]()
    for step in steps if isinstance(steps, Iterable) else [steps]:
        if not isinstance(step, Task) or defined.get(step.handle) is not step.definition:
            raise InvalidType(expected(f"each step of {name}", "a task of the same queue", step))
        if step.has_options:
            raise InvalidValue(f"the steps of {name} are plain tasks, without using(...)")
        check_takes_no_arguments(step.definition.signature, f"a step of {name}")
        seen[step.handle] += 1
        found[step.handle + f" ({seen[step.handle]})" * (seen[step.handle] > 1)] = step
    if not found:
        raise InvalidValue(f"the sequence {name} has no steps")
    return found
