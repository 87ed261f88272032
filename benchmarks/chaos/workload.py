"""The tasks of the mixed load, and what a page enqueues."""

import asyncio
import os
import time
from typing import Any

import asyncjobs

from . import tenants, workflows
from .ledger import Event, Ledger
from .mix import JOBS_PER_PAGE, LIMIT, MIX, key_of, kind_of, numbers_of

_WAITS = {
    "parent": 0.01,
    "child": 0.02,
    "limited": 0.01,
    "keyed": 0.03,
    "once": 0.05,
    "slow": 0.2,
    "waiting": 0.03,
}
# Longer than a process usually lives here, so that such a job is in one crash after another. Only
# some pages have one, or they would take every slot.
_LONG_SECONDS = 3.0
_PAGES_PER_LONG_JOB = 40
# How long each poison job runs before it ends its process, in turn, and that process's status.
POISON_SECONDS = (0.0, 0.3, 1.0)
POISONED = 66
_OPTIONS: dict[str, Any] = {"limited": {"concurrency": LIMIT}, "once": {"max_attempts": 1}}


class Workload:
    """Defines the tasks on a queue. Their code writes to the ledger."""

    def __init__(self, jobs: asyncjobs.JobQueue, ledger: Ledger) -> None:
        self.workflow = workflows.define(jobs, ledger)
        self._tasks = tenants.define(jobs, ledger)

        async def wait(number: int) -> None:
            with ledger.running(number):
                await asyncio.sleep(_WAITS[kind_of(number)])

        async def instant(number: int) -> None:
            ledger.write(Event.RAN, number)

        async def flaky(number: int) -> None:
            if asyncjobs.current_job().attempt == 1:
                raise ConnectionError("the first attempt always fails")
            ledger.write(Event.RAN, number)

        async def doomed(number: int) -> None:
            ledger.write(Event.RAN, number)
            raise asyncjobs.Fail("as planned")

        async def long(number: int) -> None:
            with ledger.running(number):
                is_long = number // JOBS_PER_PAGE % _PAGES_PER_LONG_JOB == 0
                await asyncio.sleep(_LONG_SECONDS * is_long)

        @jobs.task
        async def poison(seconds: float) -> None:
            await asyncio.sleep(seconds)
            ledger.write(Event.KILLED)
            os._exit(POISONED)

        def threaded(number: int) -> None:
            with ledger.running(number):
                time.sleep(0.03)

        self.poison = poison
        functions = {each.__name__: each for each in (instant, flaky, doomed, long, threaded)}
        for kind in sorted(MIX.keys() - self._tasks.keys() - workflows.KINDS):
            define = jobs.task(name=kind, backoff=0.05, **_OPTIONS.get(kind, {}))
            self._tasks[kind] = define(functions.get(kind, wait))

    async def enqueue(self, page: int) -> None:
        """Store a page's jobs, by calls that are made side by side."""
        tasks = self._tasks
        children = [tasks["child"].call(number) for number in numbers_of(page, "child")]
        calls = [tasks["parent"].using(after=children).enqueue(*numbers_of(page, "parent"))]
        for number in numbers_of(page, "keyed"):
            calls.append(tasks["keyed"].using(unique_key=key_of(number)).enqueue(number))
        for kind in tasks.keys() - {"parent", "child", "keyed"}:
            calls.append(tasks[kind].enqueue_many({"number": n} for n in numbers_of(page, kind)))
        await asyncio.gather(*calls)
