"""The filters that `show`, `retry`, `cancel` and `purge` share, beyond task and state."""

from argparse import Namespace
from typing import cast

from ..api.selection import Filters


def of(args: Namespace) -> Filters:
    """Those that were given, as the queue's methods take them."""
    given = {name: getattr(args, name) for name in ("search", "where", "metadata", "key")}
    given |= {"group": args.in_group, "since": args.since, "until": args.until}
    return cast(Filters, {name: value for name, value in given.items() if value is not None})
