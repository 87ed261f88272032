"""argparse, with errors of our own and the options that several commands share."""

import argparse
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from ..core import options
from ..core.errors import Error, UsageError
from ..core.model import STATES
from . import values

_APP = "module:name of a JobQueue, an app, or a function that returns one (or $ASYNCJOBS_APP)"
_DB = "a SQLite file or postgresql:// URL that holds a queue already (or $ASYNCJOBS_DB)"


class Parser(argparse.ArgumentParser):
    """Raises `UsageError` instead of exiting, and has a method for each kind of option."""

    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(**settings, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def flag(self, name: str, help: str) -> None:
        self.add_argument(name, action="store_true", help=help)

    def value(
        self, name: str, metavar: str, read: Callable[[str], object], help: str, **more: Any
    ) -> None:
        def checked(text: str) -> object:
            try:
                return read(text)
            except Error as error:
                # argparse would replace the message of any other error with its own.
                raise argparse.ArgumentTypeError(str(error)) from None

        self.add_argument(name, metavar=metavar, type=checked, help=help, **more)

    def types(self) -> None:
        help = "only this task, by handle or id; may be repeated"
        self.value("--type", "T", values.names, help, action="extend", dest="types")

    def in_group(self, help: str) -> None:
        self.value("--in-group", "G", partial(options.not_blank, "it"), help)

    def selection(self, usual: str) -> None:
        self.types()
        help = f"any of {', '.join(STATES)}; by default {usual}"
        self.value("--status", "S", values.states, help, action="extend", dest="states")
        text = partial(options.not_blank, "it")
        self.in_group("only the jobs of this group")
        help = "only with this text in the arguments, a key, the group or the error, in any case"
        self.value("--search", "TEXT", text, help)
        for name, what in (("--where", "argument"), ("--metadata", "metadata")):
            help = f"only with exactly this {what}; may be repeated"
            self.value(name, "NAME=VALUE", text, help, action="append")
        self.value("--key", "KEY", text, "only with this unique or idempotency key")
        self.value("--since", "T", values.moment, "only if enqueued since: 24h, 2027-01-31 09:30")
        self.value("--until", "T", values.moment, "only if enqueued before then")

    def room(self) -> None:
        help = "at once in each process, in place of the queue's own setting"
        self.value("--concurrency", "N", values.whole, f"run N jobs {help}")
        self.value("--threads", "N", values.whole, f"run N plain def jobs {help}")

    def port(self, default: int) -> None:
        read = partial(values.whole, least=0, most=65535)
        self.value("--port", "N", read, f"default {default}; 0 takes a free one", default=default)


class Commands:
    """The main parser, and one parser for each command."""

    def __init__(self) -> None:
        self.main = Parser(
            prog="asyncjobs",
            description="Run and look after the jobs of an asyncjobs queue.",
            epilog="example:\n  asyncjobs doctor --db jobs.db\n\n"
            "exit status: 0 fine, 1 a job failed or doctor found a problem, 2 wrong use",
        )
        self.main.add_argument("--app", help=_APP)
        self.main.add_argument("--db", help=_DB)
        self._group = self.main.add_subparsers(dest="command", metavar="COMMAND", title="commands")
        self.by_name: dict[str, Parser] = {}

    def add(
        self, name: str, summary: str, *examples: str, app: str = _APP, db: str = _DB
    ) -> Parser:
        command = self.by_name[name] = self._group.add_parser(
            name,
            help=summary,
            description=textwrap.fill(f"{summary[0].upper()}{summary[1:]}."),
            epilog="example:" + "".join(f"\n  asyncjobs {name} {each}" for each in examples),
        )
        # A default here would overwrite an --app or --db that stands before the command.
        command.add_argument("--app", default=argparse.SUPPRESS, help=app)
        command.add_argument("--db", default=argparse.SUPPRESS, help=db)
        return command
