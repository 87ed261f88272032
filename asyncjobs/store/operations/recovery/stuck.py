"""Finding the jobs whose runner is dead or frozen, and taking them back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ....core import blame, transitions
from ....core.model import RUNNING, SECOND, JobRow, RunnerRow
from ....core.reenable import Verdict
from ....core.task_row import TaskRow
from ...base import Store
from ...sql import Operation, Partial, Query, Transaction
from .. import changes, rows, tasks
from ..chunker import Chunker
from . import runners


@dataclass(frozen=True)
class Census:
    """The runners and what they hold, at one moment."""

    now: int
    runners: Mapping[int, RunnerRow]
    # How long each live runner's loop has been silent. Dead runners are absent.
    silences: Mapping[int, int]
    # Empty unless there may be something to re-enable, or everything was asked for.
    tasks: Mapping[int, TaskRow]
    # Without their texts.
    running: Sequence[JobRow]

    @property
    def dead(self) -> list[int]:
        return [runner for runner in self.runners if runner not in self.silences]

    @property
    def dead_without_jobs(self) -> list[int]:
        holders = {job.runner for job in self.running}
        return [runner for runner in self.dead if runner not in holders]

    def crashed(self, runner: int | None) -> RunnerRow | None:
        """This dead or frozen runner, unless it is unknown or had begun a clean shutdown."""
        found = self.runners.get(runner or 0)
        return None if found is None or found.parsed_report().stopping else found

    def is_stuck(self, job: JobRow) -> bool:
        silence = self.silences.get(job.runner or 0)
        return transitions.is_stuck(job, self.tasks[job.task].timeout, silence, self.now)

    def cause(self, job: JobRow) -> str:
        """Why `job` is taken from its runner, for its history."""
        runner = self.runners.get(job.runner or 0)
        if runner is None:
            return "its runner is gone"
        who = f"its runner (process {runner.pid} on {runner.host})"
        if runner.id not in self.silences:
            stopping = runner.parsed_report().stopping
            return f"{who} was killed while it shut down" if stopping else f"{who} died"
        if self.is_stuck(job):
            return f"{who} was frozen for {self.silences[runner.id] // SECOND} s, past the timeout"
        return f"an operator took it from {who}"


async def census(store: Store, *, everything: bool = False) -> Census:
    """Who is alive, with the jobs that may be stuck, or with every running job."""
    seen = await store.read(_snapshot)
    registered = list(seen.runners.values())
    silences = {runner.id: runners.silence(runner, seen.now, seen.steady) for runner in registered}
    for dead in await store.dead_runners(registered, silences):
        del silences[dead]
    # A job that was claimed after its runner was checked must not be judged by that check.
    doubtful = {
        (job_id, claim)
        for job_id, claim, runner in seen.claims
        if everything or runner not in silences or silences[runner] > transitions.FROZEN_AFTER
    }
    if not (doubtful or seen.has_task_to_enable or everything):
        return Census(seen.now, seen.runners, silences, {}, [])
    return Census(seen.now, seen.runners, silences, *await store.read(_tasks_and_jobs, doubtful))


class Rescue(NamedTuple):
    """A job to take from its runner, why, and its new record if it was in a crash."""

    job: JobRow
    cause: str
    record: blame.CrashRecord | None

    def applied_to(self, job: JobRow, now: int, explicit: bool) -> JobRow:
        return transitions.lost(job, self.cause, now, self.record, explicit=explicit)


async def plan_rescues(
    store: Store, found: Census, jobs: Sequence[JobRow], explicit: bool
) -> list[Rescue]:
    """Plan to take back these jobs of a census. An operator's `explicit` order blames none."""
    by_runner: dict[int | None, list[JobRow]] = {}
    claims = {(job.id, job.claim) for job in jobs}
    for job in await store.read(_still_running, claims, rows.COLUMNS) if jobs else ():
        by_runner.setdefault(job.runner, []).append(job)
    judged: list[Rescue] = []
    for runner, held in by_runner.items():
        crashed = None if explicit else found.crashed(runner)
        records = blame.judge(held, crashed) if crashed else [None] * len(held)
        judged += map(Rescue, held, map(found.cause, held), records)
    return judged


async def take_back(store: Store, rescues: Sequence[Rescue], explicit: bool) -> list[JobRow]:
    """Take jobs from their runners, unless they have moved on since."""
    by_claim = {(each.job.id, each.job.claim): each for each in rescues}

    def step(tx: Transaction, ids: Sequence[int]) -> Operation[Partial[rows.Move, JobRow]]:
        yield from tx.lock_queue()
        moves = [
            (job, by_claim[job.id, job.claim].applied_to(job, tx.now, explicit))
            for job in (yield from rows.lock(ids))
            if job.state == RUNNING and (job.id, job.claim) in by_claim
        ]
        if explicit:
            return Partial((yield from changes.apply(tx, moves)), [], [])
        # The next sweep takes those whose keys an app's transaction holds. An operator waits.
        return (yield from tx.around_locks(moves, partial(changes.apply, tx)))

    chunker, taken = Chunker(store), []
    untried = [each.job.id for each in rescues]
    while untried:
        written = await chunker.each(sorted(untried), step)
        taken += [job for chunk in written for job in chunk.results]
        untried = [job.id for chunk in written for job, _ in chunk.untried]
    return taken


class _Snapshot(NamedTuple):
    """What every census reads first, which is little."""

    now: int
    steady: int
    runners: dict[int, RunnerRow]
    # The id, claim and runner of each running job.
    claims: list[tuple[int, int, int | None]]
    # Whether the re-enable list would enable a task that is disabled.
    has_task_to_enable: bool


def _snapshot(tx: Transaction) -> Operation[_Snapshot]:
    claims = yield Query(f"SELECT id, claim, runner FROM asyncjobs_jobs WHERE state = {RUNNING}")
    to_enable = yield Query(
        f"SELECT id FROM asyncjobs_tasks WHERE disabled = 1 AND verdict = '{Verdict.FORCE}'"
    )
    return _Snapshot(tx.now, tx.steady, (yield from runners.load(tx)), claims, bool(to_enable))


def _tasks_and_jobs(
    tx: Transaction, claims: Collection[tuple[int, int]]
) -> Operation[tuple[dict[int, TaskRow], list[JobRow]]]:
    running = yield from _still_running(tx, claims, rows.WITHOUT_TEXTS)
    return (yield from tasks.load(tx)), running


def _still_running(
    tx: Transaction, claims: Collection[tuple[int, int]], columns: str
) -> Operation[list[JobRow]]:
    ids = [job_id for job_id, _ in claims]
    jobs = yield from rows.select("id IN :ids ORDER BY id", columns, ids=ids)
    return [job for job in jobs if job.state == RUNNING and (job.id, job.claim) in claims]
