"""Where jobs are kept. Only this package knows SQL."""

import importlib.util

from ..core.errors import StoreError
from .base import Store
from .location import Database as Database
from .location import file_of_url, parse, test_queue_of


def check_database(database: object) -> None:
    """Refuse what names no database, without touching any."""
    parse(database)


def new_store(database: Database, durability: str) -> Store:
    """The store for a file name or a URL, not open yet."""
    scheme, location = parse(database)
    if scheme != "postgresql":
        if importlib.util.find_spec("fcntl") is None:
            raise StoreError(
                "asyncjobs on SQLite needs flock() to tell dead runners from slow ones, and this "
                "platform lacks it. Use PostgreSQL, or Linux, macOS or WSL."
            )
        from .sqlite import SqliteStore

        if scheme == "file":
            return SqliteStore(location, durability)
        return SqliteStore(file_of_url(location), durability, test_queue_of(location))
    require_asyncpg()
    from .postgres import PostgresStore

    return PostgresStore(location, durability)


def require_asyncpg() -> None:
    if importlib.util.find_spec("asyncpg") is None:
        raise StoreError(
            "PostgreSQL needs asyncpg, which is not installed. In a checkout of asyncjobs run "
            "`pip install '.[postgres]'`, or just `pip install asyncpg`."
        )
