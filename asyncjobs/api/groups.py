"""A task's groups as users see them."""

import json
from dataclasses import dataclass
from datetime import datetime

from ..core.model import to_datetime
from ..store.base import Store
from ..store.operations.lines import groups


@dataclass(frozen=True)
class GroupInfo:
    """A group that has unfinished jobs, or is paused or snoozed, and the number of its jobs."""

    name: str
    queued: int
    delayed: int
    running: int
    paused: bool
    snoozed_until: datetime | None


async def by_backlog(store: Store, task: int, limit: int) -> list[GroupInfo]:
    found = await store.read(groups.backlogs, [task], limit)
    return [info(each, store.clock()) for each in found]


def info(backlog: groups.Backlog, now: int) -> GroupInfo:
    group, queued, delayed, running = backlog
    return GroupInfo(
        json.loads(group.group_key),
        queued,
        delayed,
        running,
        paused=bool(group.paused),
        snoozed_until=to_datetime(group.snoozed_until) if group.snoozed_until > now else None,
    )
