"""Pictures of the results, drawn from their JSON files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .harness import figure as as_text
from .load import UNANSWERED
from .pages import RATES

BLUE, ORANGE, GREEN, GREY = "#2563eb", "#e8830c", "#0f9d76", "#8b93a1"
MODES = {"loop": (BLUE, "o"), "internal": (GREEN, "s"), "sync": (ORANGE, "^")}
JOBS = {
    "noop": "Jobs that do nothing",
    "wait": "Jobs that wait 5 ms",
    "compute": "Jobs that compute for 1 ms",
    "app": "Your app",
}
STYLE: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.10g}")

Document = dict[str, Any]


def _medians(document: Document, metric: str) -> dict[str, float]:
    rows = document["rows"].items()
    return {name: row["medians"][metric] for name, row in rows if metric in row["medians"]}


def _metrics(document: Document) -> list[str]:
    return list(dict.fromkeys(name for row in document["rows"].values() for name in row["medians"]))


def _sweep_panel(axes: Any, values: dict[str, float], job: str) -> None:
    for mode, (colour, marker) in MODES.items():
        points = [values.get(f"{job} {mode} {rate}", float("nan")) for rate in RATES]
        axes.plot(points[:-1], color=colour, marker=marker, markersize=5, linewidth=1.8, label=mode)
    if (auto := values.get(f"{job} loop auto")) is not None:
        axes.plot(len(RATES) - 1, auto, "*", color=BLUE, markersize=13, label="loop, auto")
    if bare := values.get(f"{job} bare"):
        axes.axhline(bare, color=GREY, linestyle="--", linewidth=1.2, label="bare aiohttp")
    axes.set_xticks(range(len(RATES)), RATES)
    axes.grid(axis="y")


def _mark_overload(axes: Any, document: Document, metric: str, job: str) -> None:
    for name, value in _medians(document, metric).items():
        kind, *_, rate = name.split()
        if kind == job and rate in RATES and UNANSWERED in document["rows"][name]["notes"]:
            axes.plot(RATES.index(rate), value, "o", ms=11, mfc="none", mec=GREY, label=UNANSWERED)


def _sweep(document: Document) -> Figure:
    jobs = [job for job in JOBS if any(name.startswith(job) for name in document["rows"])]
    pages = f"{document['options']['page_rate']:g} pages a second"
    labels = {
        "jobs/s": "Jobs a second\nat full load",
        "pages/s": "Pages a second\nat full load",
        "p50 ms": f"Page p50 in ms\nat {pages}",
        "p99 ms": f"Page p99 in ms\nat {pages}",
    }
    figure = Figure(figsize=(max(7, 4 * len(jobs)), 10))
    grid = figure.subplots(len(labels), len(jobs), sharex=True, squeeze=False)
    for panels, (metric, label) in zip(grid, labels.items(), strict=True):
        for axes, job in zip(panels, jobs, strict=True):
            if metric != "jobs/s":
                axes.sharey(panels[0])
            _sweep_panel(axes, _medians(document, metric), job)
            if metric.endswith("ms"):
                _mark_overload(axes, document, metric, job)
                axes.set_yscale("log")
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
                axes.yaxis.set_minor_formatter(NullFormatter())
            else:
                axes.update_datalim([(0, 0)])
                axes.autoscale_view()
            axes.yaxis.set_major_formatter(PLAIN_NUMBERS)
        panels[0].set_ylabel(label)
    for top, bottom, job in zip(grid[0], grid[-1], jobs, strict=True):
        top.set_title(JOBS[job])
        bottom.set_xlabel("Run rate, in jobs a page")
    figure.align_ylabels()
    lines = {line.get_label(): line for axes in grid.flat for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=2 * len(jobs) + 1)
    return figure


def _bars(axes: Any, title: str, values: dict[str, float], highlighted: Iterable[bool]) -> None:
    colours = [BLUE if each else GREY for each in highlighted]
    bars = axes.barh(list(values), list(values.values()), color=colours, height=0.7)
    axes.bar_label(bars, [as_text(value) for value in values.values()], padding=3, fontsize=9)
    axes.set(xticks=[], ylim=(len(values) - 0.4, -0.6))
    axes.set_title(title, loc="left")
    axes.margins(x=0.2)
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def _peers(document: Document) -> Figure:
    metrics = _metrics(document)
    figure = Figure(figsize=(12, 2.7 * ((len(metrics) + 2) // 3)))
    for number, metric in enumerate(metrics, 1):
        values = dict(sorted(_medians(document, metric).items(), key=lambda item: -item[1]))
        axes = figure.add_subplot((len(metrics) + 2) // 3, 3, number)
        _bars(axes, metric, values, (name.startswith("asyncjobs") for name in values))
    return figure


def _features(document: Document) -> Figure:
    metrics = _metrics(document)
    panels = {metric: _medians(document, metric) for metric in metrics if metric.endswith("/s")}
    panels = panels or {metrics[0]: _medians(document, metrics[0])}
    figure = Figure(figsize=(5 * len(panels), 1 + 0.24 * max(map(len, panels.values()))))
    for number, (metric, values) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number)
        _bars(axes, metric, values, (True for _ in values))
    return figure


def _soak(document: Document) -> Figure:
    metrics = _metrics(document)
    figure = Figure(figsize=(12, 3.4))
    for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
        values = _medians(document, metric)
        axes.plot([float(end) / 60 for end in values], list(values.values()), ".-", color=BLUE)
        axes.set(title=metric, xlabel="Minutes", ylim=(0, 1.15 * max(*values.values(), 1)))
        axes.yaxis.set_major_formatter(PLAIN_NUMBERS)
        axes.grid(axis="y")
    return figure


def draw(path: Path) -> Path:
    """Draw the results in a JSON file as a PNG beside it, and return that path."""
    document = json.loads(path.read_text())
    plots = {"sweep": _sweep, "peers": _peers, "features": _features, "soak": _soak}
    plots["workflows"] = _peers
    with matplotlib.rc_context(STYLE):
        figure = plots[document["options"]["command"]](document)
        machine, python = document["machine"], document["versions"]["python"]
        caption = f"{machine['processor']}, {machine['cores']} cores, Python {python}"
        figure.text(1, -0.005, caption, color=GREY, fontsize=8, ha="right", va="top")
        figure.savefig(path.with_suffix(".png"), dpi=130, bbox_inches="tight")
    return path.with_suffix(".png")
