"""From how operators name tasks and jobs to what the store looks for."""

from collections.abc import Iterable
from typing import Any, TypedDict

from ..core import options
from ..core.errors import InvalidType, InvalidValue, TaskNotFound, did_you_mean
from ..core.model import (
    CANCELLED,
    DELAYED,
    DONE,
    FAILED,
    LARGEST_ID,
    QUEUED,
    RUNNING,
    JobFilter,
    state_code,
)
from ..engine.catalog import Catalog
from ..engine.definition import Definition
from ..engine.grouping import Key, stored_group
from ..engine.other_programs import stored_definition
from ..engine.session import Session
from . import criteria
from .job import Job
from .task import Task

TaskName = str | int | Task[..., Any]
States = str | Iterable[str]
JobIds = int | Job[Any] | Iterable[int | Job[Any]]

# The states that a call takes if it names none.
USUALLY_CANCELLED = (QUEUED, DELAYED, RUNNING)
USUALLY_PURGED = (QUEUED, DONE, FAILED, CANCELLED)


class Filters(TypedDict, total=False):
    """Which jobs a call covers. A job must meet them all, and `None` does not narrow."""

    task: TaskName | None
    state: States | None
    group: Key | None
    search: str | None
    where: criteria.Pairs | None
    metadata: criteria.Pairs | None
    key: Key | None
    since: criteria.When | None
    until: criteria.When | None


def usually_retried(*, has_ids: bool) -> tuple[int, ...]:
    return (DELAYED, DONE, FAILED, CANCELLED) if has_ids else (FAILED,)


def job_id(job: object) -> int:
    return (
        job.id
        if isinstance(job, Job)
        else options.integer("a job's id", job, least=0, most=LARGEST_ID)
    )


async def stored_task(catalog: Catalog, task: TaskName) -> int:
    """The id of any task that the database knows. Raises `TaskNotFound`."""
    if isinstance(task, bool) or not isinstance(task, str | int | Task):
        raise InvalidType(options.expected("task", "a task, its handle or its id", task))
    return await catalog.find(task.handle if isinstance(task, Task) else task)


async def optional_task(catalog: Catalog, task: TaskName | None) -> int | None:
    """The same, where `None` stands for every task."""
    return None if task is None else await stored_task(catalog, task)


async def defined_task(catalog: Catalog, task: TaskName) -> str:
    """The handle of a task that this program defines. Raises `TaskNotFound`."""
    task_id = await stored_task(catalog, task)
    handle = catalog.handles[task_id]
    if task_id not in catalog.definitions:
        defined = [definition.handle for definition in catalog.definitions.values()]
        raise TaskNotFound(
            f"the database knows the task {handle}, but this program does not define it"
            f"{did_you_mean(handle, defined)}: import its module first"
        )
    return catalog.definitions[task_id].handle


async def defined_tasks(catalog: Catalog, tasks: TaskName | Iterable[TaskName]) -> set[str]:
    """The same for one task or several."""
    names = [tasks] if isinstance(tasks, str | int | Task) else tasks
    return {await defined_task(catalog, each) for each in names}


async def any_definition(catalog: Catalog, task: TaskName) -> Definition:
    """What enqueues a task: this program's definition, or else one from the stored options."""
    task_id = await stored_task(catalog, task)
    if task_id in catalog.definitions:
        return catalog.definitions[task_id]
    stored = await catalog.load()
    # Looked up again, since it may have been forgotten.
    return stored_definition(stored[await stored_task(catalog, task)])


async def job_filter(
    session: Session,
    filters: Filters,
    ids: JobIds | None = None,
    usual: tuple[int, ...] | None = None,
) -> JobFilter:
    """What the store looks for. `usual` are the states to take if the filters name none."""
    options.refuse_unknown("the filter", filters, Filters.__annotations__)
    task, state, group = filters.get("task"), filters.get("state"), filters.get("group")
    now = session.store.clock()
    since, until = (
        None if given is None else criteria.moment(name, given, now)
        for name, given in (("since", filters.get("since")), ("until", filters.get("until")))
    )
    if since is not None and until is not None and since > until:
        raise InvalidValue("since is later than until, so no job lies between them: swap them")
    return JobFilter(
        ids=None
        if ids is None
        else tuple(map(job_id, ids if isinstance(ids, Iterable) else [ids])),
        states=usual if state is None else _states(state),
        group_key=None if group is None else stored_group(group),
        since=since,
        until=until,
        content=criteria.content(*map(filters.get, ("search", "where", "metadata", "key"))),
        task=await optional_task(session.catalog, task),
    )


def _states(state: States) -> tuple[int, ...]:
    names = state.split(",") if isinstance(state, str) else state
    if not isinstance(names, Iterable):
        raise InvalidType(options.expected("state", "a state's name, or several", state))
    return tuple(dict.fromkeys(map(state_code, names)))
