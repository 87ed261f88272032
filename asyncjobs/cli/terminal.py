"""Output. Users' text passes through here, which escapes its control characters."""

import io
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from typing import TextIO

_ERASE_LINE = "\r\x1b[K"


def printable(text: str) -> str:
    """`text` on one line, with control characters written as their escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(line: str) -> None:
    """A line of the answer."""
    print(printable(line))


def note(*lines: str) -> None:
    """A remark on standard error, so that it stays out of a pipe."""
    print(_erasure() + "\n".join(map(printable, lines)), file=sys.stderr)


def status_line(line: str) -> None:
    """On a terminal, a line that the next remark overwrites."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(_ERASE_LINE + printable(line)[:width], end="", file=sys.stderr, flush=True)


def paragraph(text: str, indent: str) -> None:
    """Prose, wrapped only on a terminal, so that `grep` sees it whole."""
    text = printable(text)
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, 100)
        lines = textwrap.wrap(text, max(width - len(indent), 20), break_on_hyphens=False)
        text = f"\n{indent}".join(lines)
    print(indent + text)


def table(rows: Sequence[Sequence[object]]) -> None:
    """Aligned columns, with a dash for each `None`."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def local_time(moment: datetime | None) -> str | None:
    return None if moment is None else f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


@contextmanager
def set_up() -> Iterator[None]:
    """Make the standard streams usable, whatever the command was started with."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # Python has `None` for a stream that was closed, as by the shell's `<&-`.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        sys.stdout.flush()


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Standard output for the caller alone. What jobs and their processes print goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w") as reserved, redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        try:
            yield reserved
        finally:
            os.dup2(reserved.fileno(), 1)


def _erasure() -> str:
    """What removes the status line, if there can be one."""
    return _ERASE_LINE if sys.stderr.isatty() else ""
