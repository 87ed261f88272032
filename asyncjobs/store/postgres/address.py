"""Reading a PostgreSQL URL so that no part of its password can reach a message."""

import os
import re
from dataclasses import dataclass, field
from itertools import cycle
from urllib.parse import quote, unquote, urlencode

from ...core.errors import InvalidValue
from .url_options import Options, for_asyncpg, libpq_name, with_service

_QUERY = re.compile(r"\?(?=[\w.-]+=|$)")
_PORT = r"(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
_HOST = rf"(?:\[[\w:.%]+\]|[\w.%-]*)(?::{_PORT})?"
_PLACE = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[^?#]*)?")
_HOST_AND_PORT = re.compile(r"^(\[.*\]|[^:/]*):(\d*)$")


@dataclass(frozen=True)
class Address:
    """Where a database is. Only `name` may be shown."""

    name: str
    # One for each host, in the order given.
    dsns: tuple[str, ...] = field(repr=False)


def parse(url: str) -> Address:
    """Read a URL as psql would. Raises `InvalidValue`."""
    given = with_service(_options_of(url))
    options = for_asyncpg(given)
    dsns = [f"postgresql://?{urlencode(each)}" for each in _by_host(options)]
    return Address(_name(given), tuple(dsns))


def with_option(url: str, key: str, value: str) -> str:
    """The same URL, in which this option replaces any of its name."""
    url = url.removesuffix("?")
    return f"{url}{'&' if _QUERY.search(url) else '?'}{key}={quote(value)}"


def _options_of(url: str) -> Options:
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
    user, _, password = credentials.partition(":")
    hosts, _, database = place.partition("/")
    parts = {"user": user, "password": password, "dbname": database, **_hosts_and_ports(hosts)}
    options = {libpq_name(key): unquote(value) for key, _, value in pairs}
    # SQLAlchemy writes several hosts by repeating the option.
    if listed := [unquote(value) for key, _, value in pairs if key.lower() == "host"]:
        options |= _hosts_and_ports(",".join(listed)) | _only(options, "port")
    # As in libpq, an option overrules the part of the same meaning.
    return {**{key: unquote(value) for key, value in parts.items() if value}, **options}


def _only(options: Options, key: str) -> Options:
    return {key: options[key]} if key in options else {}


def _hosts_and_ports(listed: str) -> Options:
    pairs = [
        match.groups() if (match := _HOST_AND_PORT.match(each)) else (each, "")
        for each in listed.split(",")
    ]
    hosts, ports = zip(*pairs, strict=True)
    return {"host": ",".join(hosts), **({"port": ",".join(ports)} if any(ports) else {})}


def _by_host(options: Options) -> list[Options]:
    found = _hosts_and_ports(options.get("host") or os.getenv("PGHOST", "")) | _only(
        options, "port"
    )
    hosts = found["host"].split(",")
    default_ports = os.getenv("PGPORT") or "5432"
    ports = (found.get("port") or default_ports).split(",")
    if len(ports) not in (1, len(hosts)):
        raise InvalidValue(f"the database URL has {len(hosts)} hosts, but {len(ports)} ports")
    if not all(re.fullmatch(_PORT, port) for port in ports if port):
        raise InvalidValue("the database's port must be a number up to 65535")
    if len(hosts) > 1:
        # The queue writes, so a standby that answers sooner must not be taken.
        options = {"target_session_attrs": os.getenv("PGTARGETSESSIONATTRS", "primary"), **options}
    return [
        {**options, "host": _bracketed(host), "port": port or default_ports.partition(",")[0]}
        for host, port in zip(hosts, cycle(ports))
    ]


def _bracketed(host: str) -> str:
    """asyncpg takes an IPv6 address only in brackets, and libpq's `host=` only without."""
    return f"[{host}]" if ":" in host and not host.startswith(("[", "/")) else host


def _name(options: Options) -> str:
    user = f"{quote(options['user'], safe='')}@" if options.get("user") else ""
    hosts = ",".join(
        f"{host}:{port}" if port else host
        for host, port in zip(
            options.get("host", "").split(","), cycle(options.get("port", "").split(","))
        )
    )
    database = f"/{options['dbname']}" if options.get("dbname") else ""
    # Each schema holds a queue of its own.
    schema = f"?search_path={options['search_path']}" if options.get("search_path") else ""
    return f"postgresql://{user}{hosts}{database}{schema}"
