"""A test's queue in the app's own SQLite file, under table names of its own."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from ..location import url_of_file
from .connection import connect_here, table_prefix
from .errors import explained

_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB ?"


@asynccontextmanager
async def scratch_tables(name: str) -> AsyncIterator[str]:
    """Gives a URL that leads to new tables, and drops those afterwards."""
    path, test_queue = os.path.realpath(os.path.expanduser(name)), secrets.token_hex(6)
    try:
        yield url_of_file(path, test_queue)
    finally:
        if os.path.isfile(path):
            await asyncio.to_thread(_drop_tables, path, table_prefix(test_queue))


def _drop_tables(path: str, prefix: str) -> None:
    with (
        explained(path),
        closing(connect_here(f"{Path(path).as_uri()}?mode=rw")) as connection,
        connection.transaction(writes=True),
    ):
        for [table] in connection.execute(_TABLES, [f"{prefix}*"]).fetchall():
            connection.execute(f"DROP TABLE {table}")
