"""`JobQueue`: it owns the tasks, and is the front for everything else."""

import builtins
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self, Unpack, overload

from ..admin import forgetting, statistics, status
from ..admin.doctor import Finding, diagnose
from ..core import options, reenable
from ..core.errors import InvalidValue
from ..core.options import Duration
from ..engine import from_thread
from ..engine.definition import Definition, TaskOptions, define
from ..engine.engine import Engine
from ..engine.grouping import Key, stored_group
from ..engine.settings import (
    Middleware,
    Settings,
    check_middlewares,
    check_processes,
    parse_reenable,
)
from ..engine.using import UsingOptions
from ..runner import rescue
from ..runner.run import AttemptReport, RunReport, run
from ..store import Database
from ..store.operations import tasks
from ..store.operations.lines import groups
from ..store.operations.maintenance import bulk, retrying
from . import criteria, job, schedules, selection, sequences
from .failure_handlers import Handler, HandlerOptions, define_handler
from .groups import GroupInfo, by_backlog
from .job import Job
from .running_job import RunningJob
from .schedules import ScheduleInfo
from .selection import Filters, JobIds, TaskName
from .task import AsyncTask, P, R, Task, ThreadTask


class _Decorator(Protocol):
    """The type of `jobs.task(...)` when it is given only options."""

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> ThreadTask[P, R]: ...


class JobQueue:
    """A durable queue in a SQLite file or a PostgreSQL database. It does no I/O until opened.

    A wrong option raises `InvalidValue` or `InvalidType`. The async methods also raise
    `UsageError` when the queue is not open, `StoreError` when the database cannot be used, and
    `TaskNotFound` for an unknown task. Cancelling one that changes something may still change it.
    """

    def __init__(
        self,
        database: Database | None = None,
        *,
        concurrency: int = 100,
        threads: int = 4,
        processes: int | None = None,
        reenable: str | Iterable[str] | None = None,
        durability: str = "full",
        keep_done: Duration | None = 86400,
        grace: Duration = 5,
        middlewares: Iterable[Middleware] = (),
        metadata: Callable[[], Mapping[str, str] | None] | None = None,
    ) -> None:
        options.callable_or_none("metadata", metadata, "a function that returns a dict of strings")
        settings = Settings(
            concurrency=options.integer("concurrency", concurrency),
            threads=options.integer("threads", threads),
            processes=check_processes(processes),
            reenable=None if reenable is None else parse_reenable("reenable", reenable),
            durability=options.choice("durability", durability, ("full", "normal")),
            keep_done=options.optional_seconds("keep_done", keep_done),
            grace=options.seconds("grace", grace),
            middlewares=check_middlewares(middlewares),
            metadata=metadata,
        )
        # For the adapters and commands of this package. It is no part of the API.
        self.engine = Engine(settings)
        self._tasks: dict[str, Task[..., Any]] = {}
        self.database = database

    @classmethod
    def existing(cls, database: Database) -> Self:
        """A queue for looking after a database: opening it never creates or migrates one."""
        queue = cls(database)
        queue.engine.require_existing()
        return queue

    @property
    def database(self) -> Database | None:
        """A file name or a `postgresql://` URL. Changing it while open raises `UsageError`."""
        return self.engine.database

    @database.setter
    def database(self, database: Database | None) -> None:
        self.engine.set_database(database)

    async def __aenter__(self) -> Self:
        """Open the queue for enqueueing and inspection. This runs nothing, and may be nested."""
        await self.engine.acquire()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.engine.release(self.engine.current())

    def blocking(self, awaitable: Awaitable[R]) -> R:
        """From a thread or a script, the result of an async call: `jobs.blocking(jobs.get(7))`.

        It goes through the open queue, or else through one that is kept open in the background.
        Raises what the call does, and `UsageError` on an event loop's thread.
        """
        return from_thread.result_of(self.engine, awaitable)

    @overload
    def task(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> AsyncTask[P, R]: ...
    @overload
    def task(
        self, function: Callable[P, R], /, **options: Unpack[TaskOptions]
    ) -> ThreadTask[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> _Decorator: ...
    def task(
        self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]
    ) -> Any:
        """Register a function as a task: `@jobs.task`, or `@jobs.task(max_attempts=5)`."""
        if function is None:
            return lambda function: self._add(define(function, options))
        return self._add(define(function, options))

    def sequence(
        self, name: str, steps: Iterable[Task[[], Any]], /, **options: Unpack[TaskOptions]
    ) -> Task[[], None]:
        """Register a task that runs `steps` in order, and fails if any of them did."""
        function = sequences.stepping_through(self.engine, name, steps)
        return self._add(define(function, {**options, "name": name}))

    @overload
    def on_failure(
        self, /, *tasks: Task[..., Any] | str, **options: Unpack[HandlerOptions]
    ) -> Callable[[Handler], Task[..., Any]]: ...
    @overload
    def on_failure(self, handler: Handler, /) -> Task[..., Any]: ...
    def on_failure(self, /, *given: Any, **options: Unpack[HandlerOptions]) -> Any:
        """Register `async def handler(job)` as a task that runs once for each job that fails.

        `@jobs.on_failure` is for all tasks, and `@jobs.on_failure(task, ...)` for those named.
        """
        if len(given) == 1 and callable(given[0]) and not isinstance(given[0], Task):
            return self.on_failure(**options)(given[0])
        return lambda handler: self._add(define_handler(self.engine, handler, given, options))

    async def enqueue(
        self,
        task: TaskName,
        arguments: Mapping[str, Any] | None = None,
        **using: Unpack[UsingOptions],
    ) -> Job[Any]:
        """Enqueue a task by handle or id, with the options of `using`. Raises as `Task.enqueue`.

        The task may be another program's. A queue from `existing` opens for the call if need be.
        """
        async with nullcontext() if self.engine.may_create else self:
            definition = await selection.any_definition((await self.engine.opened()).catalog, task)
            named = {} if arguments is None else arguments
            # Checked here, so that an error does not speak of an item in a list.
            definition.signature.encode_named(named)
            found = self._tasks.get(definition.handle) or Task(self.engine, definition)
            return (await found.using(**using).enqueue_many([named]))[0]

    async def run(
        self,
        *,
        max_jobs: int | None = None,
        max_time: Duration | None = None,
        tasks: TaskName | Iterable[TaskName] | None = None,
        wait: bool = False,
        throttle: bool = True,
        on_attempt: Callable[[AttemptReport], None] | None = None,
    ) -> RunReport:
        """Run jobs until nothing is ready or running here, or with `wait` until cancelled.

        At a limit it stops claiming and lets running jobs finish. Cancelling it is a clean
        shutdown. It opens the queue if that is closed. `throttle=False` ignores `rate_limit`.
        """
        options.callable_or_none("on_attempt", on_attempt, "a function")
        max_jobs = None if max_jobs is None else options.integer("max_jobs", max_jobs, least=0)
        seconds = options.optional_seconds("max_time", max_time)
        session = await self.engine.acquire()
        try:
            catalog = session.catalog
            handles = None if tasks is None else await selection.defined_tasks(catalog, tasks)
            return await run(
                session,
                self.engine.settings,
                partial(RunningJob, session),
                max_jobs=max_jobs,
                max_time=seconds,
                handles=handles,
                wait=wait,
                throttle=throttle,
                on_attempt=on_attempt,
            )
        finally:
            await self.engine.release(session)

    async def get(self, id: int) -> Job[Any] | None:
        """The job with this id, or `None`."""
        return await job.get(await self.engine.opened(), selection.job_id(id))

    async def list(
        self,
        *,
        parent: int | None = None,
        limit: int = 100,
        after: int | None = None,
        newest_first: bool = False,
        **filters: Unpack[Filters],
    ) -> builtins.list[Job[Any]]:
        """Jobs, oldest first. For the next page, pass the last job's id as `after`."""
        session = await self.engine.opened()
        wanted = await selection.job_filter(session, filters)
        if parent is not None:
            wanted = replace(wanted, parent=selection.job_id(parent))
        start = None if after is None else selection.job_id(after)
        return await job.find(
            session, wanted, options.integer("limit", limit, least=0), start, newest_first
        )

    async def counts(self) -> dict[str, dict[str, int]]:
        """The number of jobs in each of the six states, for each task's handle."""
        return await status.counts((await self.engine.opened()).store)

    async def tasks(self) -> builtins.list[status.TaskInfo]:
        """Every task that the database knows, with its status."""
        return (await status.status((await self.engine.opened()).store)).tasks

    async def stats(
        self,
        task: TaskName | None = None,
        since: criteria.When = 86400,
        *,
        interval: Duration | None = None,
    ) -> statistics.Stats:
        """What happened to one task or to all, since a time or in so many seconds until now.

        The intervals are minutes, or for more than two days hours, unless `interval` is longer.
        """
        session = await self.engine.opened()
        task_id = await selection.optional_task(session.catalog, task)
        start = criteria.moment("since", since, session.store.clock())
        return await statistics.stats(session.store, task_id, start, interval)

    async def schedules(
        self, task: TaskName | None = None, *, key: Key | None = None
    ) -> builtins.list[ScheduleInfo]:
        """The schedules that `task.schedule` made, or only those of a task or with a key."""
        session = await self.engine.opened()
        task_id = await selection.optional_task(session.catalog, task)
        pages = schedules.pages(session, task_id, key)
        return [schedules.info(session.catalog, row) async for page in pages for row in page]

    async def doctor(self) -> builtins.list[Finding]:
        """Why jobs are waiting, each reason with its fix. A healthy queue has no findings."""
        session = await self.engine.opened()
        return await diagnose(session.store, await status.status(session.store))

    async def groups(self, task: TaskName, *, limit: int = 100) -> builtins.list[GroupInfo]:
        """A task's groups that have unfinished jobs or are held back, longest backlog first."""
        session = await self.engine.opened()
        task_id = await selection.stored_task(session.catalog, task)
        return await by_backlog(session.store, task_id, options.integer("limit", limit, least=0))

    async def disable(self, task: TaskName, *, group: Key | None = None) -> bool:
        """Pause a task, or one group of it: no job is claimed. Returns whether that is new."""
        return await self._set_disabled(task, group, True)

    async def enable(self, task: TaskName, *, group: Key | None = None) -> bool:
        """Undo `disable`. Returns whether the task or the group was disabled."""
        return await self._set_disabled(task, group, False)

    async def forget(self, task: TaskName) -> int:
        """Remove a task that the code no longer has. Returns how many ended jobs went with it.

        Raises `InvalidValue` while a live runner defines it, or while it has an unfinished job.
        """
        session = await self.engine.opened()
        task_id = await selection.stored_task(session.catalog, task)
        return await forgetting.forget(session, task_id, task if isinstance(task, str) else "")

    async def reenable(
        self, actions: str | Iterable[str] | None = None, *, dry_run: bool = False
    ) -> rescue.ReenableReport:
        """Apply a re-enable list once, or without one the stored verdicts, as a sweep does."""
        parsed = None if actions is None else reenable.parse(actions)
        session = await self.engine.opened()
        return await rescue.reenable(
            session.store, parsed, on_change=session.request_claim, dry_run=dry_run
        )

    async def retry(self, ids: JobIds | None = None, **filters: Unpack[Filters]) -> int:
        """Queue jobs again under their ids, with fresh attempts. Returns how many.

        Without ids or a state it takes failed jobs. A delayed job just stops waiting, and a
        workflow resumes.
        """
        session = await self.engine.opened()
        usual = selection.usually_retried(has_ids=ids is not None)
        wanted = await selection.job_filter(session, filters, ids, usual)
        return await retrying.retry(session.store, wanted)

    async def cancel(self, ids: JobIds | None = None, **filters: Unpack[Filters]) -> int:
        """Cancel jobs. Returns how many. A running job ends once its runner has stopped it."""
        if ids is None and all(each is None for each in filters.values()):
            raise InvalidValue(
                "cancel() needs ids, a task, a state or another filter, so as not to cancel "
                "everything"
            )
        session = await self.engine.opened()
        wanted = await selection.job_filter(session, filters, ids, selection.USUALLY_CANCELLED)
        return await bulk.cancel(session.store, wanted)

    async def purge(
        self, *, up_to: int | None = None, dry_run: bool = False, **filters: Unpack[Filters]
    ) -> int:
        """Delete jobs and say how many: by default the queued, done, failed and cancelled ones.

        `up_to` spares every job with a higher id.
        """
        session = await self.engine.opened()
        wanted = await selection.job_filter(session, filters, usual=selection.USUALLY_PURGED)
        if up_to is not None:
            wanted = replace(wanted, up_to=selection.job_id(up_to))
        if dry_run:
            return await bulk.count_purgeable(session.store, wanted)
        return await bulk.purge(session.store, wanted)

    def _add(self, definition: Definition) -> Task[..., Any]:
        definition = self.engine.add(definition)
        kind = ThreadTask if definition.is_plain else AsyncTask
        task = self._tasks[definition.handle] = kind(self.engine, definition)
        return task

    async def _set_disabled(self, task: TaskName, group: Key | None, disabled: bool) -> bool:
        session = await self.engine.opened()
        task_id, write = await selection.stored_task(session.catalog, task), session.store.write
        changed = await (
            write(tasks.set_disabled, [task_id], disabled)
            if group is None
            else write(groups.set_paused, task_id, stored_group(group), disabled)
        )
        session.request_claim()
        return bool(changed)
