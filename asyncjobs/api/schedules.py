"""Making, removing and listing schedules at run time."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from functools import partial
from typing import Any

from ..core import json_text, options
from ..core.errors import InvalidType, InvalidValue
from ..core.model import to_datetime
from ..core.options import Duration
from ..core.schedule import ScheduleRow, Timing, from_options, from_timing, storable_zone
from ..engine.calls import new_job
from ..engine.catalog import Catalog
from ..engine.definition import Definition
from ..engine.grouping import LONGEST_KEY, Key, key_text
from ..engine.session import Session
from ..engine.using import CallOptions
from ..store.operations import schedules

_EXAMPLE = 'schedule("user-7", {"user": 7}, every=60)'
# The arguments of a whole batch of schedules go into one transaction.
_LONGEST_ARGUMENTS = 16_384


@dataclass(frozen=True)
class ScheduleInfo:
    """A schedule that `task.schedule` made. It has `cron` and `timezone`, or `every`.

    `next_run` is in the past while a tick waits, and `last_job` is the id of its latest job.
    """

    task: str
    key: str
    arguments: dict[str, Any]
    cron: str | None
    timezone: str | None
    every: timedelta | None
    next_run: datetime
    last_job: int | None


def checked_timing(
    cron: str | None, every: Duration | None, timezone: str | tzinfo | None
) -> Timing:
    schedule = from_options(cron, every, storable_zone(timezone))
    if schedule is None:
        raise InvalidValue("schedule() needs cron= or every=, as in cron='0 8 * * *' or every=3600")
    return schedule.timing


async def put(
    session: Session,
    definition: Definition,
    using: CallOptions,
    key: Key,
    arguments: Mapping[str, Any] | None,
    timing: Timing,
) -> ScheduleInfo:
    stored_key, usual = _stored_key(key), CallOptions(definition.priority)
    if replace(using, connection=None) != usual:
        raise InvalidValue(
            "a scheduled job has the options of its task, so schedule() takes only connection= "
            "from using(): give the others to @jobs.task(...)"
        )
    try:
        encoded = definition.signature.encode_named({} if arguments is None else arguments)
    except InvalidType as error:
        raise InvalidType(f"{error}. Give the arguments by name, as in {_EXAMPLE}") from None
    if (size := json_text.size(encoded)) > _LONGEST_ARGUMENTS:
        raise InvalidValue(
            f"these arguments take {size:,} bytes, and a schedule holds at most "
            f"{_LONGEST_ARGUMENTS:,}: pass an id, and let the job look up the rest"
        )
    # Whatever would keep a runner from making its jobs is refused now.
    new_job(session.catalog, definition, encoded, usual, None)
    tasks, schedule = session.catalog.all_ids[definition.handle], from_timing(timing)
    wanted = schedules.Wanted(tasks, stored_key, schedule, encoded)
    if using.connection is None:
        return info(session.catalog, await session.store.gather(schedules.put, wanted, size))
    [row] = await session.store.write_on(using.connection, partial(schedules.put, wanted=[wanted]))
    return info(session.catalog, row)


async def remove(session: Session, definition: Definition, using: CallOptions, key: Key) -> bool:
    tasks = session.catalog.all_ids[definition.handle]
    work = partial(schedules.remove, tasks=tasks, key=_stored_key(key))
    if using.connection is None:
        return bool(await session.store.write(work))
    return bool(await session.store.write_on(using.connection, work))


async def pages(
    session: Session, task: int | None, key: Key | None = None
) -> AsyncIterator[list[ScheduleRow]]:
    """The schedules of a task or of all, some at a time."""
    store, stored_key = session.store, None if key is None else _stored_key(key)
    tasks = await store.read(schedules.tasks_with_any) if task is None else [task]
    stored = await session.catalog.load()
    for each in filter(stored.__contains__, tasks):
        if stored_key is not None:
            yield await store.read(schedules.find, each, stored_key)
            continue
        after = ""
        while rows := await store.read(schedules.page, each, after):
            yield rows
            after = rows[-1].schedule_key or ""


def _stored_key(key: object) -> str:
    text = key_text("a schedule's key", key, f", as in {_EXAMPLE}")
    if not 0 < len(text) <= LONGEST_KEY:
        what = f"1 to {LONGEST_KEY} characters long"
        raise InvalidValue(options.expected("a schedule's key", what, text))
    return json.dumps(text)


def info(catalog: Catalog, row: ScheduleRow) -> ScheduleInfo:
    return ScheduleInfo(
        task=catalog.handles[row.task],
        key=json.loads(row.schedule_key or ""),
        arguments=catalog.decoded(row.task, row.arguments),
        cron=row.cron,
        timezone=row.timezone,
        every=None if row.every is None else timedelta(microseconds=row.every),
        next_run=to_datetime(row.next_tick),
        last_job=row.scheduled_job,
    )
