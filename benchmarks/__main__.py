"""Measure asyncjobs. With no command, this runs the sweep."""

import argparse
import sys

from . import chaos, features, peers, soak, sweep, upgrade, workflows
from .harness import Refused

COMMANDS = {
    "sweep": sweep,
    "peers": peers,
    "workflows": workflows,
    "features": features,
    "soak": soak,
    "chaos": chaos,
    "upgrade": upgrade,
}


def parse(words: list[str]) -> argparse.Namespace:
    """Raises `SystemExit` once it has printed help or an error."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        summary = str(module.__doc__).partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=module.__doc__))
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = ["sweep", *words]
    return parser.parse_args(words)


def main(words: list[str]) -> int:
    """Run a command. Return 0, or 1 if a measurement broke, or 2 for wrong use."""
    arguments = parse(words)
    try:
        return int(COMMANDS[arguments.command].main(arguments))
    except Refused as refusal:
        print(f"error: {refusal}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
