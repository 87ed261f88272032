"""Sequences: a workflow whose children are other tasks, one after another."""

from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from operator import attrgetter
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
        await job.workflow.run.make_ready()
        passed, failed = await _taken_over(job, steps)
        stored, recorded = await session.catalog.load(), job.workflow.run.journal.steps
        for position, (name, task) in enumerate(steps.items(), 1):
            names = [each + name.removeprefix(task.handle) for each in _handles(task)]
            if any(each in passed for each in names):
                continue
            step_name = next(
                (each for each in names if stored_name(each, "a step") in recorded), name
            )
            step = recorded.get(stored_name(step_name, "a step"))
            is_disabled = stored[session.catalog.ids[task.handle]].disabled
            if is_disabled if step is None else step.kind == Kind.STEP:
                await job.step(step_name, _skip)
                continue
            if step is None:
                # During a deploy, the next run may be in a process that knows only this.
                await job.save_checkpoint((position, task.handle, failed))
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


async def _taken_over(
    job: RunningJob, steps: Mapping[str, Task[[], Any]]
) -> tuple[list[str], list[str]]:
    """The steps that were passed, and that had failed, when the previous release last ran this."""
    # Its checkpoint is a list, and ours a tuple.
    if isinstance(job.checkpoint, list):
        names = [f"(format 1) {job.checkpoint[0]}"]
    else:
        recorded = sorted(job.workflow.run.journal.steps.values(), key=attrgetter("started_at"))
        names = [step.label for step in recorded if step.label.startswith("(format 1)")]
    return await job.step(names[-1], _begun_in_format_1, job, steps) if names else ([], [])


async def _begun_in_format_1(
    job: RunningJob, steps: Mapping[str, Task[[], Any]]
) -> tuple[list[str], list[str]]:
    """The steps that are behind a job of that format, which kept a checkpoint, and the failed."""
    next_index, last_step, failed = job.checkpoint
    renamed = {name: task.handle for task in steps.values() for name in _handles(task)}
    last_step = renamed.get(last_step, last_step)
    # A retry after a failure started over, and kept the earlier children.
    restarts = [event.at for event in job.history if event.outcome == "failed"]
    ran = [each for each in await job.children() if not restarts or each.enqueued_at > restarts[-1]]
    if not ran or ran[-1].task != last_step:
        begun = [*(child.task for child in ran), last_step]
        failed.append(last_step)
    else:
        begun = [child.task for child in ran]
        failed += [last_step] * (ran[-1].state != "done")
    # Steps that were skipped or pruned have left no child, so only their position tells of them.
    passed = list(steps)[:next_index]
    is_unchanged = steps[passed[-1]].handle == last_step and {*_numbered(begun)} <= {*passed}
    return passed if is_unchanged else _numbered(begun), failed


def _handles(task: Task[[], Any]) -> list[str]:
    return [task.handle, *task.definition.aliases]


def _numbered(handles: Iterable[str]) -> list[str]:
    """The names of these steps. A task that comes again gets a number."""
    names, seen = [], Counter[str]()
    for handle in handles:
        seen[handle] += 1
        names.append(handle if seen[handle] == 1 else f"{handle} ({seen[handle]})")
    return names


def _deadline(step: Definition) -> int:
    """A day for waiting, and as long as all the step's attempts may run."""
    running = (step.timeout or LONGEST_SECONDS) * step.max_attempts
    return DEFAULT_DEADLINE + micros(min(running, LONGEST_SECONDS))


def _checked(
    defined: Mapping[str, Definition], name: str, steps: Iterable[object]
) -> dict[str, Task[[], Any]]:
    """The steps by name."""
    found = []
    for step in steps if isinstance(steps, Iterable) else [steps]:
        if not isinstance(step, Task) or defined.get(step.handle) is not step.definition:
            raise InvalidType(expected(f"each step of {name}", "a task of the same queue", step))
        if step.has_options:
            raise InvalidValue(f"the steps of {name} are plain tasks, without using(...)")
        check_takes_no_arguments(step.definition.signature, f"a step of {name}")
        found.append(step)
    if not found:
        raise InvalidValue(f"the sequence {name} has no steps")
    return dict(zip(_numbered(step.handle for step in found), found, strict=True))
