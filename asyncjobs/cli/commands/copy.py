"""`asyncjobs copy`."""

import sys
from argparse import Namespace
from time import monotonic

from ...admin import copying
from ...admin.wording import amount
from ...core.errors import UsageError
from .. import terminal

# In seconds, for a log, in which no line can be overwritten.
_NOTE_EVERY = 5.0


async def copy(args: Namespace) -> int:
    if args.app is not None or args.db is not None:
        raise UsageError("copy takes its two databases from --from and --to, not --app or --db")
    next_note = 0.0

    def show(doing: str, done: int, total: int) -> None:
        nonlocal next_note
        line = f"{doing}: {done:,} of {amount(total, 'row')}"
        if sys.stderr.isatty():
            terminal.status_line(line)
        elif monotonic() > next_note:
            next_note = monotonic() + _NOTE_EVERY
            terminal.note(line)

    copied = await copying.copy(args.source, args.target, show)
    terminal.status_line("")
    terminal.say(
        f"Copied and verified {amount(copied.jobs, 'job')} from {copied.source} to {copied.target}."
    )
    terminal.note("Start the app on the copy. Running both would run each unfinished job twice.")
    return 0
