"""The schedules that were made at run time, a page at a time."""

import json

from ...api import schedules, selection
from ...api.queue import JobQueue
from ...core import options
from ...core.errors import InvalidValue
from ...core.model import SECOND, to_datetime
from ...core.schedule import ScheduleRow
from ...engine.catalog import Catalog
from ...store.operations.reports import viewing
from ..messages import Reply
from . import paging, texts
from .parameters import Parameters, whole_number
from .replies import json_reply

PARAMETERS = ("task", "key", *paging.PARAMETERS)


async def page(queue: JobQueue, given: Parameters) -> Reply:
    session = await queue.engine.opened()
    name, key = given.text("task"), given.key("key")
    task = await selection.optional_task(session.catalog, name)
    await session.catalog.load()

    async def read(start: str | None, limit: int, backwards: bool) -> list[ScheduleRow]:
        if key is not None:
            return [row async for rows in schedules.pages(session, task, key) for row in rows]
        place = None if start is None else _read_place(start)
        return await session.store.read(viewing.schedule_page, task, place, limit, backwards)

    rows, neighbours = await paging.page(given, read, _place)
    return json_reply(
        {
            "schedules": [_shown(session.catalog, row) for row in rows],
            **neighbours,
            "task": task and session.catalog.handles[task],
        }
    )


def _place(row: ScheduleRow) -> str:
    return f"{row.task}:{json.loads(row.schedule_key or '')}"


def _read_place(text: str) -> tuple[int, str]:
    task, colon, key = text.partition(":")
    if not colon:
        raise InvalidValue(options.expected("after or before", "a page's next or previous", text))
    return whole_number("the task of after or before", task), json.dumps(key)


def _shown(catalog: Catalog, row: ScheduleRow) -> dict[str, object]:
    return {
        "task": catalog.handles[row.task],
        "key": json.loads(row.schedule_key or ""),
        "arguments": texts.in_list(catalog.shown(row.task, row.arguments)),
        "cron": row.cron,
        "timezone": row.timezone,
        "every": row.every and row.every / SECOND,
        "next_run": to_datetime(row.next_tick),
        "last_job": row.scheduled_job,
    }
