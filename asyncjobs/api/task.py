"""A task as users hold it: a function that can also be enqueued."""

import asyncio
import copy
import functools
from collections.abc import Coroutine, Iterable, Mapping
from datetime import tzinfo
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, cast

from ..core.errors import InvalidType, InvalidValue, NotStorable
from ..core.options import Duration
from ..engine import from_thread
from ..engine.calls import check_size, current_metadata, new_job
from ..engine.definition import Definition
from ..engine.engine import Engine
from ..engine.grouping import Key
from ..engine.session import Session
from ..engine.using import MOST_AT_ONCE, Call, CallOptions, UsingOptions
from . import schedules
from .job import Job

P = ParamSpec("P")
R = TypeVar("R")

# How long `enqueue_many` may keep the event loop at a time, in seconds.
_SLICE = 0.002


class Task(Generic[P, R]):
    """A registered function, whose jobs return `R`. Calling it calls the function."""

    def __init__(self, engine: Engine, definition: Definition) -> None:
        functools.update_wrapper(cast(Any, self), definition.function, updated=())
        self._engine = engine
        # For the other modules of this package. It is no part of the API.
        self.definition = definition
        self._options = CallOptions(definition.priority)

    def __repr__(self) -> str:
        return f"<Task {self.handle}>"

    @property
    def handle(self) -> str:
        """The name under which its jobs are stored."""
        return self.definition.handle

    @property
    def has_options(self) -> bool:
        """Whether this is a copy on which `using` has changed something."""
        return self._options != CallOptions(self.definition.priority)

    def using(self, **options: Unpack[UsingOptions]) -> Self:
        """A copy with per-call options. Raises `InvalidValue` or `InvalidType`."""
        changed = self._options.changed(self._engine.definitions, options)
        copied = copy.copy(self)
        copied._options = changed  # noqa: SLF001 - an instance of this very class
        return copied

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """A checked call for `job.run` or `using(after=[...])`.

        Raises `InvalidType` or `NotStorable`.
        """
        arguments = self.definition.signature.encode_call(args, kwargs)
        return Call(self.definition, arguments, self._options)

    async def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Store a job. It is on disk when this returns.

        Raises `InvalidType` if the arguments do not fit the function, `NotStorable`, `StoreError`,
        and `UsageError` if the queue is not open. Cancelling the call may still store the job.
        """
        arguments = self.definition.signature.encode_call(args, kwargs)
        session, metadata = self._engine.current(), current_metadata(self._engine.settings)
        # Not through `_store`, whose lists would cost every page a tenth of this call.
        if not session.is_ready:
            await session.make_ready()
        call = new_job(session.catalog, self.definition, arguments, self._options, metadata)
        [row] = await session.enqueuer.enqueue((call,), self._options.connection)
        return Job(session, row)

    def enqueue_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """`enqueue` for threads and scripts, as through `jobs.blocking`.

        Raises what `enqueue` does, and `UsageError` on an event loop's thread.
        """
        from_thread.refuse_on_a_loop("enqueue_sync", "await task.enqueue(...)")
        arguments = self.definition.signature.encode_call(args, kwargs)
        metadata = current_metadata(self._engine.settings)
        if self._options.connection is None:
            return from_thread.call(
                self._engine, lambda session: self._store(session, (arguments,), metadata)
            )[0]
        with from_thread.ready_session(self._engine) as session:
            call = new_job(session.catalog, self.definition, arguments, self._options, metadata)
            [row] = session.enqueuer.enqueue_blocking((call,), self._options.connection)
        return Job(session, row)

    async def enqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> list[Job[R]]:
        """Store one job for each dict of arguments, all or nothing.

        Raises what `enqueue` does, and `InvalidValue` past 250,000 jobs or 64 MiB. Cancelling the
        call may still store them all.
        """
        session = self._engine.current()
        encode = self.definition.signature.encode_named
        encoded: list[str] = []
        clock = session.loop.time
        pause_at = clock() + _SLICE
        for named in calls:
            if len(encoded) == MOST_AT_ONCE:
                raise InvalidValue(
                    f"enqueue_many takes at most {MOST_AT_ONCE:,} jobs, so none was stored: "
                    "call it for each part"
                )
            if type(named) is not dict and not isinstance(named, Mapping):
                raise InvalidType(
                    f"enqueue_many takes a dict of arguments for each job, as in [{{'page': 1}}], "
                    f"but item {len(encoded)} is a {type(named).__name__}"
                )
            try:
                encoded.append(encode(named))
            except (InvalidType, NotStorable) as error:
                raise type(error)(f"item {len(encoded)}: {error}") from None
            if clock() > pause_at:
                await asyncio.sleep(0)
                pause_at = clock() + _SLICE
        if not encoded:
            return []
        if self._options.idempotency_key is not None and len(set(encoded)) > 1:
            raise InvalidValue(
                "an idempotency_key stands for one job, so only the first of these calls would "
                "run, and none was stored. Enqueue each with a key of its own, or give them as "
                "after= to one job that has the key."
            )
        metadata = current_metadata(self._engine.settings)
        return await self._store(self._engine.current(), encoded, metadata)

    async def schedule(
        self,
        key: Key,
        arguments: Mapping[str, Any] | None = None,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | tzinfo | None = None,
    ) -> schedules.ScheduleInfo:
        """Store a schedule that enqueues these arguments. It replaces the one with the same key.

        Raises what `enqueue` does, and `InvalidValue`. Cancelling the call may still store it.
        """
        timing = schedules.checked_timing(cron, every, timezone)
        session = await self._engine.opened()
        return await schedules.put(session, self.definition, self._options, key, arguments, timing)

    async def unschedule(self, key: Key) -> bool:
        """Remove the schedule with this key, but not its jobs. Returns whether there was one."""
        session = await self._engine.opened()
        return await schedules.remove(session, self.definition, self._options, key)

    async def _store(
        self, session: Session, encoded: Iterable[str], metadata: str | None
    ) -> list[Job[R]]:
        if not session.is_ready:
            await session.make_ready()
        definition, options = self.definition, self._options
        calls = [new_job(session.catalog, definition, each, options, metadata) for each in encoded]
        # `new_job` has checked each call with its children.
        if len(calls) > 1:
            check_size(calls)
        return [
            Job(session, row) for row in await session.enqueuer.enqueue(calls, options.connection)
        ]


class AsyncTask(Task[P, R]):
    """A task made from an `async def`."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        return cast(Coroutine[Any, Any, R], self.definition.function(*args, **kwargs))


class ThreadTask(Task[P, R]):
    """A task made from a plain `def`. Its jobs run in threads."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, self.definition.function(*args, **kwargs))
