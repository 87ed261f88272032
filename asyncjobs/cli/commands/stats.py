"""`asyncjobs stats`."""

from argparse import Namespace

from ...admin.statistics import Figures, Stats, Timing
from ...api.as_json import as_json
from .. import terminal
from ..target import opened

_HEADINGS = (
    *("enqueued", "done", "failed", "errors", "backlog"),
    *("wait p50", "p95", "longest", "duration p50", "p95", "longest"),
)
# In seconds. A table of intervals takes the shortest that fits a screen.
_INTERVALS = (60, 300, 900, 3600, 6 * 3600, 86400)
_MOST_ROWS = 32
_UNITS = (("d", 2 * 86400, 86400), ("h", 7200, 3600), ("min", 120, 60), ("s", 1, 1))


async def stats(args: Namespace) -> int:
    async with opened(args) as target:
        found = await target.jobs.stats(args.task, args.since, interval=args.interval)
        if args.task is not None and args.interval is None and not args.json:
            found = await target.jobs.stats(args.task, args.since, interval=_fitting(found))
    if args.json:
        print(as_json(found))
        return 0
    by_time = args.task is not None or args.interval is not None
    rows = (
        [(terminal.local_time(each.start), each) for each in found.intervals]
        if by_time
        else [(handle, each) for handle, each in sorted(found.tasks.items()) if _has_news(each)]
    )
    terminal.table(
        [
            ("from" if by_time else "task", *_HEADINGS),
            *((name, *_cells(each)) for name, each in (*rows, ("(total)", found.total))),
        ]
    )
    terminal.note(f"Since {terminal.local_time(found.since)}.")
    return 0


def _fitting(found: Stats) -> int:
    seconds = (found.until - found.since).total_seconds()
    return next(each for each in _INTERVALS if seconds / each <= _MOST_ROWS)


def _has_news(figures: Figures) -> bool:
    return bool(any(_counts(figures)) or figures.duration)


def _counts(figures: Figures) -> tuple[int, ...]:
    return figures.enqueued, figures.done, figures.failed, figures.errors, figures.backlog


def _cells(figures: Figures) -> tuple[object, ...]:
    return *_counts(figures), *_times(figures.wait), *_times(figures.duration)


def _times(timing: Timing | None) -> tuple[str | None, ...]:
    if timing is None:
        return None, None, None
    return tuple(map(_length, (timing.p50, timing.p95, timing.longest)))


def _length(seconds: float) -> str:
    """Such as `0.4ms`, `35ms` or `2.5min`: one word, so that columns can be cut."""
    unit, length = next(((u, each) for u, least, each in _UNITS if seconds >= least), ("ms", 0.001))
    number = seconds / length
    return f"{number:.{1 if number < 10 else 0}f}{unit}"
