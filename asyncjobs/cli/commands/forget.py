"""`asyncjobs forget`."""

from argparse import Namespace

from ...admin.wording import amount
from .. import terminal
from ..target import opened


async def forget(args: Namespace) -> int:
    async with opened(args) as target:
        [handle] = await target.handles([args.task])
        deleted = await target.jobs.forget(args.task)
    terminal.say(f"Forgot {handle}, and deleted {amount(deleted, 'ended job')}.")
    return 0
