"""Enqueue and run at full rate with a short keep_done: rate, memory and size should stay flat."""

import argparse
import asyncio
import math
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .harness import Case, Row, Sample, interleave
from .options import add_output_argument, count, positive
from .pages import jobs_so_far
from .processes import Child
from .report import Target, print_rows, publish, ratio
from .stores import Stores, add_store_argument
from .work import CALLERS, call_rate, in_background, peak_megabytes, queue_of, tally

MOST_WAITING = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=positive, default=10, help="(default: %(default)s)")
    parser.add_argument("--intervals", type=count, default=20, help="(default: %(default)s)")
    parser.add_argument(
        "--keep-done", type=positive, default=5, metavar="SECONDS", help="(default: %(default)s)"
    )
    add_store_argument(parser)
    add_output_argument(parser)


@asynccontextmanager
async def _churn(database: str, keep_done: float) -> AsyncIterator[None]:
    jobs, task = queue_of(database, keep_done=keep_done)

    async def enqueue(number: int) -> None:
        # Callers that outran the runner would measure a growing backlog, not a steady state.
        while tally.enqueued - tally.ran > MOST_WAITING:
            await asyncio.sleep(0.02)
        await task.enqueue(number)

    async with (
        jobs,
        in_background(jobs.run(wait=True)),
        in_background(call_rate(enqueue, CALLERS, math.inf)),
    ):
        yield


def _drift(rows: list[Row], metric: str) -> float | None:
    """The last quarter's median over the second's: the first is spent filling up."""
    values = [value for row in rows for value in row.samples.get(metric, [])]
    if not (quarter := len(values) // 4):
        return None
    early, late = values[quarter : 2 * quarter], values[-quarter:]
    return ratio(statistics.median(late), statistics.median(early))


def main(arguments: argparse.Namespace) -> int:
    seconds = 60 * arguments.minutes / arguments.intervals
    with Stores(arguments.store) as stores, stores.fresh() as database, Child() as child:
        child.enter(_churn, database, arguments.keep_done)

        def interval() -> Sample:
            before = child.call(jobs_so_far)
            time.sleep(seconds)
            after = child.call(jobs_so_far)
            return {
                "jobs/s": (after["jobs/s"] - before["jobs/s"]) / (after["at"] - before["at"]),
                "peak memory MB": child.call(peak_megabytes),
                "database MB": stores.megabytes(database),
            }

        ends = (seconds * number for number in range(1, arguments.intervals + 1))
        rows = interleave([Case(f"{end:g}", interval) for end in ends], repeats=1)
    print_rows("seconds", rows)
    targets = [
        Target(f"{metric}, last quarter ÷ second", _drift([*rows.values()], metric), bound, at_most)
        for metric, bound, at_most in (
            ("jobs/s", 0.9, False),
            ("peak memory MB", 1.1, True),
            ("database MB", 1.1, True),
        )
    ]
    return publish(f"soak-{stores.kind}", arguments, rows, targets=targets, servers=stores.versions)
