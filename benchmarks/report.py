"""Tables for people, and JSON with the hardware and versions for the record."""

import argparse
import contextlib
import json
import os
import platform
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from .harness import Row, figure, not_installed

PACKAGES = [
    *("aiohttp-asyncjobs", "aiohttp", "aiosqlite", "anyio", "asyncpg", "uvicorn", "uvloop"),
    *("pydantic", "aiojobs", "cairnq", "huey", "pgqueuer", "taskiq", "taskiq-redis", "hiredis"),
    *("dbos", "absurd-sdk", "unhinged", "temporalio"),
    *("awa-pg", "flexiq"),
]


@dataclass(frozen=True)
class Target:
    """A figure that we aim for, beside the one measured."""

    name: str
    measured: float | None
    bound: float
    at_most: bool = False

    def cells(self) -> list[str]:
        if self.measured is None:
            verdict = "not measured"
        else:
            met = self.measured <= self.bound if self.at_most else self.measured >= self.bound
            verdict = "met" if met else "MISSED"
        goal = f"{'at most' if self.at_most else 'at least'} {self.bound:g}"
        return [self.name, figure(self.measured), goal, verdict]


def ratio(value: float | None, baseline: float | None) -> float | None:
    return value / baseline if value is not None and baseline else None


def cell(row: Row, metric: str) -> str:
    """The median, and half the range of the repeats as a share of it."""
    middle, values = row.median(metric), row.samples.get(metric, [])
    if len(values) < 2 or not middle:
        return figure(middle)
    return f"{figure(middle)} ±{(max(values) - min(values)) / 2 / abs(middle):.0%}"


def print_table(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    """Print Markdown, with the first and last columns as text and those between as figures."""
    table = [heading, *lines]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths[:-1]] + ["---"])
    print()
    for first, *figures, last in table:
        aligned = [text.rjust(width) for text, width in zip(figures, widths[1:], strict=False)]
        print("|", " | ".join([first.ljust(widths[0]), *aligned, last]), "|")


def print_rows(title: str, rows: Mapping[str, Row], **texts: Mapping[str, str]) -> None:
    """Print a table with a column for each metric, and for each mapping of rows to text."""
    metrics = list(dict.fromkeys(metric for row in rows.values() for metric in row.samples))
    lines = []
    for name, row in rows.items():
        figures = [cell(row, metric) for metric in metrics]
        lines.append([name, *figures, *(text[name] for text in texts.values()), row.remarks()])
    print_table([title, *metrics, *texts, "notes"], lines)


def _machine() -> dict[str, Any]:
    processor = platform.machine()
    with contextlib.suppress(OSError, StopIteration):  # Only Linux names the model, and not always.
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith("model name")).split(": ")[1]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {
        "processor": processor,
        "cores": os.cpu_count(),
        "memory_gib": round(memory / 2**30, 1),
        "system": platform.platform(),
    }


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "sqlite": sqlite3.sqlite_version}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def publish(
    name: str,
    arguments: argparse.Namespace,
    rows: Mapping[str, Row],
    *,
    targets: Sequence[Target] = (),
    left_out: Mapping[str, str] | None = None,
    servers: Mapping[str, str] | None = None,
) -> int:
    """End a command: print its targets, write its JSON and plot, and return its exit status."""
    for entry, reason in (left_out or {}).items():
        print(f"\nLeft out {entry}: {reason}")
    if targets:
        print_table(["target", "measured", "goal", "verdict"], map(Target.cells, targets))
    document = {
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "options": vars(arguments),
        "machine": _machine(),
        "versions": {**_versions(), **(servers or {})},
        "rows": {
            title: {
                "medians": {metric: row.median(metric) for metric in row.samples},
                **asdict(row),
            }
            for title, row in rows.items()
        },
        "targets": [asdict(target) for target in targets],
        "left_out": left_out or {},
    }
    if distance := vars(arguments).get("distance"):
        name += f"-{distance:g}ms"
    # A quick look at a few rows must not overwrite a whole run.
    path = arguments.output / f"{name}{'-partial' if vars(arguments).get('only') else ''}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1, default=str) + "\n")
    print(f"\nWrote {path}")
    if not_installed("matplotlib"):
        print("For a plot as well: pip install '.[plots]'")
    elif any(row.samples for row in rows.values()):
        from .plots import draw

        print(f"Wrote {draw(path)}")
    return int(any(row.errors for row in rows.values()))
