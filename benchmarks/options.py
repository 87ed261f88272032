"""The options that the commands share."""

import argparse
import math
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from .harness import Refused


def positive(text: str) -> float:
    """An argparse type: a finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def count(text: str) -> int:
    """An argparse type: a whole number above 0."""
    return int(positive(str(int(text))))


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("benchmark-results"),
        metavar="FOLDER",
        help="where JSON and plots go (default: %(default)s)",
    )


def add_common_arguments(parser: argparse.ArgumentParser, repeats: int, *names: str) -> None:
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="NAME",
        help=f"run only these; * matches anything. Names: {', '.join(names)}",
    )
    parser.add_argument(
        "--repeats", type=count, default=repeats, help="rounds to run (default: %(default)s)"
    )
    parser.add_argument(
        "--scale", type=positive, default=1.0, help="multiplies sizes and times (default: 1)"
    )
    add_output_argument(parser)


def choose(only: Sequence[str], *dimensions: Collection[str]) -> list[list[str]]:
    """Narrow each dimension to the names in `only`; one that is not mentioned stays whole."""
    patterns = [word for given in only for word in given.lower().replace(",", " ").split()]
    known = [name for dimension in dimensions for name in dimension]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise Refused(f"--only {pattern} matches nothing. Choose from: {', '.join(known)}")
    return [
        [name for name in dimension if any(fnmatchcase(name, pattern) for pattern in patterns)]
        or list(dimension)
        for dimension in dimensions
    ]
