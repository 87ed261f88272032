"""What `retry` and `cancel` share: choosing jobs by id, task, state and other filters."""

from argparse import Namespace
from collections.abc import Awaitable, Callable

from ..api.job import find
from ..core.errors import JobNotFound, UsageError
from ..core.model import JobFilter
from . import filters, terminal
from .target import Target, each_or_all


async def change_jobs(
    target: Target, change: Callable[..., Awaitable[int]], args: Namespace, example: str
) -> int:
    """Call `change` on the selected jobs, and return how many it changed."""
    ids = tuple({job_id: None for several in args.ids for job_id in several})
    narrowing = filters.of(args)
    if not (ids or args.types or args.states or narrowing):
        raise UsageError(f"say which jobs to {args.command}: by id, --type, or such as {example}")
    handles = await target.handles(args.types)
    named = await find(target.session, JobFilter(ids), len(ids)) if ids else []
    if missing := set(ids).difference(job.id for job in named):
        raise JobNotFound(
            f"there is no job {min(missing)}, so nothing was changed: "
            "`asyncjobs show --list` gives the ids"
        )
    changed = 0
    for handle in each_or_all(handles):
        changed += await change(ids or None, task=handle, state=args.states, **narrowing)
    if changed < len(ids):
        before = {job.id: job.state for job in named}
        for job in await find(target.session, JobFilter(ids), len(ids)):
            if job.state == before[job.id]:
                terminal.note(f"Job {job.id} ({job.task}) is still {job.state}.")
    return changed
