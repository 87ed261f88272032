"""Why jobs are waiting, from what runners record in the database, so that any process can tell."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from shlex import quote

from ..core.model import A_FITTING_RUNNER, from_datetime, to_datetime
from ..core.reenable import Verdict
from ..store.base import Store
from ..store.operations.lines import oldest_lines
from ..store.operations.maintenance import writability
from ..store.operations.recovery import held_back
from ..store.operations.recovery.held_back import HeldBack
from .failing import failing_tasks
from .finding import Finding as Finding
from .held_lines import held_lines, waits_for_runners
from .obstacles import Obstacle, obstacle
from .status import RunnerInfo, Status, TaskInfo, oldest_waits
from .wording import amount, span

# A job that has been ready for fewer seconds than this is only waiting for its turn.
LONG_WAIT = 10.0
# A runner that is silent for this many seconds has missed three reports in a row.
LONG_SILENCE = 18.0
# A rate that only matched the inflow would never work off the backlog.
_HEADROOM = 1.25


@dataclass(frozen=True)
class _Wait:
    """The ready jobs of one task, the oldest one's wait, and the runners that take the task."""

    task: TaskInfo
    seconds: float
    runners: Sequence[RunnerInfo]

    @property
    def jobs(self) -> int:
        return self.task.counts["queued"]

    @property
    def obstacle(self) -> Obstacle | None:
        # Runners report only the tasks that they take, so one may well know a manual task.
        taken = bool(self.runners)
        return obstacle(self.task, known=taken or self.task.manual, named=taken)


async def diagnose(store: Store, status: Status) -> list[Finding]:
    """What is wrong with the queue that `status` describes, causes before their effects."""
    alive = [runner for runner in status.runners if runner.alive]
    attended = {task for one in alive for task in one.report.tasks}
    lines = await store.read(oldest_lines.load)
    counts = partial(waits_for_runners, now=from_datetime(status.now))
    ages = await oldest_waits(store, status, attended, lines, counts)
    waits = [
        _Wait(task, ages.get(task.id, 0.0), [one for one in alive if task.id in one.report.tasks])
        for task in status.tasks
        if task.counts["queued"] or _misses_its_schedule(task, status)
    ]
    # Enabling such a task would only lead to the next finding.
    unknown = [wait for wait in waits if alive and not wait.runners and not wait.task.manual]
    waits = [wait for wait in waits if not alive or wait.runners or wait.task.manual]
    enabled = [wait for wait in waits if wait.obstacle is not Obstacle.DISABLED]
    held = await store.read(held_back.summary)
    # The long wait of a job that no runner fits says nothing about the runners' speed.
    unfit = {each.task for each in held if each.awaits == A_FITTING_RUNNER}
    slow = [wait for wait in enabled if wait.seconds >= LONG_WAIT and wait.task.id not in unfit]
    hazards = [Finding(*each) for each in await store.hazards()]
    if problem := await writability.problem(store):
        # Runners then look slow or frozen, and advice about them would mislead.
        return [*hazards, _unwritable(problem), *_stuck(status)]
    return [
        *hazards,
        *_stuck(status),
        *await failing_tasks(store, status),
        *_held_back(held, status),
        *await held_lines(store, status, lines, LONG_WAIT),
        *_runner_problems(alive),
        *(_disabled(wait) for wait in waits if wait.obstacle is Obstacle.DISABLED),
        *map(_unknown_task, unknown),
        *_without_runner([wait for wait in enabled if not wait.runners]),
        *_long_waits(slow, status),
    ]


def _misses_its_schedule(task: TaskInfo, status: Status) -> bool:
    # A scheduled run is meant to stay due while the previous one has not ended.
    if task.next_run is None or task.running or task.counts["delayed"]:
        return False
    return (status.now - task.next_run).total_seconds() >= LONG_WAIT


def _is_frozen(runner: RunnerInfo) -> bool:
    return (runner.silent_for or 0) >= LONG_SILENCE


def _unwritable(problem: str) -> Finding:
    return Finding(
        "unwritable",
        f"No job can be enqueued, started or recorded: {problem}.",
        "Free some space if the disk is full. If the database is locked, end the transaction or "
        "the stopped process that holds it. The runners then carry on by themselves.",
    )


def _stuck(status: Status) -> Iterator[Finding]:
    for task in status.tasks:
        ids = [claim.job_id for claim in task.running if claim.stuck]
        if ids:
            protected = task.verdict == Verdict.LEAVE
            yield Finding(
                "stuck",
                f"{task.handle} has {amount(len(ids), 'stuck job')}, such as job {ids[0]}, left "
                "running by a runner that is gone or frozen. "
                + (
                    "The configured re-enable list excludes this task, so no sweep will step in."
                    if protected
                    else "No runner has swept since."
                ),
                f"If it is safe to repeat, run `asyncjobs reenable {quote(task.handle)}`. "
                f"To give a job up, run `asyncjobs cancel {ids[0]}`.",
                task.handle,
            )


def _held_back(held: Sequence[HeldBack], status: Status) -> Iterator[Finding]:
    handles = {task.id: task.handle for task in status.tasks}
    for each in held:
        if (handle := handles.get(each.task)) is None:
            continue
        jobs = f"{handle} has {amount(each.jobs, 'job')}, such as job {each.first_job},"
        left = (to_datetime(each.last_due) - status.now).total_seconds()
        if each.awaits == A_FITTING_RUNNER:
            yield Finding(
                "unfit",
                f"{jobs} whose arguments did not fit the function in the runner that last tried. "
                "No attempt was used. During a deploy, the new runners will take them.",
                "Start a runner with code that they fit. `asyncjobs show --list --type "
                f"{quote(handle)}` says what does not fit. To give a job up, run "
                f"`asyncjobs cancel {each.first_job}`.",
                handle,
            )
        elif left > 0:
            yield Finding(
                "crashes",
                f"{jobs} that met two or more crashes, and will start again within "
                f"{span(math.ceil(left))}. Their pauses differ, so that another crash shows "
                "whether one of them is the cause.",
                "Find out from the logs why processes die. To start them at once, run "
                f"`asyncjobs retry --status delayed --type {quote(handle)}`.",
                handle,
            )


def _runner_problems(alive: Sequence[RunnerInfo]) -> Iterator[Finding]:
    blockers: dict[str, float] = {}
    for runner in alive:
        who = f"process {runner.pid} on {runner.host}"
        if _is_frozen(runner):
            yield Finding(
                "frozen",
                f"The runner in {who} holds {amount(runner.running, 'job')} and has not reported "
                f"for {span(runner.silent_for or 0)}: it is stopped, its event loop is blocked, "
                "or it cannot write to the database.",
                f"Look at its log. If it does not recover, run `kill -9 {runner.pid}` on "
                f"{runner.host} and start it again; the next sweep brings its jobs back.",
            )
        elif runner.report.outage is not None:
            yield Finding(
                "internal-down",
                f"The internal connection of {who} is down: {runner.report.outage}. Its pages "
                "run their jobs before they are sent, so they are slower.",
                "Start the runner that internal_url names, with `asyncjobs serve`, or correct "
                "internal_url. A proxy in between must pass the request on unchanged.",
            )
        # Without pages, a blocked loop keeps nobody waiting.
        if runner.report.mode not in ("run", "serve"):
            for handle, seconds in runner.report.blockers.items():
                blockers[handle] = max(seconds, blockers.get(handle, 0.0))
    for handle, seconds in blockers.items():
        yield Finding(
            "blocking",
            f"{handle} held an app's event loop for {seconds:g} s within the last minute, and no "
            "page was served meanwhile.",
            "Make it a plain def, which runs in a thread. For heavy computing, also give it "
            "process=True.",
            handle,
        )


def _disabled(wait: _Wait) -> Finding:
    handle = wait.task.handle
    return Finding(
        "disabled",
        f"{handle} is disabled. {_waiting([wait])}",
        f"Run `asyncjobs enable {quote(handle)}`.{'' if wait.runners else _if_gone(wait.task)}",
        handle,
    )


def _without_runner(waits: Sequence[_Wait]) -> Iterator[Finding]:
    if usual := [wait for wait in waits if not wait.task.manual]:
        yield Finding(
            "no-runner",
            f"No runner is alive. {_waiting(usual)}",
            "Start the app, with a run_rate other than 0, or run `asyncjobs run --wait`.",
        )
    for wait in waits:
        if wait.obstacle is Obstacle.MANUAL:
            handle = wait.task.handle
            yield Finding(
                "manual",
                f"{handle} is manual, and no runner names it. {_waiting([wait])}",
                f"Run {_run_command(handle)}.{_if_gone(wait.task)}",
                handle,
            )


def _unknown_task(wait: _Wait) -> Finding:
    handle = wait.task.handle
    enable = ", and enable it" if wait.obstacle is Obstacle.DISABLED else ""
    return Finding(
        "unknown-task",
        f"No live runner takes {handle}: their code does not define it, or they were started for "
        f"other types. {_waiting([wait])}",
        f"Import its module in the app and restart that, or run {_run_command(handle)} with code "
        f"that defines it{enable}.{_if_gone(wait.task)}",
        handle,
    )


def _if_gone(task: TaskInfo) -> str:
    """Only forgetting a task ends its schedules, and it must have no unfinished job by then."""
    name = quote(task.handle)
    has_jobs = any(task.counts[state] for state in ("queued", "delayed", "running"))
    cancel = f"`asyncjobs cancel --type {name}` and then " if has_jobs else ""
    return f" If the task is gone for good, run {cancel}`asyncjobs forget {name}`."


def _long_waits(waits: Sequence[_Wait], status: Status) -> Iterator[Finding]:
    """Explain long waits of jobs that some runner would take."""
    unpaid, crowded, others = [], [], []
    for wait in waits:
        task, runners = wait.task, [runner for runner in wait.runners if not _is_frozen(runner)]
        if not runners:
            continue
        if wait.obstacle is Obstacle.CONCURRENCY:
            yield _limited(wait, f"concurrency={task.concurrency}", "")
        elif all(runner.running >= runner.report.concurrency for runner in runners):
            crowded.append(wait)
        elif all(runner.report.run_rate is not None for runner in runners) and not _is_rate_limited(
            wait
        ):
            unpaid.append(wait)
        elif wait.obstacle is Obstacle.RATE_LIMIT and task.rate_limit:
            once = f" To ignore it once, run {_run_command(task.handle, '--nothrottle')}."
            yield _limited(wait, "rate_limit=({}, {:g})".format(*task.rate_limit), once)
        else:
            others.append(wait)
    if crowded:
        yield Finding(
            "busy",
            f"Every slot of the runners is taken{_busiest_task(status)}. {_waiting(crowded)}",
            "Raise JobQueue(concurrency=...), give the slow task a concurrency of its own, or add "
            "a runner with `asyncjobs run --wait`.",
        )
    if unpaid:
        yield _too_few_pages(unpaid)
    if others:
        yield Finding(
            "backlog",
            f"The runners are not keeping up{_busiest_task(status)}. {_waiting(others)} Jobs of "
            "a plain def also wait for a free thread or process.",
            "Add a runner with `asyncjobs run --wait`, or for plain def tasks raise "
            "JobQueue(threads=...) or processes=.",
        )


def _is_rate_limited(wait: _Wait) -> bool:
    """Whether pages pay for more jobs than the task's own rate limit lets start."""
    limit = wait.task.rate_limit
    return limit is not None and _earned(wait.runners) / 60 >= limit[0] / limit[1]


def _limited(wait: _Wait, limit: str, other_fix: str) -> Finding:
    handle = wait.task.handle
    return Finding(
        "limited",
        f"{handle} is held back by its {limit}. {_waiting([wait])}",
        f"Raise that limit in @jobs.task(...), unless the wait is intended.{other_fix}",
        handle,
    )


def _too_few_pages(waits: Sequence[_Wait]) -> Finding:
    runners = list({runner.id: runner for wait in waits for runner in wait.runners}.values())
    reports = [runner.report for runner in runners]
    pages, enqueued = sum(each.pages for each in reports), sum(each.enqueued for each in reports)
    now = "To work the backlog off now, run `asyncjobs run`."
    auto = 'run_rate="auto"' + (
        "" if all(each.mode == "loop" for each in reports) else ' with mode="loop"'
    )
    if not pages:
        waited = [each.max_wait for each in reports if each.max_wait is not None]
        trickle = f" After {span(min(waited))} they run one at a time." if waited else ""
        return Finding(
            "no-traffic",
            "With a numeric run_rate only pages pay for jobs, and none was served in the last "
            f"minute. {_waiting(waits)}{trickle}",
            f"Set {auto}, which needs no traffic. {now}",
        )
    earned = _earned(runners)
    # Either keep up with the inflow, or clear what is left in about a minute.
    needed = enqueued * _HEADROOM if enqueued > earned else earned + _total(waits)
    return Finding(
        "run-rate",
        f"In the last minute {amount(pages, 'page')} paid for {amount(int(earned), 'job')} at "
        f"run_rate={earned / pages:.3g}, and {enqueued:,} came in. {_waiting(waits)}",
        f"Set run_rate={math.ceil(needed / pages * 10) / 10:g} or more, or {auto}. {now}",
    )


def _earned(runners: Sequence[RunnerInfo]) -> float:
    return sum((runner.report.run_rate or 0) * runner.report.pages for runner in runners)


def _total(waits: Sequence[_Wait]) -> int:
    return sum(wait.jobs for wait in waits)


def _waiting(waits: Sequence[_Wait]) -> str:
    handles = [wait.task.handle for wait in sorted(waits, key=lambda wait: -wait.jobs)]
    names = ", ".join(handles[:3]) + (f" and {len(handles) - 3} more" if handles[3:] else "")
    if not (jobs := _total(waits)):
        return f"A scheduled run of {names} is overdue."
    oldest = max(wait.seconds for wait in waits)
    since = f", {'' if jobs == 1 else 'the oldest '}for {span(oldest)}" if oldest >= 1 else ""
    return f"{amount(jobs, 'job')} of {names} {'is' if jobs == 1 else 'are'} waiting{since}."


def _busiest_task(status: Status) -> str:
    task = max(status.tasks, key=lambda task: len(task.running))
    return f" ({task.handle} has {len(task.running)} running)" if task.running else ""


def _run_command(handle: str, option: str = "--wait") -> str:
    return f"`asyncjobs run --type {quote(handle)} {option}`"
