"""Kill, stop and terminate processes under a mixed load, and audit a ledger of what ran.

Two web processes and two runners share one store. On PostgreSQL the server is restarted too. The
seed fixes the order of the faults, but not what each process is doing when they strike.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from asyncjobs.core.blame import LONGEST_PAUSE

from ..harness import Row, progress
from ..load import percentile
from ..options import add_output_argument, count
from ..report import Target, print_table, publish
from ..stores import RESCUE_SECONDS, Stores, add_store_argument
from . import ledger, workflows
from .audit import VIOLATIONS, Audit
from .director import Director
from .member import Stage
from .sabotage import SABOTAGE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    default = "(default: %(default)s)"
    parser.add_argument("--jobs", type=count, default=100_000, help=f"at least so many {default}")
    parser.add_argument("--kills", type=count, default=50, help=f"by SIGKILL {default}")
    parser.add_argument(
        "--poison", type=int, default=3, help=f"jobs that kill their process {default}"
    )
    parser.add_argument("--seed", type=int, default=1, help=default)
    parser.add_argument(
        "--sabotage",
        type=str.lower,
        choices=SABOTAGE,
        nargs="+",
        default=[],
        help="break these in every process, to see the audit fail",
    )
    add_output_argument(parser)


def _rescue_times(audit: Audit, goal: float) -> list[Target]:
    """Seconds from a kill until its jobs run again. Jobs that were in several crashes pause."""
    waits = audit.rescue_seconds
    return [
        Target(
            f"seconds to rescue, {name}",
            percentile(waits, share) if waits else None,
            goal + pause,
            at_most=True,
        )
        for name, share, pause in (
            ("median", 0.5, 0),
            ("p99", 0.99, LONGEST_PAUSE),
            ("longest", 1, LONGEST_PAUSE),
        )
    ]


def main(arguments: argparse.Namespace) -> int:
    began = time.monotonic()
    with Stores(arguments.store) as stores, stores.fresh() as database:
        folder = Path(stores.enter_context(tempfile.TemporaryDirectory(prefix="asyncjobs-chaos-")))
        stage = Stage(database, folder / "ledger", arguments.sabotage)
        restart = stores.postgres.restart if stores.kind == "postgres" else None
        director = Director(
            stage, arguments.jobs, arguments.kills, arguments.poison, arguments.seed, restart
        )
        failed = asyncio.run(director.run())
        effects = asyncio.run(workflows.read_effects(database))
        audit = Audit(ledger.read(stage.ledger), failed, arguments.poison, effects)
    progress("")
    totals = {
        "acknowledged": audit.counts["acknowledged"],
        **director.faults,
        **{name: audit.counts[name] for name in ("re-run", "workflows", "failures handled")},
        "keys and groups unblocked late": audit.counts["unblocked"],
        **{name: audit.counts[name] for name in ("once-only jobs failed", "poison jobs failed")},
        "rescues timed": len(audit.rescue_seconds),
        "seconds": round(time.monotonic() - began),
    }
    print_table(["chaos", "total", ""], ([name, f"{n:,}", ""] for name, n in totals.items()))
    found = [f"{name}: {audit.counts[name]}" for name in VIOLATIONS if audit.counts[name]]
    found += audit.unexpected[:10]
    row = Row(
        notes=[f"{name}: {n}" for name, n in totals.items()], errors=[*director.problems, *found]
    )
    targets = [Target(name, audit.counts[name], 0, at_most=True) for name in VIOLATIONS]
    targets += _rescue_times(audit, RESCUE_SECONDS[stores.kind])
    status = publish(
        f"chaos-{stores.kind}", arguments, {"chaos": row}, targets=targets, servers=stores.versions
    )
    for error in row.errors:
        print(f"FAILED: {error}")
    return status
