"""Where jobs are kept. Only this package knows SQL."""

import importlib.util
import os
import re

from ..errors import InvalidType, InvalidValue, StoreError, did_you_mean
from ..options import expected
from .base import Store

Database = str | os.PathLike[str]

_URL = re.compile(r"([a-z][a-z0-9]*)(?:\+[a-z0-9_]+)?:/+", re.IGNORECASE)
# libpq's keywords, or a URL that lacks a part. As a file name, its password would be shown.
_NO_FILE_NAME = re.compile(r"\b(dbname|password|host)\s*=|^(?![/.~]).*:.*@|^postgres(ql)?:")
_SCHEMES = ("postgresql", "postgres", "sqlite")


def check_database(database: object) -> None:
    """Refuse what names no database, without touching any."""
    _parse(database)


def new_store(database: Database, durability: str) -> Store:
    """The store for a file name or a URL, not open yet."""
    scheme, location = _parse(database)
    if scheme == "sqlite":
        if importlib.util.find_spec("fcntl") is None:
            raise StoreError(
                "asyncjobs on SQLite needs flock() to tell dead runners from slow ones, and this "
                "platform lacks it. Use PostgreSQL, or Linux, macOS or WSL."
            )
        from .sqlite import SqliteStore

        return SqliteStore(location, durability)
    if importlib.util.find_spec("asyncpg") is None:
        raise StoreError(
            "PostgreSQL needs asyncpg, which is not installed. In a checkout of asyncjobs run "
            "`pip install '.[postgres]'`, or just `pip install asyncpg`."
        )
    from .postgres import PostgresStore

    return PostgresStore(location, durability)


def _parse(database: object) -> tuple[str, str]:
    # No message quotes a URL, which may hold a password.
    if isinstance(database, os.PathLike):
        database = os.fspath(database)
    if not isinstance(database, str):
        raise InvalidType(f"database must be a file name or a URL, not {type(database).__name__}")
    text = database.strip()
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
            return "postgresql", f"postgresql:{rest}"
        # As in SQLAlchemy: three slashes before a relative path, four before an absolute one.
        text = rest.removeprefix("//").removeprefix("/")
    elif "://" in text or _NO_FILE_NAME.search(text):
        raise InvalidValue(
            "database must be a file name or a URL such as postgresql://user@host/name"
        )
    if text in ("", ":memory:") or text.startswith("file:") or "\0" in text:
        what = "a file name, since jobs must outlive the process (tests can use asyncjobs.testing)"
        raise InvalidValue(expected("database", what, text))
    return "sqlite", text
