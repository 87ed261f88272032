"""A workflow's children: storing them, and waiting for them."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ..core import history, json_text
from ..core.errors import Fail, InvalidType, InvalidValue, JobFailed
from ..core.model import DONE, LARGEST_ID, STATES, JobFilter, JobRow, NewJob
from ..core.steps import MOST_LEVELS, Kind, Status, StepRow
from ..engine.calls import check_keys, check_size, new_job
from ..engine.session import Session
from ..engine.using import Call
from ..store.operations.reports import inspection
from ..store.operations.waits import Settled
from ..store.sql import chunks
from .workflow import Workflow

# So few children are read by id, in queries that all workflows share.
_FEW = 50
_NO_RESUMING = "so a retry cannot resume its parent: enqueue that anew"


async def run_one(
    workflow: Workflow, session: Session, name: str, call: Call[Any], deadline: int | None = None
) -> Any:
    """The child's result. After `deadline`, which is a duration, it is cancelled."""
    settled = await _wait(workflow, session, name, Kind.RUN, [call], deadline)
    if settled.has_failed:
        step, child = settled.step, settled.child
        state = "cancelled" if child is None else STATES[child.state]
        reason = f"it was purged, {_NO_RESUMING}" if child is None else history.last_error(child)
        error = JobFailed(step.first_child or 0, call.definition.handle, state, reason or "")
        raise workflow.note_error(step, error)
    try:
        return call.definition.signature.decode_result(settled.step.result)
    except InvalidType as error:
        advice = "Keep the class in its return annotation, and retry the job."
        workflow.run.fail(Fail(f"the child {name!r} cannot be read: {error}. {advice}"))


async def run_all(
    workflow: Workflow, session: Session, name: str, calls: Sequence[Call[Any]]
) -> list[JobRow]:
    """The children once all have ended, each in the state that the job first went on with."""
    run, step = workflow.run, (await _wait(workflow, session, name, Kind.RUN_ALL, calls)).step
    states = {job: STATES.index(state) for job, state in step.unsuccessful_children.items()}
    while True:
        task = run.begin()
        try:
            found = await run.vital(_of_step(session, step))
        finally:
            run.end(task)
        # An operator may have retried some since.
        children = [
            job._replace(state=states[job.id]) if job.id in states else job for job in found
        ]
        if all(child.state >= DONE for child in children):
            break
        step = (await workflow.wait(step._replace(status=Status.WAITING))).step
    # A deploy may have changed the calls, but then no id is missing from the range.
    if len(children) < min(len(calls), (step.last_child or 0) - (step.first_child or 1) + 1):
        run.fail(Fail(f"a child of {name!r} was purged, {_NO_RESUMING}"))
    if step.result is None and (ended := [job for job in children if job.state != DONE]):
        result = json_text.dumps([[job.id, STATES[job.state]] for job in ended])
        run.journal.unwritten.append(step._replace(result=result))
    return children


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
    ancestors = await session.store.gather_read(inspection.ancestors, job.id) if job.parent else []
    if len(ancestors) + max((call.levels for call in calls), default=0) > MOST_LEVELS:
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
    check_keys(children, {(job.task, job.unique_key), *ancestors})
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
    if step.last_child - step.first_child >= _FEW:
        return await stored(session, step.job, step.first_child, step.last_child)
    ids, read = range(step.first_child, step.last_child + 1), session.store.gather_read
    found = await asyncio.gather(*(read(inspection.by_id, job) for job in ids))
    children = [job for job in found if job is not None and job.parent == step.job]
    await session.catalog.load_tasks_of(children)
    return children
