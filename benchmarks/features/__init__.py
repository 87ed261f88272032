"""asyncjobs alone, feature by feature, each beside its plain baseline from the same run.

enqueued/s is by 64 callers unless the scenario's name says otherwise, and jobs/s counts jobs that
ran. A scenario chosen with --only brings its baseline along.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator, Mapping
from functools import partial

from ..harness import Case, Row, figure, interleave, not_installed
from ..options import add_common_arguments, choose
from ..report import Target, cell, print_table, publish, ratio
from ..stores import Stores, add_distance_argument, add_store_argument
from . import (
    blocking,
    calls,
    finding,
    flows,
    mixed,
    operating,
    pacing,
    schedules,
    serving,
    statistics,
    tenants,
    workflows,
)
from .scenario import Bench

SCENARIOS = flows.SCENARIOS | calls.SCENARIOS | serving.SCENARIOS | pacing.SCENARIOS
SCENARIOS |= blocking.SCENARIOS | operating.SCENARIOS | schedules.SCENARIOS | tenants.SCENARIOS
SCENARIOS |= mixed.SCENARIOS
SCENARIOS |= finding.SCENARIOS | workflows.SCENARIOS
SCENARIOS |= statistics.SCENARIOS

LEAST_RATIO = {
    ("pages-no-jobs", "pages/s"): 0.9,
    ("pages", "pages/s"): 0.38,
    ("pages-internal", "pages/s"): 0.9,
    ("run-rate-64", "jobs/s"): 0.7,
    ("million-paused", "jobs/s"): 0.9,
    ("million-limited", "jobs/s"): 0.9,
    ("million-delayed", "jobs/s"): 0.9,
    ("waiting-million", "jobs/s"): 0.9,
    ("keys", "jobs/s"): 0.7,
    ("tasks-100", "jobs/s"): 0.8,
    ("tasks-1000", "jobs/s"): 0.6,
    ("threads", "jobs/s"): 0.5,
    ("all-failing", "jobs/s"): 0.3,
    ("rate-limit", "jobs/s"): 0.7,
    ("model", "both/s"): 0.67,
    **{(f"groups-{count}", "jobs/s"): 0.6 for count in (1, 100, 100_000)},
    ("in-order-1000", "jobs/s"): 0.4,
}
ON_POSTGRES = {("pages", "pages/s"): 0.3}
MOST_ABOVE_BASELINE = {
    **{(f"latency-{jobs}", "p99 ms"): 2 for jobs in ("empty", "busy", "threads", "processes")},
    ("dashboard-million", "p99 ms"): 2,
    ("search-beside-pages", "p99 ms"): 2,
    ("memory-million", "peak MB"): 10,
    ("waiting-million", "peak MB"): 10,
    ("copy-million", "peak MB"): 10,
}
LEAST = {("latency-busy", "% of loop in jobs"): 80, ("threads-waiting", "jobs/s"): 760}
MOST = {
    ("start-same-process", "p50 ms"): 1,
    ("start-other-process", "p50 ms"): 25,
    **{(name, "step delay p99 ms"): 50 for name in pacing.SCENARIOS},
    **{(name, "timed out"): 0 for name in pacing.SCENARIOS},
    ("idle-cpu", "% of a core"): 1,
    ("statistics", "% of the drain"): 3,
    **{("statistics-1000", f"{period} ms"): 500 for period in statistics.PERIODS},
    ("waiting-million", "% of a core"): 1,
    ("signal-same-process", "p50 ms"): 5,
    ("signal-other-process", "p50 ms"): 30,
    ("schedules", "% of a core"): 1,
    ("schedules", "all fired s"): 10,
    ("quiet-group", "start p50 ms"): 50,
    **{(name, "jobs.groups ms"): 500 for name in ("quiet-group", "groups-100000")},
    ("copy-million", "seconds"): 60,
    **{("search-million", f"{search} ms"): 2000 for search in finding.SEARCHES},
    **{("commands-million", f"{command} ms"): 500 for command in operating.READING_COMMANDS},
    **{("dashboard-million", f"{view} ms"): 500 for view in operating.VIEWS},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, 3, *SCENARIOS)
    add_store_argument(parser)
    add_distance_argument(parser)


def _missing(name: str) -> str:
    if name.endswith("slow-disk") and not (sys.platform == "linux" and shutil.which("cc")):
        return "needs Linux and a C compiler"
    return not_installed(*SCENARIOS[name].modules)


def _with_baseline(rows: Mapping[str, Row], name: str, metric: str) -> list[float | None]:
    return [rows.get(each or "", Row()).median(metric) for each in (name, SCENARIOS[name].baseline)]


def _lines(rows: Mapping[str, Row]) -> Iterator[list[str]]:
    for name, row in rows.items():
        title, remarks = name, row.remarks()
        for metric in row.samples or [""]:
            times = ratio(*_with_baseline(rows, name, metric))
            compared = "" if times is None else f"{figure(times)} of {SCENARIOS[name].baseline}"
            yield [title, metric, cell(row, metric), compared, remarks]
            title = remarks = ""


def _targets(rows: Mapping[str, Row], store: str) -> Iterator[Target]:
    for bounds in (LEAST_RATIO, MOST_ABOVE_BASELINE, LEAST, MOST):
        for (name, metric), bound in bounds.items():
            title, baseline = f"{name}: {metric}", SCENARIOS[name].baseline
            if name not in rows or (baseline and baseline not in rows):
                continue
            value, base = _with_baseline(rows, name, metric)
            if store == "postgres":
                bound = ON_POSTGRES.get((name, metric), bound)
            if bounds is LEAST_RATIO:
                yield Target(f"{title} ÷ {baseline}", ratio(value, base), bound)
            elif bounds is MOST_ABOVE_BASELINE:
                above = None if value is None or base is None else value - base
                yield Target(f"{title} above {baseline}", above, bound, at_most=True)
            else:
                yield Target(title, value, bound, at_most=bounds is MOST)


def main(arguments: argparse.Namespace) -> int:
    (chosen,) = choose(arguments.only, SCENARIOS)
    wanted = {*chosen, *(SCENARIOS[name].baseline for name in chosen)}
    left_out = {name: missing for name in chosen if (missing := _missing(name))}
    with Stores(arguments.store, distance=arguments.distance) as stores:
        bench = Bench(stores, arguments.scale)
        cases = [
            Case(name, partial(scenario.measure, bench))
            for name, scenario in SCENARIOS.items()
            if name in wanted and not _missing(name)
        ]
        rows = interleave(cases, arguments.repeats)
    print_table(["scenario", "metric", "median", "ratio", "notes"], _lines(rows))
    return publish(
        f"features-{stores.kind}",
        arguments,
        rows,
        targets=[] if arguments.distance else list(_targets(rows, stores.kind)),
        left_out=left_out,
        servers=stores.versions,
    )
