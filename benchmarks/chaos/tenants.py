"""The load's jobs in groups, which err and snooze, and an operator who meddles with them."""

import asyncio
import random
from functools import partial
from typing import Any

import asyncjobs

from .insisting import insist
from .ledger import Event, Ledger
from .mix import GROUP_LIMIT, group_of, order_of

_OPTIONS: dict[str, Any] = {
    "ordered": {"in_order_by": order_of},
    "grouped": {"group_rate_limit": (8, 0.2)},
}


def define(jobs: asyncjobs.JobQueue, ledger: Ledger) -> dict[str, Any]:
    """Returns the tasks by kind."""

    async def deliver(number: int) -> None:
        with ledger.running(number):
            await asyncio.sleep(random.choice([0, 0.002, 0.03]))
            luck = random.random()
            if luck < 0.15:
                raise asyncjobs.Snooze(0.03, whole_group=luck < 0.05)
            if luck < 0.3 and asyncjobs.current_job().attempt == 1:
                raise ConnectionError("the customer's server is away")

    return {
        kind: jobs.task(
            name=kind, backoff=0.05, group_by=group_of, group_concurrency=GROUP_LIMIT, **options
        )(deliver)
        for kind, options in _OPTIONS.items()
    }


async def meddle(queue: asyncjobs.JobQueue, ledger: Ledger, chance: random.Random) -> list[str]:
    """Do something to one of the oldest unfinished jobs, or to its group. Returns what it did."""
    task = chance.choice(list(_OPTIONS))
    found = await queue.list(task=task, state=["queued", "delayed", "running"], limit=8)
    if not found:
        return []
    job, action = chance.choice(found), chance.choice(["cancels", "purges", "pauses"])
    if action == "pauses":
        try:
            await queue.disable(task, group=job.group)
            await asyncio.sleep(chance.uniform(0, 0.05))
        finally:
            await insist(partial(queue.enable, task, group=job.group))
        return [action]
    ledger.write(Event.WITHDRAWN, job.arguments["number"])
    if action == "purges":
        waiting = ["queued", "delayed"]
        return [action] * await queue.purge(task=task, state=waiting, where=job.arguments)
    done = [action] * await queue.cancel(job.id)
    # A job that is retried after later ones have run is out of order by the operator's wish.
    if task != "ordered":
        done += ["retries"] * await queue.retry(job.id, state="cancelled")
    return done
