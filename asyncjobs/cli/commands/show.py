"""`asyncjobs show`."""

import json
from argparse import Namespace
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from ...api.as_json import as_json, job_details
from ...api.job import Job
from ...api.queue import JobQueue
from ...core.errors import UsageError
from ...engine.catalog import Catalog
from .. import terminal
from ..counts import Counts, counts_of, note_other_work, total
from ..listing import Listing, arguments_cell, shortened
from ..target import each_or_all, opened

_LISTED = ("queued", "delayed", "running", "failed")
_USUAL_LIMIT = 100
_PAGE = 500


async def show(args: Namespace) -> int:
    lists = args.list or args.limit is not None
    if args.group and lists:
        raise UsageError("--group counts jobs, while --list and --limit list them: choose one")
    async with opened(args) as target:
        jobs, handles = target.jobs, await target.handles(args.types)
        counts = await counts_of(jobs, handles)
        if lists:
            await _list(jobs, handles, counts, args)
        elif args.json:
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
            if not args.states:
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


async def _list(jobs: JobQueue, handles: Sequence[str], counts: Counts, args: Namespace) -> None:
    states, limit = args.states or _LISTED, args.limit or _USUAL_LIMIT
    matching, catalog = total(counts, states), jobs.engine.current().catalog
    listing = Listing(("ID", "TASK", "STATE", "ATTEMPTS", "DUE", "ARGUMENTS", "ERROR"), args.json)
    # Knowing how many there are saves searching a large table to its end for more.
    async for page in _pages(jobs, handles, states, min(limit, matching)):
        await catalog.load()
        listing.add([_as_data(catalog, job) for job in page], _as_row)
    listing.end(f"No job is {' or '.join(states)}.")
    if matching > limit and args.limit is None:
        terminal.note(f"These are the first {limit} of {matching:,}: see --limit.")


async def _pages(
    jobs: JobQueue, handles: Sequence[str], states: Sequence[str], limit: int
) -> AsyncIterator[list[Job[Any]]]:
    for handle in each_or_all(handles):
        after = None
        while limit and (
            page := await jobs.list(task=handle, state=states, limit=min(limit, _PAGE), after=after)
        ):
            yield page
            limit, after = limit - len(page), page[-1].id


def _as_data(catalog: Catalog, job: Job[Any]) -> dict[str, Any]:
    # With their tags, which is the form that `enqueue` takes back without loss.
    return job_details(job) | {
        "arguments": json.loads(catalog.shown(job.row.task, job.row.arguments))
    }


def _as_row(job: dict[str, Any]) -> tuple[object, ...]:
    return (
        *(job["id"], job["task"], job["state"], f"{job['attempt']}/{job['max_attempts']}"),
        terminal.local_time(job["run_at"]),
        arguments_cell(job["arguments"]),
        job["error"] and shortened(job["error"]),
    )
