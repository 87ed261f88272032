"""Workflows of five empty steps a second, beside other workflow engines.

Each caller starts a workflow, waits for its end, and starts the next. Callers and workflows share
one process. The peers are the extra "peers"; Temporal also needs the program `temporal`.
"""

import argparse
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial

from ..harness import Case, Row, Sample, interleave, not_installed
from ..options import add_common_arguments, choose
from ..processes import Child
from ..report import Target, print_rows, publish, ratio
from ..servers import temporal_server
from ..stores import Stores, postgres_missing
from ..work import call_rate, tally
from .entrants import ENTRANTS, MOST_CALLERS, STEPS, Entrant

CALLERS = (1, 16, MOST_CALLERS)
BEST = "best/s"
# How many times as fast as each peer we aim to be, and on which store.
GOALS = {
    "dbos-sqlite": ("sqlite", 75),
    "unhinged": ("sqlite", 10),
    "temporal": ("sqlite", 10),
    "dbos-postgres": ("postgres", 15),
    "absurd": ("postgres", 10),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, 3, *ENTRANTS)


def _missing(entrant: Entrant) -> str:
    if entrant.store == "postgres" and (missing := postgres_missing()):
        return missing
    if entrant.has_server and not shutil.which("temporal"):
        return "needs the program `temporal`, which conda-forge has as temporalio-cli"
    return not_installed(*entrant.modules)


async def _rates(entrant: Entrant, location: str, seconds: float) -> Sample:
    async with entrant.open(location) as run_workflow:
        await call_rate(run_workflow, 16, seconds / 5)  # Opens pools and starts threads.
        rates = {
            f"{callers} at once/s": await call_rate(run_workflow, callers, seconds)
            for callers in CALLERS
        }
    if tally.ran < STEPS * tally.enqueued:
        raise RuntimeError(f"{tally.enqueued} workflows took only {tally.ran} steps")
    return rates | {BEST: max(rates.values())}


def _measure(entrant: Entrant, stores: Stores, scale: float) -> Sample:
    with ExitStack() as stack:
        location = stack.enter_context(stores.fresh())
        if entrant.has_server:
            location = stack.enter_context(temporal_server(location))
        return stack.enter_context(Child()).call(_rates, entrant, location, 1.5 * scale)


def _targets(rows: Mapping[str, Row]) -> Iterator[Target]:
    for peer, (store, bound) in GOALS.items():
        best = [rows.get(name, Row()).median(BEST) for name in (f"asyncjobs-{store}", peer)]
        yield Target(f"{store}: workflows ÷ {peer}", ratio(*best), bound)


def main(arguments: argparse.Namespace) -> int:
    (names,) = choose(arguments.only, ENTRANTS)
    left_out = {name: missing for name in names if (missing := _missing(ENTRANTS[name]))}
    entrants = {name: ENTRANTS[name] for name in names if name not in left_out}
    with ExitStack() as stack:
        kinds = {entrant.store for entrant in entrants.values()}
        stores = {kind: stack.enter_context(Stores(kind)) for kind in kinds}
        cases = [
            Case(name, partial(_measure, entrant, stores[entrant.store], arguments.scale))
            for name, entrant in entrants.items()
        ]
        rows = interleave(cases, arguments.repeats)
    print_rows("engine", rows, store={name: each.store for name, each in entrants.items()})
    return publish(
        "workflows",
        arguments,
        rows,
        targets=list(_targets(rows)),
        left_out=left_out,
        servers={
            name: version for each in stores.values() for name, version in each.versions.items()
        },
    )
