"""A job as users hold it."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, Generic, TypeVar, cast

from ..codec import decode_value, encode_value
from ..core import history, json_text, keys, options, transitions
from ..core.errors import InvalidValue, JobFailed, JobNotFound, ResultTimeout, UsageError
from ..core.model import (
    CANCELLED,
    DONE,
    IN_ORDER,
    STATES,
    JobFilter,
    JobRow,
    State,
    optional_datetime,
    to_datetime,
)
from ..core.options import Duration
from ..core.steps import MOST_SIGNALS
from ..engine.session import Session
from ..runtime import current
from ..store.operations import signals, steps
from ..store.operations.maintenance import bulk
from ..store.operations.reports import inspection, searching
from ..store.operations.signals import Delivery, SignalRow
from ..workflow import children
from ..workflow.journal import stored_name
from .steps import Step, in_order, shown

R_co = TypeVar("R_co", covariant=True)

# How long `cancel` waits for a running job to stop.
_CANCEL_PATIENCE = 2.0
_IN_DICT = (
    *("id", "task", "state", "priority", "attempt", "max_attempts", "rescues", "parent"),
    *("group", "unique_key", "idempotency_key", "enqueued_at", "run_at", "started_at"),
    *("finished_at", "waiting_for", "progress", "progress_message", "error", "metadata"),
)


class Job(Generic[R_co]):
    """A snapshot of one stored call of a task. `await jobs.get(job.id)` takes a new one."""

    __slots__ = ("_row", "_session")

    def __init__(self, session: Session, row: JobRow) -> None:
        self._session = session
        self._row = row

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.task} {self.state}>"

    def __eq__(self, other: object) -> bool:
        """Snapshots of the same job are equal."""
        if not isinstance(other, Job):
            return NotImplemented
        return self._identity() == other._identity()

    def _identity(self) -> tuple[int, str]:
        return self.id, self._session.store.name

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def row(self) -> JobRow:
        """The job as it is stored, for the other modules of this package. No part of the API."""
        return self._row

    @property
    def id(self) -> int:
        """Unique in its database, and never reused."""
        return self._row.id

    @property
    def task(self) -> str:
        """The handle of its task."""
        return self._session.catalog.handles[self._row.task]

    @property
    def state(self) -> State:
        """`queued`, `delayed`, `running`, `done`, `failed` or `cancelled`."""
        return STATES[self._row.state]

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that were given, by name. Secret ones are hidden."""
        return self._session.catalog.decoded(self._row.task, self._row.arguments)

    @property
    def priority(self) -> int:
        """Higher runs first."""
        return self._row.priority

    @property
    def attempt(self) -> int:
        """How many attempts it has used, the running one included."""
        return self._row.attempt

    @property
    def max_attempts(self) -> int:
        """How many attempts it may use."""
        return self._row.max_attempts

    @property
    def rescues(self) -> int:
        """How many attempts were lost with their runner. These are not counted in `attempt`."""
        return self._row.rescues

    @property
    def enqueued_at(self) -> datetime:
        """When it was stored, in UTC."""
        return to_datetime(self._row.enqueued_at)

    @property
    def run_at(self) -> datetime:
        """When it is or was due, in UTC. While it waits, when it wakes at the latest."""
        return to_datetime(self._row.due_at or self._row.run_at)

    @property
    def started_at(self) -> datetime | None:
        """When its latest attempt began, in UTC."""
        return optional_datetime(self._row.started_at)

    @property
    def finished_at(self) -> datetime | None:
        """When it ended, in UTC."""
        return optional_datetime(self._row.finished_at)

    @property
    def unique_key(self) -> str | None:
        """The key that merges it with its twins. A long one is given as its hash."""
        row = self._row
        if row.unique_key is None or row.unique_key.startswith(IN_ORDER):
            return None
        has_secrets = self._session.catalog.has_secrets(row.task)
        return keys.shown_key(row.unique_key, has_secrets=has_secrets)

    @property
    def idempotency_key(self) -> str | None:
        """The key that it was stored once for. A long one is given as its hash."""
        return keys.shown_key(self._row.idempotency_key)

    @property
    def group(self) -> str | None:
        """Its group, as text."""
        return _text(self._row.group_key)

    @property
    def waiting_for(self) -> str | None:
        """In words, the signal, the sleep or the children that it waits for."""
        waits = transitions.waits_of(self._row)
        return None if waits is None else waits.words

    @property
    def parent(self) -> int | None:
        """The id of the job that waits for this one."""
        return self._row.parent

    @property
    def progress(self) -> float | None:
        """From 0 to 1: what it last reported, or a waiting parent's share of ended children."""
        return 1.0 if self._row.state == DONE else self._row.progress

    @property
    def progress_message(self) -> str | None:
        """What it last said of its progress, until it is done."""
        return None if self._row.state == DONE else _text(self._row.progress_message)

    @property
    def error(self) -> str | None:
        """Why it last went wrong, unless it has succeeded since."""
        return history.last_error(self._row)

    @property
    def history(self) -> list[history.Event]:
        """How its latest attempts ended, oldest first."""
        return history.events(self._row)

    @property
    def metadata(self) -> dict[str, str]:
        """What the queue's `metadata()` returned when it was enqueued."""
        return cast(dict[str, str], json.loads(self._row.metadata or "{}"))

    def as_dict(self) -> dict[str, Any]:
        """The snapshot as plain JSON, with times in ISO 8601. It needs no task's code.

        Arguments and the result keep their tags, which is the form that `enqueue` takes back
        without loss. Secret arguments are hidden.
        """
        row = self._row
        return {
            **{name: _plain(getattr(self, name)) for name in _IN_DICT},
            # A brief row comes without large arguments.
            "arguments": json.loads(self._session.catalog.shown(row.task, row.arguments) or "null"),
            "result": json.loads(row.result or "null"),
            "history": [
                {name: _plain(value) for name, value in vars(event).items()}
                for event in self.history
            ],
        }

    async def result(self, timeout: Duration | None = None) -> R_co:
        """Wait until the job has ended, in any process, and return what its task returned.

        Raises `JobFailed` if it failed or was cancelled, `JobNotFound` if it was purged,
        `ResultTimeout` after `timeout`, and `UsageError` when called inside a job on one that has
        not ended. Cancelling the wait leaves the job alone.
        """
        seconds = options.optional_seconds("timeout", timeout)
        session = await self._open_session()
        row = await self._ended(session, seconds)
        if row.state != DONE:
            raise JobFailed(row.id, self.task, STATES[row.state], history.last_error(row) or "")
        definition = session.catalog.definitions.get(row.task)
        if definition is None:
            return cast(R_co, decode_value(row.result or "null"))
        return cast(R_co, definition.signature.decode_result(row.result))

    async def cancel(self) -> bool:
        """Cancel the job and its descendants. Returns whether it has ended `cancelled` as a result.

        A running job ends when its code has stopped, for which this waits up to 2 s. The request
        stands after that, but code that returns anyway ends the job `done`. Raises `StoreError`.
        Cancelling the call may still cancel the job.
        """
        session = await self._open_session()
        changed = await bulk.cancel(session.store, JobFilter((self.id,)))
        row = await session.store.gather_read(inspection.by_id, self.id)
        if row is None or row.state >= DONE:
            return bool(changed) and (row is None or row.state == CANCELLED)
        with suppress(TimeoutError):
            ended = await asyncio.wait_for(session.results.wait(self.id), _CANCEL_PATIENCE)
            return ended is None or ended.state == CANCELLED
        return False

    async def children(self) -> "list[Job[Any]]":
        """The jobs that it waits or waited for, in the order given, as they are now.

        Raises `StoreError`. Cancelling the call changes nothing.
        """
        session = await self._open_session()
        return [Job(session, row) for row in await children.stored(session, self.id)]

    async def signal(self, name: str, value: object = None) -> bool:
        """Send it a signal for `wait_for`. It is on disk when this returns.

        Returns `False` if the job has ended. Raises `JobNotFound`, `NotStorable`, `StoreError`, and
        `InvalidValue` if 10,000 signals wait already. Cancelling the call may still send it.
        """
        what = f"the value of the signal {name!r}"
        signal = SignalRow(self.id, stored_name(name, "a signal"), encode_value(value, what))
        session = await self._open_session()
        delivery = await session.store.gather(signals.send, signal, json_text.size(signal.payload))
        if delivery is Delivery.JOB_IS_GONE:
            raise _not_found(self.id)
        if delivery is Delivery.TOO_MANY:
            raise InvalidValue(
                f"job {self.id} has {MOST_SIGNALS:,} signals that it has not received, which is "
                "the limit, so this one was not stored: check that it calls job.wait_for with "
                "these names"
            )
        session.request_claim()
        return delivery is Delivery.STORED

    async def steps(self) -> list[Step]:
        """What it has recorded, in the order of beginning. Raises `StoreError`."""
        session = await self._open_session()
        recorded = await session.store.gather_read(steps.load, self.id)
        return list(map(shown, in_order(recorded)))

    async def watch(self) -> "AsyncIterator[Job[R_co]]":
        """The job now, and after each change of its state or progress, until it has ended.

        Changes in quick succession may come as one. Raises `JobNotFound` if it is purged, and
        `UsageError` if the queue closes.
        """
        session, seen = await self._open_session(), None
        async with aclosing(session.watchers.watch(self.id)) as rows:
            async for row in rows:
                if row is None:
                    raise _not_found(self.id)
                if seen != (seen := (row.state, row.claim, row.progress, row.progress_message)):
                    yield Job(session, row)
                if row.state >= DONE:
                    return

    async def _ended(self, session: Session, timeout: float | None) -> JobRow:
        return await _wait(session, self.id, timeout)

    async def _open_session(self) -> Session:
        session = await self._session.latest()
        # In another database, the same id is another job.
        if session.store.name != self._session.store.name:
            raise UsageError(
                f"job {self.id} is in {self._session.store.name}, but its queue is now open on "
                f"{session.store.name}"
            )
        return session


class EndedChild(Job[R_co]):
    """From `run_all`. Its result is that of the snapshot, so that a replay gets the same."""

    __slots__ = ()

    async def _ended(self, session: Session, timeout: float | None) -> JobRow:
        return self._row


async def get(session: Session, job_id: int) -> Job[Any] | None:
    if (row := await session.store.gather_read(inspection.by_id, job_id)) is None:
        return None
    await session.catalog.load_tasks_of([row])
    return Job(session, row)


async def find(
    session: Session,
    wanted: JobFilter,
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
    brief: bool = False,
) -> list[Job[Any]]:
    rows = await searching.find(session.store, wanted, limit, after, newest_first, brief)
    await session.catalog.load_tasks_of(rows)
    return [Job(session, row) for row in rows]


async def _wait(session: Session, job_id: int, timeout: float | None) -> JobRow:
    """The job once it has ended, or the one that superseded it."""
    in_job = current.in_job()
    deadline = None if timeout is None else session.loop.time() + timeout
    while True:
        row = None
        if not in_job and timeout != 0:
            # An awaited job needs no credit and is not held, so runners look again.
            session.loop.call_soon(session.request_claim)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    row = await session.results.wait(job_id)
        row = row or await session.store.gather_read(inspection.by_id, job_id)
        if row is None:
            raise _not_found(job_id)
        if row.state < DONE and in_job:
            raise UsageError(
                f"a job may not wait for job {job_id}: jobs that wait can fill every slot and "
                "deadlock. Make it a child, with `await job.run(name, task.call(...))`."
            )
        if row.state < DONE:
            raise ResultTimeout(f"job {job_id} has not ended after {timeout:g} s")
        if row.successor is None:
            return row
        job_id = row.successor


def _not_found(job_id: int) -> JobNotFound:
    return JobNotFound(
        f"there is no job {job_id}: it was purged, is older than keep_done, or its transaction has "
        "not committed"
    )


def _text(stored: str | None) -> str | None:
    return None if stored is None else str(json.loads(stored))


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else value
