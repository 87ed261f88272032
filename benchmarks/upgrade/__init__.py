"""Migrate a full database in a rolling deploy, and audit a ledger of what ran.

Two processes of the previous release, taken from this checkout's history, enqueue every kind of job
and run jobs. Two processes of this release then open the database, which migrates it, and do the
same beside them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ..harness import Refused, Row, progress
from ..options import add_output_argument, count, positive
from ..report import Target, print_table, publish
from ..stores import Stores, add_store_argument
from .audit import Record, crossings, of_kind, violations

# Version 1.0.0.
PREVIOUS_RELEASE = "809593d"
_CHECKOUT = Path(__file__).resolve().parents[2]
_PROCESSES = 2
_PATIENCE = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    default = "(default: %(default)s)"
    help = f"stored beforehand: a third each done, queued and delayed {default}"
    parser.add_argument("--jobs", type=count, default=1_000_000, help=help)
    help = f"how long both releases run together {default}"
    parser.add_argument("--seconds", type=positive, default=10, help=help)
    add_output_argument(parser)


class Deploy(ExitStack):
    """Processes of both releases on one database, which end with its `with` block."""

    def __init__(self, database: str, folder: Path) -> None:
        super().__init__()
        self._database = database
        self._ledger = folder / "ledger"
        self._code = {"old": unpack_previous_release(folder), "new": _CHECKOUT}

    def run(self, jobs: int, seconds: float) -> list[Record]:
        """Returns the ledger. Raises RuntimeError if a process fails."""
        progress(f"storing {jobs:,} jobs with the previous release")
        _finish([self._start("old", str(jobs))])
        self._ledger.unlink()
        progress("deploying")
        members = [self._start("old") for _ in range(_PROCESSES)]
        self._until(lambda read: len(of_kind(read, "opened")) == _PROCESSES)
        self._until(lambda read: len(of_kind(read, "ran")) >= 100)
        members += [self._start("new") for _ in range(_PROCESSES)]
        self._until(lambda read: len(of_kind(read, "opened")) == len(members))
        time.sleep(seconds)
        self._until(lambda read: all(crossings(read).values()))
        for member in members:
            print(file=member.stdin, flush=True)
        self._until(lambda read: len(of_kind(read, "stopped")) == len(members))
        self._until(lambda read: not violations(read)["lost"])
        _finish(members)
        progress("")
        return self._read()

    def _start(self, release: str, *arguments: str) -> subprocess.Popen[str]:
        with self._ledger.open("a") as ledger:
            process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("member.py"), self._database, *arguments],
                env={**os.environ, "RELEASE": release, "PYTHONPATH": str(self._code[release])},
                stdin=subprocess.PIPE,
                stdout=ledger,
                text=True,
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def _read(self) -> list[Record]:
        # The last line may be only half written.
        return list(map(json.loads, self._ledger.read_text().split("\n")[:-1]))

    def _until(self, condition: Callable[[list[Record]], bool]) -> None:
        """Gives up in the end, and leaves it to the audit to say what is missing."""
        deadline = time.monotonic() + _PATIENCE
        while not condition(self._read()) and time.monotonic() < deadline:
            time.sleep(0.2)


def unpack_previous_release(folder: Path) -> Path:
    archive = subprocess.run(
        ["git", "archive", PREVIOUS_RELEASE, "asyncjobs"], cwd=_CHECKOUT, capture_output=True
    )
    if archive.returncode:
        raise Refused(
            f"needs a git checkout that has commit {PREVIOUS_RELEASE}: git fetch --unshallow"
        )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


def _finish(processes: list[subprocess.Popen[str]]) -> None:
    for process in processes:
        process.communicate()
        if process.returncode:
            raise RuntimeError(f"a process ended with status {process.returncode}")


def main(arguments: argparse.Namespace) -> int:
    with (
        Stores(arguments.store) as stores,
        stores.fresh() as database,
        tempfile.TemporaryDirectory(prefix="asyncjobs-upgrade-") as folder,
        Deploy(database, Path(folder)) as deploy,
    ):
        records = deploy.run(arguments.jobs, arguments.seconds)
    acknowledged, broken = of_kind(records, "acknowledged"), violations(records)
    totals = {"acknowledged": len({each["job"] for each in acknowledged}), **crossings(records)}
    print_table(["upgrade", "total", ""], ([name, f"{n:,}", ""] for name, n in totals.items()))
    row = Row(
        notes=[f"{name}: {n}" for name, n in totals.items()],
        errors=[
            *(f"{name}: {n}" for name, n in broken.items() if n),
            *(f"{name}: none" for name, n in totals.items() if not n),
            *{each["error"] for each in of_kind(records, "refused")},
        ],
    )
    targets = [Target(name, n, 0, at_most=True) for name, n in broken.items()]
    for name, timed in (
        ("seconds to open and migrate", of_kind(records, "opened", "new")),
        ("seconds of the slowest enqueue", acknowledged),
    ):
        targets.append(Target(name, max(each["seconds"] for each in timed), 5, at_most=True))
    rows = {"upgrade": row}
    status = publish(
        f"upgrade-{stores.kind}", arguments, rows, targets=targets, servers=stores.versions
    )
    for error in row.errors:
        print(f"FAILED: {error}")
    return status
