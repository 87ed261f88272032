"""The queue's figures, and their text for Prometheus."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ..core.histogram import Histogram
from ..store.base import Store
from ..store.operations.lines import oldest_lines
from ..store.operations.reports import statistics
from ..store.operations.reports.statistics import Sum
from .status import Status, oldest_waits, status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
# In seconds. Each is a bound of the stored buckets, so the counts are exact.
_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 25, 100, 250, 1000, 4000, 25000, math.inf)

_Sample = tuple[Mapping[str, str], float]


@dataclass(frozen=True)
class Reading:
    """A queue's status, and by task id its timings and the seconds since its oldest job was due."""

    status: Status
    ages: Mapping[int, float]
    timings: Mapping[int, Sum]


async def read(store: Store) -> Reading:
    found = await status(store)
    ids = {task.id for task in found.tasks}
    lines = await store.read(oldest_lines.load)
    ages = dict.fromkeys(ids, 0.0) | await oldest_waits(store, found, ids, lines)
    return Reading(found, ages, await store.read(statistics.ever))


def exposition(reading: Reading) -> str:
    """The reading in Prometheus's text format."""
    return "".join(_lines(reading))


def _lines(reading: Reading) -> Iterator[str]:
    tasks = [({"task": task.handle}, task) for task in reading.status.tasks]
    alive = [runner for runner in reading.status.runners if runner.alive]
    yield from _family(
        "jobs",
        "Stored jobs.",
        (({**of, "state": state}, n) for of, task in tasks for state, n in task.counts.items()),
    )
    yield from _family(
        "jobs_ended_total",
        "Jobs that ever ended, including those since deleted or retried.",
        (({**of, "state": state}, n) for of, task in tasks for state, n in task.totals.items()),
    )
    yield from _family(
        "oldest_queued_seconds",
        "How long the oldest queued job has been ready, or 0 if there is none.",
        ((of, reading.ages[task.id]) for of, task in tasks),
    )
    yield from _family(
        "stuck_jobs",
        "Running jobs whose runner is dead or frozen.",
        ((of, sum(claim.stuck for claim in task.running)) for of, task in tasks),
    )
    yield from _family(
        "task_disabled",
        "1 if the task is disabled.",
        ((of, int(task.status == "DISABLED")) for of, task in tasks),
    )
    yield from _family(
        "last_run_timestamp_seconds",
        "When a job of the task last ended.",
        ((of, task.last_run.timestamp()) for of, task in tasks if task.last_run),
    )
    yield from _histograms(
        "wait_seconds",
        "How long jobs had been due when an attempt was claimed.",
        ((of, reading.timings[task.id].wait) for of, task in tasks),
    )
    yield from _histograms(
        "duration_seconds",
        "How long attempts ran.",
        ((of, reading.timings[task.id].duration) for of, task in tasks),
    )
    yield from _family("runners", "Live runners.", [({}, len(alive))])
    yield from _family(
        "internal_connections_down",
        "Live runners whose internal connection is down.",
        [({}, sum(runner.report.outage is not None for runner in alive))],
    )


def _family(name: str, meaning: str, samples: Iterable[_Sample]) -> Iterator[str]:
    yield _heading(name, meaning, "counter" if name.endswith("_total") else "gauge")
    for labels, value in samples:
        pairs = _pairs(labels)
        yield f"asyncjobs_{name}{pairs and '{' + pairs + '}'} {value}\n"


def _histograms(
    name: str, meaning: str, samples: Iterable[tuple[Mapping[str, str], Histogram]]
) -> Iterator[str]:
    yield _heading(name, meaning, "histogram")
    bounds = [f"{bound:g}".replace("inf", "+Inf") for bound in _BOUNDS]
    for labels, histogram in samples:
        pairs, counts = _pairs(labels), histogram.at_most(_BOUNDS)
        for bound, count in zip(bounds, counts, strict=True):
            yield f'asyncjobs_{name}_bucket{{{pairs},le="{bound}"}} {count}\n'
        yield f"asyncjobs_{name}_sum{{{pairs}}} {histogram.total}\n"
        yield f"asyncjobs_{name}_count{{{pairs}}} {counts[-1]}\n"


def _heading(name: str, meaning: str, kind: str) -> str:
    return f"# HELP asyncjobs_{name} {meaning}\n# TYPE asyncjobs_{name} {kind}\n"


def _pairs(labels: Mapping[str, str]) -> str:
    return ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
