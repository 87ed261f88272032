"""asyncjobs beside other queues, on the same event loop and with the same job.

The job does nothing, and counts only once it ran. The peers are the extra "peers"; PostgreSQL
and Redis are started for the run from the system's packages. All rates are per second.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from ..harness import Case, Row, Sample, attempt, interleave, not_installed, progress
from ..options import add_common_arguments, choose
from ..processes import Child
from ..relay import distant
from ..report import Target, print_rows, publish, ratio
from ..servers import Redis, redis_available
from ..stores import RESCUE_SECONDS, Stores, add_distance_argument, postgres_missing
from . import trials
from .entrants import ENTRANTS, Entrant

Trial = Callable[[Entrant, str, float], Sample]

TRIALS: dict[str, Trial] = {
    "enqueue": trials.enqueue,
    "drain": trials.drain,
    "def": trials.drain_plain,
    "pages": trials.pages,
    "latency": trials.latency,
}

ON_SQLITE = ("huey", "cairnq")
SYNCING = (*ON_SQLITE, "pgqueuer", "awa")
RATIOS = [
    ("64 callers ÷ best SQLite peer that syncs", "sqlite", "64 callers/s", ON_SQLITE, 15),
    ("64 callers ÷ flexiq", "sqlite", "64 callers/s", ("flexiq",), 1),
    ("drain ÷ best SQLite peer", "sqlite", "drain/s", ("cairnq", "flexiq"), 10),
    ("def drain ÷ huey", "sqlite", "def drain/s", ("huey",), 4),
    ("def drain ÷ flexiq", "sqlite", "def drain/s", ("flexiq",), 1),
    ("pages ÷ taskiq", "sqlite", "pages/s", ("taskiq",), 3),
    ("pages ÷ bare aiohttp", "sqlite", "pages/s", ("aiohttp",), 0.38),
    ("1 caller ÷ huey", "sqlite", "1 caller/s", ("huey",), 1),
    ("bulk ÷ best peer that syncs", "sqlite", "bulk/s", SYNCING, 2),
    ("64 callers ÷ PgQueuer", "postgres", "64 callers/s", ("pgqueuer",), 10),
    ("64 callers ÷ awa", "postgres", "64 callers/s", ("awa",), 1),
    ("drain ÷ PgQueuer", "postgres", "drain/s", ("pgqueuer",), 2),
    ("drain ÷ awa", "postgres", "drain/s", ("awa",), 1),
    ("pages ÷ bare aiohttp", "postgres", "pages/s", ("aiohttp",), 0.3),
    ("1 caller ÷ PgQueuer", "postgres", "1 caller/s", ("pgqueuer",), 1),
]
RATIOS_AT_4_MS = [
    ("page p50 ÷ PgQueuer", "postgres", "page p50 ms", ("pgqueuer",), 0.75),
    ("64 callers ÷ PgQueuer", "postgres", "64 callers/s", ("pgqueuer",), 8),
    ("drain ÷ PgQueuer", "postgres", "drain/s", ("pgqueuer",), 3),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, 3, *ENTRANTS, *TRIALS, "kill")
    add_distance_argument(parser)


def _missing(entrant: Entrant, distance: float) -> str:
    if distance and entrant.store not in ("postgres", "redis"):
        return "has no server to put at a distance"
    if entrant.store == "postgres" and (missing := postgres_missing()):
        return missing
    if entrant.store == "redis" and not redis_available():
        return "needs Redis: apt-get install redis-server"
    return not_installed(*entrant.modules)


class _Arena(ExitStack):
    """Gives each trial an empty store of the kind that its entrant needs."""

    def __init__(self, entrants: Mapping[str, Entrant], scale: float, distance: float) -> None:
        super().__init__()
        self._entrants, self._scale, self._distance = entrants, scale, distance
        kinds = {entrant.store for entrant in entrants.values()} & {"sqlite", "postgres"}
        self._stores = {kind: self.enter_context(Stores(kind, distance=distance)) for kind in kinds}
        self._templates: dict[Entrant, str] = {}
        self.versions: dict[str, str] = {}

    def _template(self, entrant: Entrant) -> str:
        """A PostgreSQL database with its tables, to copy: making them can take seconds."""
        if entrant not in self._templates:
            self._templates[entrant] = self._stores["postgres"].postgres.create_database()
            with Child() as child:
                child.call(trials.create_tables, entrant, self._templates[entrant])
        return self._templates[entrant]

    @contextmanager
    def _location(self, entrant: Entrant) -> Iterator[str]:
        if entrant.store is None:
            yield ""
        elif entrant.store == "redis":
            with Redis() as redis, distant(redis.url, self._distance) as url:
                self.versions["redis"] = redis.version
                yield url
        else:
            template = self._template(entrant) if entrant.store == "postgres" else None
            with self._stores[entrant.store].copy_of(template) as database:
                self.versions |= self._stores[entrant.store].versions
                yield database

    def run(self, trial: Trial, name: str) -> Sample:
        with self._location(self._entrants[name]) as location:
            return trial(self._entrants[name], location, self._scale)

    def rescue_all(self, rows: Mapping[str, Row]) -> None:
        """Run the kill trials once and together, since they are nearly all waiting."""
        progress(f"kill -9, then waiting up to {trials.RESCUE_WAIT * self._scale:g} s")
        with ExitStack() as locations, ThreadPoolExecutor(len(ENTRANTS)) as pool:
            for name, entrant in self._entrants.items():
                if entrant.store:
                    location = locations.enter_context(self._location(entrant))
                    case = Case(name, partial(trials.rescue, entrant, location, self._scale))
                    pool.submit(attempt, case, rows[name])
        progress("")


def _targets(rows: Mapping[str, Row], distance: float) -> Iterator[Target]:
    def median(name: str, metric: str) -> float | None:
        return rows.get(name, Row()).median(metric)

    for title, store, metric, rivals, bound in {0: RATIOS, 4: RATIOS_AT_4_MS}.get(distance, []):
        rates = [median(rival, metric) for rival in rivals]
        # With a rival missing, the best of the others would flatter us.
        best = None if None in rates else max(rate or 0 for rate in rates)
        times = ratio(median(f"asyncjobs-{store}", metric), best)
        yield Target(f"{store}: {title}", times, bound, at_most=metric.endswith("ms"))
    if distance:
        return
    for store, bound in RESCUE_SECONDS.items():
        seconds = median(f"asyncjobs-{store}", "kill -9 s")
        yield Target(f"{store}: seconds from kill -9 to running", seconds, bound, at_most=True)


def main(arguments: argparse.Namespace) -> int:
    names, chosen = choose(arguments.only, ENTRANTS, [*TRIALS, "kill"])
    distance = arguments.distance
    left_out = {name: missing for name in names if (missing := _missing(ENTRANTS[name], distance))}
    entrants = {name: ENTRANTS[name] for name in names if name not in left_out}
    with _Arena(entrants, arguments.scale, distance) as arena:
        cases = [
            Case(name, partial(arena.run, trial, name))
            for title, trial in TRIALS.items()
            for name, entrant in entrants.items()
            if title in chosen and (entrant.store or title in ("pages", "latency"))
            if title != "def" or entrant.has_threads
            if title != "drain" or entrant.has_async
        ]
        rows = {name: Row() for name in entrants} | interleave(cases, arguments.repeats)
        if "kill" in chosen:
            with suppress(KeyboardInterrupt):  # The other figures are still wanted.
                arena.rescue_all(rows)
    durability = {
        name: f"{each.store or 'memory'}, {each.durability}" for name, each in entrants.items()
    }
    print_rows("queue", rows, durability=durability)
    return publish(
        "peers",
        arguments,
        rows,
        targets=list(_targets(rows, distance)),
        left_out=left_out,
        servers=arena.versions,
    )
