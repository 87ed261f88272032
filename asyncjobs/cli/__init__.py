"""The `asyncjobs` command."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..core.errors import Error, for_operators
from . import log, parser, terminal

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 0 fine, 1 trouble found, 2 wrong use."""
    try:
        with terminal.set_up(), log.set_up():
            args = parser.parse(sys.argv[1:] if argv is None else argv)
            # Imported only now, since some commands need aiohttp, which is slow to import.
            command = getattr(import_module(f".commands.{args.command}", __name__), args.command)
            status: int = asyncio.run(command(args))
            return status
    except Error as error:
        terminal.note(f"asyncjobs: {for_operators(error)}")
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # If it was output that failed, Python's last flush at exit would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        terminal.note(f"asyncjobs: {error}")
        return 2
