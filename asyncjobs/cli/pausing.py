"""What `disable` and `enable` share."""

from shlex import quote

from ..api.selection import stored_task
from ..engine.grouping import stored_group
from ..store.operations.lines import groups
from . import terminal
from .target import Target


async def note_empty_group(target: Target, handle: str, group: str | None) -> None:
    """Any name can be paused, so a misspelt one would pass for success."""
    if group is None:
        return
    task = await stored_task(target.session.catalog, handle)
    found = await target.session.store.read(groups.backlogs, [task], 1, stored_group(group))
    if not any(each.queued or each.delayed or each.running for each in found):
        terminal.note(
            f"The group {group!r} has no unfinished job. Names must match exactly: "
            f"`asyncjobs groups {quote(handle)}` lists them."
        )
