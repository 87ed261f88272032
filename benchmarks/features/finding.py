"""Scenarios for searching a queue, and for copying it to another store."""

import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import asyncjobs
from asyncjobs.admin import copying

from ..harness import Sample
from ..stores import Backlog
from ..work import peak_megabytes
from .operating import views_beside_pages
from .scenario import MILLION, Bench, Scenario

# None finds more than a job, so each goes through all of them.
SEARCHES: dict[str, dict[str, Any]] = {
    "a number": {"search": "0004711"},
    "an address": {"search": "User4711@Example"},
    "Straße": {"search": "STRASSE"},
    "Сидоров": {"search": "Сидоров"},
    "where": {"where": "order=1"},
    "key": {"key": "order-4711"},
    "until": {"until": "7d"},
}
_NAMES = ("Ada Lovelace", "Jürgen Weiß", "Иван Петров")


async def _search(database: str, count: int) -> Sample:
    jobs = asyncjobs.JobQueue(database)

    @jobs.task
    async def confirm(order: int, address: str, name: str) -> None: ...

    sample: Sample = {}
    async with jobs:
        for first in range(0, count, 20_000):
            await confirm.enqueue_many(
                {"order": n, "address": f"user{n}@example.org", "name": _NAMES[n % len(_NAMES)]}
                for n in range(first, min(count, first + 20_000))
            )
        slowest = {"read": 0.0, "enqueue": 0.0}
        others = {"read": partial(jobs.get, 1), "enqueue": partial(confirm.enqueue, 0, "", "")}

        async def keep_calling(name: str) -> None:
            while True:
                began = time.monotonic()
                await others[name]()
                slowest[name] = max(slowest[name], time.monotonic() - began)
                await asyncio.sleep(0.05)

        beside = [asyncio.create_task(keep_calling(name)) for name in others]
        for name, filters in SEARCHES.items():
            began = time.monotonic()
            await jobs.list(**filters)
            sample[f"{name} ms"] = 1000 * (time.monotonic() - began)
        for task in beside:
            task.cancel()
        await asyncio.wait(beside)
    return sample | {f"slowest {name} beside ms": 1000 * each for name, each in slowest.items()}


async def _copy(source: str, target: str, count: int) -> tuple[float, float]:
    """The seconds that it took, and the most memory."""
    began = time.monotonic()
    copied = await copying.copy(source, target, lambda *progress: None)
    if copied.jobs != count:
        raise RuntimeError(f"{copied.jobs} of {count} jobs were copied")
    return time.monotonic() - began, await peak_megabytes()


def _copying(bench: Bench, full: int) -> Sample:
    """From a SQLite file to the kind of store that is measured, and from PostgreSQL back."""
    count = bench.size(full)
    with (
        bench.stores.fresh(Backlog(count)) as source,
        tempfile.TemporaryDirectory() as folder,
        bench.stores.fresh() as last,
    ):
        moves = {"seconds": (source, last)}
        if bench.stores.kind == "postgres":
            file = str(Path(folder, "copy.db"))
            moves = {"to SQLite s": (source, file), "seconds": (file, last)}
        sample: Sample = {"peak MB": 0}
        for name, ends in moves.items():
            with bench.child() as child:
                child.begin(_copy, *ends, count)
                sample[name], peak = child.finish(timeout=None)
            sample["peak MB"] = max(sample["peak MB"], peak)
    return sample


SCENARIOS = {
    "search-million": Scenario(lambda bench: bench.alone(_search, bench.size(MILLION))),
    "search-beside-pages": Scenario(
        partial(views_beside_pages, views=["api/jobs?search=0004711"]), "latency-idle"
    ),
    "copy-100k": Scenario(partial(_copying, full=MILLION // 10)),
    "copy-million": Scenario(partial(_copying, full=MILLION), "copy-100k"),
}
