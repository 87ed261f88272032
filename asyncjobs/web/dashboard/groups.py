"""Groups by backlog, of one task or of all."""

from ...api import groups, selection
from ...api.queue import JobQueue
from ...engine.grouping import stored_group
from ...store.operations.lines.groups import backlogs
from ..messages import Reply
from . import paging
from .parameters import Parameters
from .replies import json_reply

PARAMETERS = ("task", "group", "limit")


async def longest(queue: JobQueue, given: Parameters) -> Reply:
    session = await queue.engine.opened()
    catalog, store = session.catalog, session.store
    name, group = given.text("task"), given.text("group")
    limit = paging.limit_of(given, usual=paging.LARGEST_PAGE)
    task = await selection.optional_task(catalog, name)
    tasks = list(await catalog.load()) if task is None else [task]
    group_key = None if group is None else stored_group(group)
    found = await store.read(backlogs, tasks, limit + 1, group_key)
    shown = [
        {"task": catalog.handles[each.group.task], **vars(groups.info(each, store.clock()))}
        for each in found[:limit]
    ]
    more = len(found) > limit
    return json_reply({"groups": shown, "more": more, "task": task and catalog.handles[task]})
