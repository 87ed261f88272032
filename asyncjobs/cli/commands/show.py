"""`asyncjobs show`."""

from argparse import Namespace
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ...admin.wording import amount
from ...api.as_json import as_json
from ...api.job import Job
from ...api.queue import JobQueue
from ...api.selection import Filters
from ...core.errors import UsageError
from ...core.model import STATES
from .. import filters, one_job, terminal
from ..counts import counts_of, note_other_work, total
from ..listing import Listing, arguments_cell, shortened
from ..target import each_or_all, opened

_LISTED = ("queued", "delayed", "running", "failed")
_USUAL_LIMIT = 100
_PAGE = 500


async def show(args: Namespace) -> int:
    if args.id is not None:
        return await one_job.show(args)
    lists = args.list or args.limit is not None
    if args.group and lists:
        raise UsageError("--group counts jobs, while --list and --limit list them: choose one")
    async with opened(args) as target:
        jobs, handles = target.jobs, await target.handles(args.types)
        narrowing = filters.of(args)
        if lists:
            await _list(jobs, handles, narrowing, args)
            return 0
        counts = await counts_of(jobs, handles, narrowing)
        if args.json:
            wanted = {
                handle: {state: numbers[state] for state in args.states or numbers}
                for handle, numbers in counts.items()
            }
            print(as_json(wanted))
        elif args.group:
            for handle, numbers in counts.items():
                if handles or any(numbers[state] for state in args.states or _LISTED):
                    terminal.say(_grouped(handle, numbers))
        else:
            terminal.say(str(total(counts, args.states or ["queued"])))
            if narrowing and not args.states:
                found = amount(total(counts, STATES), "job")
                terminal.note(f"That counts the queued ones among {found} found: see --list.")
            elif not args.states:
                stored = (await target.session.catalog.load()).values()
                disabled = [task.handle for task in stored if task.disabled]
                note_other_work(counts, [handle for handle in disabled if handle in counts])
    return 0


def _grouped(handle: str, numbers: Mapping[str, int]) -> str:
    active, abandoned = numbers["running"], numbers["failed"]
    return (
        f"{handle}: {numbers['queued']} queued; {active + abandoned} claimed "
        f"({active} active, {abandoned} abandoned); {numbers['delayed']} delayed"
    )


async def _list(
    jobs: JobQueue, handles: Sequence[str], narrowing: Filters, args: Namespace
) -> None:
    # Whoever looks for a job wants it in whatever state it is.
    states, limit = args.states or (STATES if narrowing else _LISTED), args.limit or _USUAL_LIMIT
    # Knowing how many there are saves searching a large table to its end for more.
    matching = None if narrowing else total(await counts_of(jobs, handles), states)
    listing = Listing(("ID", "TASK", "STATE", "ATTEMPTS", "DUE", "ARGUMENTS", "ERROR"), args.json)
    room = limit if matching is None else min(limit, matching)
    for handle in each_or_all(handles):
        async for page in _pages(jobs, narrowing | {"task": handle, "state": states}, room):
            # Another program may have called an argument secret meanwhile.
            await jobs.engine.current().catalog.load()
            listing.add([job.as_dict() for job in page], _as_row)
            room -= len(page)
    listing.end("No job matches." if narrowing else f"No job is {' or '.join(states)}.")
    if args.limit is None and matching is None and not room:
        terminal.note(f"These are the first {limit}: see --limit.")
    elif args.limit is None and (matching or 0) > limit:
        terminal.note(f"These are the first {limit} of {matching:,}: see --limit.")


async def _pages(jobs: JobQueue, wanted: Filters, limit: int) -> AsyncIterator[list[Job[Any]]]:
    after = None
    while limit and (page := await jobs.list(limit=min(limit, _PAGE), after=after, **wanted)):
        yield page
        if len(page) < _PAGE:
            return
        limit, after = limit - len(page), page[-1].id


def _as_row(job: dict[str, Any]) -> tuple[object, ...]:
    return (
        *(job["id"], job["task"], job["state"], f"{job['attempt']}/{job['max_attempts']}"),
        terminal.local_time(datetime.fromisoformat(job["run_at"])),
        arguments_cell(job["arguments"]),
        job["error"] and shortened(job["error"]),
    )
