"""From how operators name tasks and jobs to what the store looks for."""

from collections.abc import Iterable
from typing import Any

from .. import options
from ..errors import InvalidType, TaskNotFound, did_you_mean
from ..job import Job
from ..model import CANCELLED, DONE, FAILED, QUEUED, JobFilter, state_code
from ..session import Session
from ..task import Task

TaskName = str | int | Task[..., Any]
States = str | Iterable[str]
JobIds = int | Job[Any] | Iterable[int | Job[Any]]

LARGEST_ID = 2**63 - 1
USUALLY_PURGED = (QUEUED, DONE, FAILED, CANCELLED)


def job_id(job: object) -> int:
    return (
        job.id
        if isinstance(job, Job)
        else options.integer("a job's id", job, least=0, most=LARGEST_ID)
    )


async def stored_task(session: Session, task: TaskName) -> int:
    """The id of any task that the database knows. Raises `TaskNotFound`."""
    if isinstance(task, bool) or not isinstance(task, str | int | Task):
        raise InvalidType(options.expected("task", "a task, its handle or its id", task))
    return await session.find_task(task.handle if isinstance(task, Task) else task)


async def defined_task(session: Session, task: TaskName) -> str:
    """The handle of a task that this program defines. Raises `TaskNotFound`."""
    handle = session.handles[await stored_task(session, task)]
    if handle not in session.registry.definitions:
        raise TaskNotFound(
            f"the database knows the task {handle}, but this program does not define it"
            f"{did_you_mean(handle, session.registry.definitions)}: import its module first"
        )
    return handle


async def job_filter(
    session: Session,
    ids: JobIds | None,
    task: TaskName | None,
    state: States | None,
    default_states: tuple[int, ...] | None = None,
) -> JobFilter:
    states = default_states
    if state is not None:
        names = state.split(",") if isinstance(state, str) else state
        if not isinstance(names, Iterable):
            raise InvalidType(options.expected("state", "a state's name, or several", state))
        states = tuple(dict.fromkeys(map(state_code, names)))
    return JobFilter(
        ids=None
        if ids is None
        else tuple(map(job_id, ids if isinstance(ids, Iterable) else [ids])),
        task=None if task is None else await stored_task(session, task),
        states=states,
    )
