"""`asyncjobs disable`."""

from argparse import Namespace

from ...admin.wording import task_or_group
from ...core.reenable import Verdict
from .. import terminal
from ..pausing import note_empty_group
from ..target import opened


async def disable(args: Namespace) -> int:
    async with opened(args) as target:
        [handle] = await target.handles([args.task])
        await note_empty_group(target, handle, args.in_group)
        changed = await target.jobs.disable(handle, group=args.in_group)
        verdict = (await target.stored(handle)).verdict
    what = task_or_group(handle, args.in_group)
    terminal.say(
        f"{what} is {'now' if changed else 'already'} disabled: its jobs are kept, and no more "
        "are started."
    )
    if verdict == Verdict.FORCE and args.in_group is None:
        terminal.note(
            "The next sweep will enable it again, because the configured re-enable list forces it "
            f"with a +. End that list (reenable= or JOBS_JOB_REENABLE) with ,{handle} and restart."
        )
    return 0
