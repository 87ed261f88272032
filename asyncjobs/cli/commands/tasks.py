"""`asyncjobs tasks`."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from ...admin.status import ClaimInfo, TaskInfo
from ...admin.wording import amount
from ...api import schedules
from ...api.as_json import as_json
from ...api.selection import stored_task
from ...core import reenable
from ...core.errors import UsageError
from ...core.schedule import ScheduleRow
from ...engine.catalog import Catalog
from ...web import settings
from ...web.dashboard.urls import signed_url, with_handles
from .. import terminal
from ..listing import Listing, arguments_cell
from ..target import TOKEN_VARIABLE, Target, opened


async def tasks(args: Namespace) -> int:
    if args.actions is not None and not args.urls:
        raise UsageError("--actions goes with --urls; to apply a list, use `asyncjobs reenable`")
    if args.urls and args.schedules is not None:
        raise UsageError("--urls and --schedules print different lists: choose one")
    async with opened(args, prefers_app=args.urls) as target:
        if args.schedules is not None:
            await _list_schedules(target, args.schedules, args.json)
            return 0
        found = await target.jobs.tasks()
    if args.urls:
        urls = _urls(target, found, args.actions)
        if args.json:
            print(as_json(urls))
        else:
            terminal.table([*urls["run"].items(), ("(re-enable)", urls["reenable"])])
    elif args.json:
        print(as_json([_as_data(task) for task in found]))
    else:
        header = ("ID", "HANDLE", "STATUS", "QUEUED", "LAST RUN", "LAST RESULT", "NEXT RUN")
        terminal.table([header, *map(_as_row, found)])
        for line in (line for task in found for line in _running_where(task)):
            terminal.say(line)
        for task in found:
            if task.schedules:
                made = f"{amount(task.schedules, 'schedule')} made at run time"
                terminal.say(f"{task.handle}: {made}, which --schedules lists")
    return 0


async def _list_schedules(target: Target, name: str, wants_json: bool) -> None:
    catalog = target.session.catalog
    task = await stored_task(catalog, name) if name else None
    listing = Listing(("TASK", "KEY", "SCHEDULE", "NEXT RUN", "LAST JOB", "ARGUMENTS"), wants_json)
    async for page in schedules.pages(target.session, task):
        listing.add([_schedule_as_data(catalog, row) for row in page], _schedule_as_row)
    listing.end("No schedule was made at run time.")


def _schedule_as_data(catalog: Catalog, row: ScheduleRow) -> dict[str, Any]:
    info = schedules.info(catalog, row)
    every = info.every and info.every.total_seconds()
    return vars(info) | {
        "arguments": json.loads(catalog.shown(row.task, row.arguments)),
        "every": every,
    }


def _schedule_as_row(data: dict[str, Any]) -> tuple[object, ...]:
    timing = "{cron} {timezone}" if data["cron"] else "every {every:.12g} s"
    return (
        *(data["task"], data["key"], timing.format_map(data)),
        *(terminal.local_time(data["next_run"]), data["last_job"]),
        arguments_cell(data["arguments"]),
    )


def _as_row(task: TaskInfo) -> tuple[object, ...]:
    last_run, next_run = map(terminal.local_time, (task.last_run, task.next_run))
    queued = task.counts["queued"]
    return task.id, task.handle, task.status, queued, last_run, task.last_result, next_run


def _as_data(task: TaskInfo) -> dict[str, object]:
    running = [
        {
            "job": claim.job_id,
            "since": claim.since,
            "host": claim.runner and claim.runner.host,
            "pid": claim.runner and claim.runner.pid,
            "alive": claim.runner is not None and claim.runner.alive,
            "stuck": claim.stuck,
        }
        for claim in task.running
    ]
    return {**vars(task), "running": running}


def _running_where(task: TaskInfo) -> Iterator[str]:
    """A line for each runner that holds jobs of the task."""
    by_runner: dict[int | None, list[ClaimInfo]] = {}
    for claim in task.running:
        by_runner.setdefault(claim.runner.id if claim.runner else None, []).append(claim)
    for claims in by_runner.values():
        runner, since = claims[0].runner, min(claim.since for claim in claims)
        where = "a runner that has shut down"
        if runner is not None:
            health = "frozen" if any(claim.stuck for claim in claims) else "alive"
            where = f"process {runner.pid} on {runner.host} ({health if runner.alive else 'dead'})"
        running = f"{amount(len(claims), 'job')} running since {terminal.local_time(since)}"
        yield f"{task.handle}: {running} in {where}"


def _urls(target: Target, found: Sequence[TaskInfo], actions: str | None) -> dict[str, Any]:
    checked = settings.check("tasks", target.web_options())
    token, prefix = checked.admin_token, target.mount + checked.prefix
    if token is None:
        raise UsageError(
            "URLs are signed with the admin token: name an app that has an admin_token with "
            f"--app, or set {TOKEN_VARIABLE}"
        )
    if actions is not None:
        handles = {task.id: task.handle for task in found}
        selection = reenable.parse(actions).select(handles)
        actions = with_handles(actions, handles)
        for message in selection.skipped:
            terminal.note(f"It will skip a name: {message}")
    return {
        "run": {
            task.handle: prefix + signed_url(token, f"/tasks/{task.handle}/run") for task in found
        },
        "reenable": prefix + signed_url(token, "/reenable", actions),
    }
