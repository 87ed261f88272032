"""`asyncjobs run`."""

import asyncio
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from ...admin.obstacles import Obstacle, obstacle
from ...admin.status import TaskInfo
from ...admin.wording import amount
from ...api.selection import defined_task
from ...core.errors import Error
from .. import run_processes, stopping, terminal
from ..run_report import DIED, Attempted, Ended, Report
from ..target import Target, opened

_CAUSES = {
    Obstacle.DISABLED: "the task is disabled; see `asyncjobs enable`",
    Obstacle.UNKNOWN_TASK: "this app does not define the task",
    Obstacle.MANUAL: "the task is manual; name it with --type",
    Obstacle.CONCURRENCY: "its concurrency is in use; --wait waits for that",
    Obstacle.RATE_LIMIT: (
        "its rate_limit is used up; --wait waits for it, and --nothrottle ignores it"
    ),
    None: "their keys are in use or their groups are held back; see `asyncjobs doctor`",
}


async def run(args: Namespace) -> int:
    if args.parent_socket is not None:
        return await _run_for_parent(args)
    with (
        stopping.on_signal() as stop,
        terminal.reserved_stdout() if args.result == "json" else nullcontext() as json_file,
    ):
        report = Report(json_file)
        async with opened(args, needs_code=True) as target:
            progress = asyncio.create_task(report.show_progress())
            try:
                if args.procs == 1:
                    target.make_room(args)
                    async with target.started():
                        ended = await _run_here(target, args, stop, report.add)
                else:
                    for name in args.types or ():
                        await defined_task(target.session.catalog, name)
                    ended = await run_processes.run_in_children(args, stop, report)
            finally:
                progress.cancel()
                await asyncio.wait([progress])
            report.finish(ended)
            if not report.attempts and ended.reached == "none-ready":
                await _say_why_nothing_ran(target, args)
    return 1 if ended.failed or ended.reached == DIED else 0


async def _run_for_parent(args: Namespace) -> int:
    with stopping.on_signal(quiet=True) as stop:
        parent = run_processes.Parent(args.parent_socket, stop)
        try:
            async with opened(args, needs_code=True) as target, target.started():
                target.make_room(args, has_siblings=True)
                await stopping.unless(stop, parent.wait_for_siblings())
                ended = await _run_here(target, args, stop, parent.send)
        except Error as error:
            parent.send(str(error))
            return 2
        parent.send(ended)
    return 0


async def _run_here(
    target: Target, args: Namespace, stop: asyncio.Event, on_attempt: Callable[[Attempted], None]
) -> Ended:
    running = target.jobs.run(
        max_jobs=args.maxjobs,
        max_time=args.maxtime,
        tasks=args.types,
        wait=args.wait,
        throttle=not args.nothrottle,
        on_attempt=lambda attempt: on_attempt(Attempted.of(attempt)),
    )
    report = await stopping.unless(stop, running)
    return Ended() if report is None else Ended(report.reached, report.failed)


async def _say_why_nothing_ran(target: Target, args: Namespace) -> None:
    named, defined = await target.handles(args.types), target.jobs.engine.definitions
    reasons = []
    for task in await target.jobs.tasks():
        if not named or task.handle in named:
            cause = obstacle(
                task, known=task.handle in defined, named=bool(named), throttle=not args.nothrottle
            )
            reasons += [f"  {task.handle}: {reason}" for reason in _reasons(task, cause)]
    scope = f" of {', '.join(named)}" if named else ""
    where = target.session.store.name
    heading = "No job ran:" if reasons else f"No job ran: none{scope} is waiting in {where}."
    terminal.note(heading, *reasons)


def _reasons(task: TaskInfo, cause: Obstacle | None) -> Iterator[str]:
    counts = task.counts
    if counts["queued"]:
        yield f"{amount(counts['queued'], 'job')} queued, but {_CAUSES[cause]}"
    if counts["delayed"]:
        yield f"{amount(counts['delayed'], 'job')} delayed, and not due yet; --wait waits for that"
    if task.running:
        stuck = any(claim.stuck for claim in task.running)
        where = "stuck; see `asyncjobs doctor`" if stuck else "running in another runner"
        yield f"{amount(len(task.running), 'job')} {where}"
    if counts["failed"]:
        yield f"{amount(counts['failed'], 'job')} failed; see `asyncjobs retry`"
