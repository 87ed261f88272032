"""`asyncjobs purge`."""

import asyncio
import sys
from argparse import Namespace

from ...admin.wording import amount
from ...api.selection import USUALLY_PURGED
from ...core.errors import UsageError
from ...core.model import STATES
from .. import filters, terminal
from ..counts import counts_of, total
from ..target import each_or_all, opened


async def purge(args: Namespace) -> int:
    states = list(dict.fromkeys(args.states or (STATES[state] for state in USUALLY_PURGED)))
    async with opened(args) as target:
        handles, narrowing = await target.handles(args.types), filters.of(args)
        # Jobs that arrive while the question is open were not agreed to.
        newest = max(
            (job.id for job in await target.jobs.list(limit=1, newest_first=True)), default=0
        )
        counts = await counts_of(target.jobs, handles, narrowing)
        if not (matching := total(counts, states)):
            terminal.say(f"Nothing to delete: no such job is {' or '.join(states)}.")
            return 0
        parts = [f"{number:,} {state}" for state in states if (number := total(counts, [state]))]
        scope = f" of {', '.join(handles)}" if handles else ""
        terminal.note(f"This deletes {amount(matching, 'job')}{scope}: {', '.join(parts)}.")
        if not args.yes and not await _confirmed():
            terminal.say("Nothing was deleted.")
            return 0
        # A state that had no job was not shown, so nobody has agreed to lose what it has now.
        shown = [state for state in states if total(counts, [state])]
        deleted = [
            await target.jobs.purge(up_to=newest, **narrowing | {"task": each, "state": shown})
            for each in each_or_all(handles)
        ]
    terminal.say(f"Deleted {amount(sum(deleted), 'job')}.")
    if sum(deleted) < matching:
        terminal.note("The others have changed since, or are children that a parent may yet read.")
    return 0


async def _confirmed() -> bool:
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.isatty():
        # Reading at once would block the loop, and with it Ctrl-C.
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(sys.stdin)
    else:
        terminal.note("")
    answer = sys.stdin.readline()
    if not answer:
        raise UsageError("nobody answered, so nothing was deleted: add --yes to go ahead unasked")
    return answer.strip().lower() in ("y", "yes")
