"""Random workflows do the same whether or not they are interrupted, wherever that happens.

A program is a tree of tuples. The points of a run are just before each step, child or wait, inside
each step after its effect, and just after each. At a chosen point its attempt is cut off, as in a
crash, so that it records nothing more. WORKFLOW_SEEDS=500 tries more programs.
"""

import asyncio
import itertools
import os
import random
from collections import Counter

import pytest

import asyncjobs
from asyncjobs.core.model import Ending
from asyncjobs.runtime.current import current_attempt
from tests.support.queues import advance, is_postgres

DAY = 86400
SEEDS = int(os.environ.get("WORKFLOW_SEEDS", 0))


def generate(choices, depth, names):
    leaves = ["step", "step", "step", "fail", "sleep", "signal", "timeout"]
    nodes = ["sequence", "loop", "if", "try", "finally", "gather", "group", "run", "run_all"]
    kind = choices.choice(nodes if depth >= 2 else nodes + leaves if depth else leaves)
    count = {"loop": 1, "run": 1, "if": 3}.get(kind, 0 if kind in leaves else 2)
    return (kind, next(names), *(generate(choices, depth - 1, names) for _ in range(count)))


class Trial:
    """One job of a program, with its descendants."""

    def __init__(self, task, number, crash_points):
        self.task, self.number, self.crash_points = task, number, set(crash_points)
        self.points, self.effects, self.crashes = set(), Counter(), 0
        # By job and path: the steps that have begun and are not known to be recorded, and those of
        # them that have raised. An error is recorded only when its job goes on.
        self.in_flight, self.raised = set(), set()
        self.may_repeat = Counter()

    def pass_by(self, job, *point):
        if job.stopping:
            return
        self.points.add(point)
        if point in self.crash_points:
            self.crash_points.remove(point)
            self.crashes += 1
            self.may_repeat.update(path for owner, path in self.in_flight if owner == job.id)
            current_attempt.get().stop(Ending.INTERRUPTED)
            raise asyncio.CancelledError

    async def effect(self, job, path, fails, errors_before):
        self.effects[path] += 1
        self.in_flight = self.in_flight - errors_before | {(job.id, path)}
        for _ in range(len(path) % 3):
            await asyncio.sleep(0)
        self.pass_by(job, "in", path)
        if fails:
            self.raised.add((job.id, path))
            raise LookupError(path)
        return path

    async def record(self, job, kind, path, parts):
        calls = [self.task.call(self.number, part, path) for part in parts]
        match kind:
            case "step" | "fail":
                self.raised.discard((job.id, path))
                errors = {each for each in self.raised if each[0] == job.id}
                result = await job.step(path, self.effect, job, path, kind == "fail", errors)
                self.in_flight.discard((job.id, path))
                return result
            case "sleep":
                return await job.sleep(path, DAY)
            case "signal":
                return (await job.wait_for(path, timeout=None)).value
            case "timeout":
                with pytest.raises(asyncjobs.SignalTimeout):
                    await job.wait_for(f"never {path}", timeout=DAY)
                return "timed out"
            case "run":
                try:
                    return await job.run(path, calls[0])
                except asyncjobs.JobFailed:
                    raise LookupError(path) from None
        return [child.error or await child.result() for child in await job.run_all(path, calls)]

    async def caught(self, job, node, path):
        try:
            return await self.evaluate(job, node, path)
        except LookupError as error:
            return f"caught {error}"

    async def evaluate(self, job, node, above):
        kind, name, *parts = node
        path = f"{above}/{name}"
        match kind:
            case "sequence":
                return [await self.evaluate(job, part, path) for part in parts]
            case "loop":
                return [await self.evaluate(job, parts[0], f"{path}.{turn}") for turn in range(2)]
            case "if":
                condition = await self.caught(job, parts[0], path)
                return await self.evaluate(job, parts[1 + len(str(condition)) % 2], path)
            case "try":
                try:
                    return await self.evaluate(job, parts[0], path)
                except LookupError as error:
                    return [str(error), await self.evaluate(job, parts[1], path)]
            case "finally":
                try:
                    return await self.evaluate(job, parts[0], path)
                finally:
                    await self.evaluate(job, parts[1], path)
            case "gather":
                return await asyncio.gather(*(self.caught(job, part, path) for part in parts))
            case "group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self.caught(job, part, path)) for part in parts]
                return [task.result() for task in tasks]
        self.pass_by(job, "before", path)
        result = await self.record(job, kind, path, parts)
        self.pass_by(job, "after", path)
        return result


async def finish(jobs, trials):
    """Run every job to its end, with each signal sent once and as many days as it takes."""
    signalled = set()
    for _ in range(200):
        await jobs.run()
        waiting = await jobs.list(state="delayed", limit=100_000)
        if not waiting:
            return
        for trial in trials:
            trial.in_flight.clear()
        recorded = await asyncio.gather(*(job.steps() for job in waiting))
        wanted = {
            (job, step.name)
            for job, steps in zip(waiting, recorded, strict=True)
            for step in steps
            if step.kind == "wait_for" and not step.name.startswith("never")
        }
        await asyncio.gather(*(job.signal(name, name) for job, name in wanted - signalled))
        signalled |= wanted
        advance(jobs, DAY + 1)
    pytest.fail(f"these never ended: {waiting}")


@pytest.fixture
async def jobs(database):
    async with asyncjobs.JobQueue(database, keep_done=1000 * DAY) as queue:
        yield queue


async def test_an_interrupted_program_repeats_only_the_steps_in_flight(jobs, database, caplog):
    caplog.set_level("CRITICAL", "asyncjobs")
    trials = []

    @jobs.task
    async def flow(number, node, path):
        try:
            return await trials[number].evaluate(asyncjobs.current_job(), node, path)
        except LookupError as error:
            raise asyncjobs.Fail(str(error)) from None

    async def outcomes(cases):
        new = [Trial(flow, len(trials) + at, points) for at, (_, points) in enumerate(cases)]
        trials.extend(new)
        stored = await flow.enqueue_many(
            {"number": trial.number, "node": program, "path": ""}
            for trial, (program, _) in zip(new, cases, strict=True)
        )
        await finish(jobs, new)
        ended = [await jobs.get(job.id) for job in stored]
        return zip(new, [job.error or await job.result(0) for job in ended], strict=True)

    seeds = range(SEEDS or (6 if is_postgres(database) else 20))
    programs = [generate(random.Random(seed), 3, itertools.count()) for seed in seeds]
    uninterrupted = await outcomes([(program, ()) for program in programs])
    cases, expected = [], []
    for program, (trial, result) in zip(programs, uninterrupted, strict=True):
        assert set(trial.effects.values()) <= {1}
        # Each point alone, and then all of them in one job.
        for points in [*([point] for point in sorted(trial.points)), trial.points]:
            cases.append((program, points))
            expected.append((trial.effects.keys(), result, bool(points)))
    for case, wanted, (trial, result) in zip(cases, expected, await outcomes(cases), strict=True):
        assert (trial.effects.keys(), result, trial.crashes > 0) == wanted, case
        assert trial.effects - trial.may_repeat <= Counter(wanted[0]), case
