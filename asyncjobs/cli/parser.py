"""The commands and their options."""

import argparse
import re
from collections.abc import Sequence
from functools import partial

from ..core import options
from ..core.errors import did_you_mean
from . import values
from .arguments import Commands

_MOST_PROCESSES = 256


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Raises `UsageError`, or `SystemExit` once it has printed help."""
    commands = Commands()
    for add in (_running, _looking, _changing):
        add(commands)
    if argv and not argv[0].startswith("-"):
        argv = [options.choice("the command", argv[0], commands.by_name), *argv[1:]]
    if "reenable" in argv or "--actions" in argv:
        # A space keeps argparse from taking an exclusion such as -all for an option.
        argv = [f" {each}" if re.match(r"-(?!-|h$)", each) else each for each in argv]
    args, unknown = commands.main.parse_known_args(argv)
    command = commands.by_name.get(args.command, commands.main)
    if unknown and args.command is not None:
        # Only a parser without sub-commands lets options stand between positional arguments.
        rest = list(argv)
        rest.remove(args.command)
        start = argparse.Namespace(app=None, db=None, command=args.command)
        args, unknown = command.parse_known_intermixed_args(rest, start)
    if unknown:
        known = re.findall(r"--[a-z-]+", command.format_usage())
        command.error(f"unexpected {unknown[0]!r}{did_you_mean(unknown[0], known)}")
    if args.command is None:
        command.error(f"name a command: {', '.join(commands.by_name)}")
    return args


def _running(commands: Commands) -> None:
    run = commands.add(
        "run",
        "run jobs until none is ready",
        "--app mysite:app --maxjobs 1000 --maxtime 5m",
        "--app mysite:app --type encode_video --procs 4 --wait",
        db=argparse.SUPPRESS,
    )
    run.value("--maxjobs", "N", values.whole, "start no more than N attempts in all")
    run.value("--maxtime", "S", values.duration, "start no job after this long: 90, 1.5m, 2h")
    run.types()
    read = partial(values.whole, most=_MOST_PROCESSES)
    run.value("--procs", "N", read, "use N processes", default=1)
    run.room()
    run.flag("--nothrottle", "ignore each task's rate_limit and group_rate_limit")
    run.flag("--wait", "wait for new jobs, until a limit or a signal")
    run.value("--result", "json", partial(options.choice, "it", choices=["json"]), "print JSON")
    run.add_argument("--parent-socket", type=int, help=argparse.SUPPRESS)

    serve = commands.add(
        "serve",
        "be a dedicated runner, with the internal endpoint and the dashboard",
        "--app mysite:app --unix /run/mysite/jobs.sock --on-request",
        db=argparse.SUPPRESS,
    )
    serve.add_argument("--host", default="127.0.0.1", help="default 127.0.0.1")
    serve.port(8081)
    serve.add_argument("--unix", metavar="PATH", help="listen on this Unix socket instead")
    serve.room()
    serve.flag("--on-request", "run only the jobs that pages ask for through the endpoint")

    demo = commands.add(
        "demo",
        "start the example wiki, with the dashboard",
        "--mode sync --run-rate 2",
        app=argparse.SUPPRESS,
        db="default asyncjobs-demo.db, which is created",
    )
    demo.port(8080)
    demo.add_argument("--run-rate", metavar="R", help="auto, or the jobs for each page")
    demo.add_argument("--mode", default="loop", help="loop (the default), internal or sync")


def _looking(commands: Commands) -> None:
    show = commands.add(
        "show",
        "count or list jobs, or show one with its steps",
        "--db jobs.db 41",
        "--db jobs.db --group",
        "--db jobs.db --list --status failed --limit 20",
        "--db jobs.db --list --where order=4711 --since 24h",
    )
    show.value("id", "ID", values.one_job_id, "show this job, and what it waits for", nargs="?")
    show.selection("it counts queued jobs, and lists done and cancelled ones only if filtered")
    show.flag("--group", "count for each task")
    show.flag("--list", "list jobs, oldest first")
    show.value("--limit", "N", values.limit, "list at most N jobs (default 100), or all")
    show.flag("--json", "print JSON: every count, or with --list the jobs")

    tasks = commands.add(
        "tasks",
        "list tasks, with their status, last run and next run",
        "--db jobs.db",
        "--app mysite:app --urls --actions all,-send_invoice",
    )
    tasks.flag("--json", "print JSON")
    help = "list the schedules that were made at run time, of every task or of one"
    tasks.add_argument("--schedules", metavar="TASK", nargs="?", const="", help=help)
    tasks.flag("--urls", "print signed URLs for a cron service")
    tasks.add_argument("--actions", help="the re-enable list to sign, with --urls")

    summary = "list a task's groups, longest backlog first"
    groups = commands.add("groups", summary, "--db jobs.db deliver --limit 10")
    groups.add_argument("task", metavar="TASK", help="a handle or an id")
    groups.value("--limit", "N", values.limit, "list at most N groups (default 100), or all")
    groups.flag("--json", "print JSON")

    stats = commands.add(
        "stats",
        "say how many jobs came, ended and failed, and how long they waited and ran",
        "--db jobs.db",
        "--db jobs.db send_welcome --since 7d",
    )
    stats.add_argument("task", metavar="TASK", nargs="?", help="show this task, over time")
    stats.add_argument("--since", metavar="T", default="24h", help="default 24h; or 2027-01-31")
    stats.value("--interval", "S", values.duration, "a row for each 1m, 10m, 1h, 1d...")
    stats.flag("--json", "print JSON")

    doctor = commands.add("doctor", "say why jobs are waiting, and what fixes it", "--db jobs.db")
    doctor.flag("--json", "print JSON")


def _changing(commands: Commands) -> None:
    enqueue = commands.add(
        "enqueue",
        "store a job, and print its id",
        """--app mysite:app send_welcome '{"address": "ada@example.org"}'""",
        "--app mysite:app --delay 2h send_report day=2027-01-31",
        "--db jobs.db --unique-key user-7 send_welcome address=ada@example.org",
    )
    enqueue.add_argument("task", metavar="TASK", help="a handle or an id")
    help = "the arguments: a JSON object, - to read one from standard input, or NAME=VALUE ..."
    enqueue.add_argument("arguments", metavar="JSON", nargs="*", default=[], help=help)
    enqueue.value("--delay", "S", values.duration, "run it after this long: 90, 1.5m, 2h")
    read = partial(values.whole, least=-options.LARGEST_INTEGER)
    enqueue.value("--priority", "N", read, "higher runs first")
    key = partial(options.not_blank, "it")
    enqueue.value("--unique-key", "KEY", key, "merge it with the waiting job that has this key")
    help = "store nothing if a job of this task has this key, and print that job's id"
    enqueue.value("--idempotency-key", "KEY", key, help)
    enqueue.in_group("its group, in place of the one that group_by gives")

    for name, summary, usual in (
        ("retry", "queue jobs again, under their ids and with fresh attempts", "failed"),
        ("cancel", "cancel jobs, and stop those that are running", "all that have not ended"),
    ):
        examples = "--db jobs.db 41 42", "--db jobs.db --type send_welcome"
        command = commands.add(name, summary, *examples)
        command.value("ids", "ID", values.job_ids, "jobs' ids", nargs="*", default=[])
        command.selection(usual)

    signal = commands.add(
        "signal",
        "send a job a signal, for its wait_for",
        "--db jobs.db 41 approved",
        """--db jobs.db 41 approved '{"by": "ada"}'""",
    )
    signal.value("id", "ID", values.one_job_id, "the job's id")
    signal.add_argument("name", metavar="NAME", help="exactly as the job gives it")
    signal.add_argument("value", metavar="JSON", nargs="?", default="null", help="its value")

    purge = commands.add("purge", "delete jobs, after asking", "--db jobs.db --status failed --yes")
    purge.selection("all but delayed and running")
    purge.add_argument("-y", "--yes", action="store_true", help="do not ask")

    for name, summary in (
        ("disable", "pause a task: its jobs are kept, and none is started"),
        ("enable", "let a disabled task's jobs run again"),
    ):
        command = commands.add(name, summary, "--db jobs.db send_welcome")
        command.add_argument("task", metavar="TASK", help="a handle or an id")
        command.in_group("only this group of the task")

    reenable = commands.add(
        "reenable",
        "put stuck jobs back in the queue",
        "--db jobs.db all,-send_invoice,+backup --dry-run",
    )
    help = (
        "all, ids or handles between commas: + forces, - leaves alone, and the last token that "
        "covers a task decides; by default the configured list"
    )
    reenable.add_argument("actions", metavar="ACTIONS", nargs="*", default=[], help=help)
    reenable.flag("--dry-run", "only say what would change")

    forget = commands.add(
        "forget",
        "remove a task that the code no longer has, with its schedules and ended jobs",
        "--db jobs.db send_fax",
    )
    forget.add_argument("task", metavar="TASK", help="a handle or an id")

    copy = commands.add(
        "copy",
        "move a stopped queue, whole, to another database",
        "--from jobs.db --to postgresql://mysite@localhost/mysite",
        app=argparse.SUPPRESS,
        db=argparse.SUPPRESS,
    )
    for name, dest, help in (
        ("--from", "source", "the SQLite file or postgresql:// URL of the queue"),
        ("--to", "target", "a file or URL that holds no jobs"),
    ):
        copy.add_argument(name, dest=dest, metavar="DATABASE", required=True, help=help)

    commands.add(
        "migrate",
        "create the queue's tables, or bring them up to this version's format",
        "--db postgresql://owner@localhost/mysite",
        "--app mysite:app",
        db="a SQLite file or postgresql:// URL (or $ASYNCJOBS_DB)",
    )
