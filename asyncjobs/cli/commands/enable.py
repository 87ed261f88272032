"""`asyncjobs enable`."""

from argparse import Namespace

from ...admin.wording import task_or_group
from .. import terminal
from ..pausing import note_empty_group
from ..target import opened


async def enable(args: Namespace) -> int:
    async with opened(args) as target:
        [handle] = await target.handles([args.task])
        await note_empty_group(target, handle, args.in_group)
        changed = await target.jobs.enable(handle, group=args.in_group)
        is_task_disabled = (await target.stored(handle)).disabled
    what = task_or_group(handle, args.in_group)
    terminal.say(f"{what} is {'now' if changed else 'already'} enabled.")
    if is_task_disabled:
        terminal.note(f"Its jobs still wait, because {handle} as a whole is disabled.")
    return 0
