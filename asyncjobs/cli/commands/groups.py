"""`asyncjobs groups`."""

from argparse import Namespace

from ...api.as_json import as_json
from ...api.groups import GroupInfo
from ...core.options import LARGEST_INTEGER
from .. import terminal
from ..target import opened

_USUAL_LIMIT = 100


async def groups(args: Namespace) -> int:
    limit = min(args.limit or _USUAL_LIMIT, LARGEST_INTEGER - 1)
    async with opened(args) as target:
        [handle] = await target.handles([args.task])
        found = await target.jobs.groups(handle, limit=limit + 1)
    if args.json:
        print(as_json(found[:limit]))
    elif found:
        header = ("GROUP", "QUEUED", "DELAYED", "RUNNING", "HELD")
        terminal.table([header, *map(_as_row, found[:limit])])
    else:
        terminal.note(f"No group of {handle} has an unfinished job, or is paused or snoozed.")
    if found[limit:] and args.limit is None:
        terminal.note(f"These are the {limit} longest backlogs: see --limit.")
    return 0


def _as_row(group: GroupInfo) -> tuple[object, ...]:
    snoozed = group.snoozed_until and f"snoozed until {terminal.local_time(group.snoozed_until)}"
    held = "paused" if group.paused else snoozed
    return group.name, group.queued, group.delayed, group.running, held
