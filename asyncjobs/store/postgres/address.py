"""Reading a PostgreSQL URL so that no part of its password can reach a message."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlencode

from ...errors import InvalidValue

_QUERY = re.compile(r"\?(?=\w+=|$)")
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-3][0-5]))?"
_PLACE = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[^?#]*)?")
# Other drivers' options, which asyncpg would send to the server as settings.
_NOT_OURS = {
    "connect_timeout",
    "pgbouncer",
    "prepared_statement_cache_size",
    "statement_cache_size",
}


@dataclass(frozen=True)
class Address:
    """Where a database is. Only `name` may be shown."""

    name: str
    dsn: str = field(repr=False)


def parse(url: str) -> Address:
    """Takes a password as people paste it, with `@`, `/`, `#` or `?` unescaped."""
    head, *rest = _QUERY.split(url.removeprefix("postgresql://"), maxsplit=1)
    query = "".join(rest)
    credentials, _, place = head.rpartition("@")
    pairs = [option.partition("=") for option in query.split("&") if option]
    # Then the question mark may belong to a password, and what looks like the host with it.
    ambiguous = "@" in query and "/" not in place and ":" in head
    if ambiguous or not _PLACE.fullmatch(place) or not all(equals for _, equals, _ in pairs):
        raise InvalidValue(
            "the database URL is not of the form postgresql://user:password@host:port/name?key=value"
            " (it is not shown, since it may hold a password). In a password, write ? as %3F and "
            "& as %26."
        )
    options = {key.lower(): unquote(value) for key, _, value in pairs if key not in _NOT_OURS}
    if "ssl" in options:
        options.setdefault("sslmode", options.pop("ssl"))
    options.setdefault("application_name", "asyncjobs")
    user, _, password = (quote(unquote(part), safe="") for part in credentials.partition(":"))
    return Address(
        f"postgresql://{user}@{place}" if user else f"postgresql://{place}",
        f"postgresql://{user}:{password}@{place}?{urlencode(options)}",
    )
