"""A workflow's children: storing them, and waiting for them."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ..core import history
from ..core.errors import Fail, InvalidType, InvalidValue, JobFailed
from ..core.model import DONE, LARGEST_ID, STATES, JobFilter, JobRow, NewJob
from ..core.steps import MOST_LEVELS, Kind, StepRow
from ..engine.calls import check_size, new_job
from ..engine.session import Session
from ..engine.using import Call
from ..store.operations.reports import inspection
from ..store.operations.waits import Settled
from ..store.sql import chunks
from .workflow import Workflow


async def run_one(
    workflow: Workflow, session: Session, name: str, call: Call[Any], deadline: int | None = None
) -> Any:
    """The child's result. After `deadline`, which is a duration, it is cancelled."""
    settled = await _wait(workflow, session, name, Kind.RUN, [call], deadline)
    if settled.has_failed:
        step, child = settled.step, settled.child
        state = "cancelled" if child is None else STATES[child.state]
        reason = "it was purged" if child is None else history.last_error(child) or ""
        error = JobFailed(step.first_child or 0, call.definition.handle, state, reason)
        raise workflow.note_error(step, error)
    try:
        return call.definition.signature.decode_result(settled.step.result)
    except InvalidType as error:
        advice = "Keep the class in its return annotation, and retry the job."
        workflow.run.fail(Fail(f"the child {name!r} cannot be read: {error}. {advice}"))


async def run_all(
    workflow: Workflow, session: Session, name: str, calls: Sequence[Call[Any]]
) -> list[JobRow]:
    """The children, once all have ended."""
    step = (await _wait(workflow, session, name, Kind.RUN_ALL, calls)).step
    while True:
        task = workflow.run.begin()
        try:
            children = await workflow.run.vital(_of_step(session, step))
        finally:
            workflow.run.end(task)
        if all(child.state >= DONE for child in children):
            return children
        # An operator has retried one since.
        step = (await workflow.wait(step.reopened())).step


async def _wait(
    workflow: Workflow,
    session: Session,
    name: str,
    kind: Kind,
    calls: Sequence[Call[Any]],
    deadline: int | None = None,
) -> Settled:
    key, step = await workflow.reach(name, kind)
    if step is not None:
        return await workflow.wait(step, deadline=deadline)
    step, task = workflow.new_wait(key, kind), workflow.run.begin()
    try:
        children = await workflow.run.vital(_new_children(session, workflow.run.attempt.row, calls))
    except asyncio.CancelledError:
        workflow.note_cancelled(step)
        raise
    except InvalidValue as error:
        workflow.run.fail(Fail(f"job.{kind}({name!r}) stored no child: {error}"))
    finally:
        workflow.run.end(task)
    await workflow.run.make_ready()
    return await workflow.wait(step, children=children, deadline=deadline)


async def _new_children(session: Session, job: JobRow, calls: Sequence[Call[Any]]) -> list[NewJob]:
    await session.make_ready()
    level = await session.store.read(inspection.level, job.id) if job.parent else 0
    if level + max((call.levels for call in calls), default=0) > MOST_LEVELS:
        raise InvalidValue(
            f"children may be at most {MOST_LEVELS} levels deep. To go on with no end, enqueue "
            "the next job instead of waiting for it."
        )
    children: list[NewJob] = []
    for some in chunks(calls):
        if children:
            await asyncio.sleep(0)
        children += [
            new_job(session.catalog, call.definition, call.arguments, call.options, job.metadata)
            for call in some
        ]
    check_size(children)
    if job.unique_key and any(
        (child.task, child.unique_key) == (job.task, job.unique_key) for child in children
    ):
        raise InvalidValue(
            "the child has the task and the key of its parent, so each would wait for the other"
        )
    return children


async def stored(
    session: Session, parent: int, first: int = 0, last: int = LARGEST_ID
) -> list[JobRow]:
    """A job's children, or those in a range of ids."""
    read, children = session.store.read, []
    for ids in chunks(await read(inspection.children, parent, first, last)):
        children += await read(inspection.find, JobFilter(tuple(ids)), len(ids))
    await session.catalog.load_tasks_of(children)
    return children


async def _of_step(session: Session, step: StepRow) -> list[JobRow]:
    if step.first_child is None or step.last_child is None:
        return []
    return await stored(session, step.job, step.first_child, step.last_child)
