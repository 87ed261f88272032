"""What the tests of crashes, shutdowns and re-enabling share."""

import json

from asyncjobs.store.operations.claims import claiming
from asyncjobs.store.operations.claims.choice import Demand
from asyncjobs.store.operations.claims.limits import TaskLimits
from tests.support import victim
from tests.support.postgres import ask
from tests.support.queues import eventually, is_postgres


def start_victim(spawn, database, how="run", *, env=None, stderr=None, forked=True, **options):
    arguments = database, how, json.dumps(options)
    return spawn(victim.__file__, *arguments, env=env, stderr=stderr, forked=forked)


async def caught_running(spawn, jobs, tasks, task, how="run", **options):
    """A job named "job", and the process in which its code has started."""
    job = await task.enqueue("job")
    process = start_victim(spawn, jobs.database, how, **options)
    await noted(tasks, "started")
    return job, process


async def noted(tasks, *events, name="job"):
    """Wait until a job's events are exactly these."""
    await eventually(lambda: tasks.events(name) == list(events))


async def ended(process):
    """Its exit status."""
    await eventually(lambda: process.poll() is not None)
    return process.returncode


async def killed(process, jobs):
    """Make sure that a process is gone, and skip PostgreSQL's wait for its heartbeat to run out."""
    process.kill()
    await ended(process)
    if is_postgres(jobs.database):
        its_runners = f"SELECT id FROM asyncjobs_runners WHERE pid = {process.pid}"
        forget = f"DELETE FROM asyncjobs_heartbeats WHERE runner IN ({its_runners})"
        await ask(jobs.database, forget)


def outcomes(job):
    return [event.outcome for event in job.history]


async def claim(jobs, runner=1, count=100, **more):
    """Claim jobs as a runner would. Unless `runner` is registered and alive, they are stuck."""
    return (await whole_claim(jobs, runner, count, **more)).jobs


async def whole_claim(jobs, runner, count, without=(), **more):
    """The store's answer to a runner that has every task but those named in `without`."""
    session = await jobs.engine.opened()
    terms = {
        task: TaskLimits(
            each.concurrency,
            each.rate_limit,
            (),
            each.group_by is not None,
            each.group_concurrency,
            each.group_rate_limit,
        )
        for task, each in session.catalog.definitions.items()
        if each.handle not in without
    }
    demand = Demand(
        runner=runner,
        tasks=terms,
        slots=count,
        ahead=0,
        quotas={},
        credit=count,
        awaited=[],
        max_wait=None,
        held=[],
    )
    return await session.store.write(claiming.claim, demand._replace(**more))
