"""Reading the `database` option: a file name, a SQLite URL, or a PostgreSQL URL or keywords."""

import os
import re
from typing import Any, Protocol
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from ..core.errors import InvalidType, InvalidValue, StoreError, did_you_mean
from ..core.hidden import Secret, revealed
from ..core.options import expected
from .borrowing import is_a

_URL = re.compile(r"([a-z][a-z0-9]*)(?:\+[a-z0-9_]+)?:/+", re.IGNORECASE)
# As a provider's page or a file of variables has it: in quotes, or after `psql` or `jdbc:`.
_PASTED = re.compile(r"""(?:psql\s+)?(['"]?)(?:jdbc:)?(\w[\w+]*://.*|\w+\s*=.*)\1""", re.DOTALL)
_KEYWORD = re.compile(
    r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|((?:\\.|[^\\\s'])(?:\\.|[^\\\s])*|$))"
)
_LIBPQ_KEYWORDS = {"host", "hostaddr", "dbname", "user", "service"}
# Some other connection string, or a URL that lacks a part. As a file name, its password would show.
_NO_FILE_NAME = re.compile(
    r"(?i:\b(dbname|password|host|server)\s*=)|^(?![/.~]).*:.*@|^postgres(ql)?:"
)
# The later ones are those of Django's and Tortoise's database URLs.
_SCHEMES = ("postgresql", "postgres", "sqlite", "psql", "pgsql", "postgis", "asyncpg", "psycopg")
_QUERY = re.compile(r"\?(?=[\w&]|$)")
# What a SQLite URL may say without changing which file it names or how that is written: the
# settings of the app's own connections, with any value, and these.
_DRIVER_OPTIONS = (
    "timeout",
    "isolation_level",
    "detect_types",
    "check_same_thread",
    "cached_statements",
    "uri",
    "cache",
)
_USUAL_OPTIONS = (("mode", "rwc"),)
# How `testing.isolated` names a queue that shares its file with another.
_TEST_QUEUE = re.compile(r"\?test_queue=([0-9a-f]+)$")

_TRUE = ("true", "1", "yes", "on")


class SqlAlchemyUrl(Protocol):
    """SQLAlchemy's `URL`."""

    def render_as_string(self, hide_password: bool) -> str: ...


class PydanticUrl(Protocol):
    """pydantic's `PostgresDsn`, and its other URL types."""

    def unicode_string(self) -> str: ...


Database = str | os.PathLike[str] | SqlAlchemyUrl | PydanticUrl | Secret


def as_text(database: object) -> str:
    """What the object says, with its password. Raises `InvalidType`."""
    value: Any = revealed(database)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif is_a(value, "sqlalchemy.engine.URL"):
        start, mark, query = value.render_as_string(hide_password=False).partition("?")
        value = start + mark + query.replace("+", "%20")
    elif hasattr(value, "unicode_string") or is_a(
        value, "yarl.URL", "starlette.datastructures.URL"
    ):
        value = str(value)
    if not isinstance(value, str):
        hint = ": pass its .url" if hasattr(value, "url") else ""
        raise InvalidType(
            f"database must be a file name or a URL, not {type(value).__name__}{hint}"
        )
    return value


def parse(database: object) -> tuple[str, str]:
    """The scheme, which is `file`, `sqlite` or `postgresql`, and what its store must open."""
    # No message quotes a URL, which may hold a password.
    text = as_text(database).strip()
    if pasted := _PASTED.fullmatch(text):
        text = pasted[2]
    if keywords := _libpq_keywords(text):
        return "postgresql", f"postgresql://?{urlencode(keywords, quote_via=quote)}"
    url = _URL.match(text)
    if url is not None:
        scheme = url[1].lower()
        if scheme not in _SCHEMES:
            raise InvalidValue(
                f"database has the unknown scheme {scheme!r}{did_you_mean(scheme, _SCHEMES)}: "
                "give a file name for SQLite, or a postgresql:// URL"
            )
        rest = text.partition(":")[2]
        if not rest.startswith("//"):
            raise InvalidValue(f"a database URL starts with {scheme}://, with two slashes")
        if scheme != "sqlite":
            if ":***@" in rest:
                raise InvalidValue(
                    "the database URL has *** for a password, as str() of a SQLAlchemy URL does: "
                    "pass the URL object itself"
                )
            return "postgresql", f"postgresql:{rest}"
        # As in SQLAlchemy: three slashes before a relative path, four before an absolute one.
        text = rest.removeprefix("//")
        if "@" in text.partition("/")[0]:
            raise InvalidValue("a SQLite URL takes no user or password: write sqlite:///jobs.db")
        text = text.removeprefix("/")
        _check_file_name(_without_query(text))
        return "sqlite", text
    if "://" in text or _NO_FILE_NAME.search(text):
        raise InvalidValue(
            "database must be a file name or a URL such as postgresql://user@host/name"
        )
    _check_file_name(text)
    return "file", text


def _libpq_keywords(text: str) -> dict[str, str]:
    """The options of a string such as `host=db dbname=app`, or none if it is something else."""
    found, position = {}, 0
    while match := _KEYWORD.match(text, position):
        found[match[1]] = re.sub(r"\\(.)", r"\1", match[2] or match[3] or "")
        position = match.end()
    # .NET's `host=db;password=secret` would be one host, and its name would show the password.
    is_libpq = position == len(text) and not re.search(r"^\w+=\S*;\s*[\w ]+=", text)
    return found if is_libpq and found.keys() & _LIBPQ_KEYWORDS else {}


def _check_file_name(name: str) -> None:
    if name in ("", ":memory:") or name.startswith("file:") or "\0" in unquote(name):
        what = "a file name, since jobs must outlive the process (tests can use asyncjobs.testing)"
        raise InvalidValue(expected("database", what, name))


def _without_query(location: str) -> str:
    """The path of a SQLite URL, whose query must ask for nothing that the queue would ignore."""
    path, query = [*_QUERY.split(_TEST_QUEUE.sub("", location), maxsplit=1), ""][:2]
    given = parse_qsl(query, keep_blank_values=True)
    for name, value in given:
        if name not in _DRIVER_OPTIONS and (name, value) not in _USUAL_OPTIONS:
            raise InvalidValue(
                f"the queue cannot honour the option {name!r} of this SQLite URL"
                f"{did_you_mean(name, _DRIVER_OPTIONS)}: leave it out, or give the file's name"
            )
    if path.startswith("file:") and dict(given).get("uri", "").lower() in _TRUE:
        return urlsplit(path).path
    return path


def test_queue_of(location: str) -> str:
    """Which test's queue a SQLite URL names, or nothing for the real one."""
    return found[1] if (found := _TEST_QUEUE.search(location)) else ""


def url_of_file(path: str, test_queue: str) -> str:
    return f"sqlite:///{quote(os.fsencode(path))}" + (
        f"?test_queue={test_queue}" if test_queue else ""
    )


def file_of_url(location: str) -> str:
    """The file that SQLAlchemy opens for a SQLite URL."""
    path = _without_query(location)
    if path != location and os.path.exists(os.path.expanduser(location)):
        raise StoreError(
            f"an older asyncjobs took this URL's query for part of the name, and its jobs are in "
            f"{location!r}, not in {path!r}. Give that file's name in place of the URL."
        )
    # SQLAlchemy decodes %20 and the like since 2.1. Before, they stayed in the name.
    return (
        path
        if os.path.exists(os.path.expanduser(path))
        else unquote(path, errors="surrogateescape")
    )
