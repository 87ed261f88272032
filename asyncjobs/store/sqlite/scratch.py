"""A test's queue in the app's own SQLite file, which has room for only one."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from ...core.errors import UsageError
from .connection import Connection, connect_here
from .errors import explained

_OURS = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'asyncjobs_*'"


@asynccontextmanager
async def scratch_tables(name: str) -> AsyncIterator[str]:
    """Gives the file's path, and drops the queue's tables from it afterwards."""
    path = os.path.realpath(os.path.expanduser(name))
    if await asyncio.to_thread(_has_queue, path):
        raise UsageError(
            f"{path} has a queue already, and a test must not use or remove it. Give isolated() "
            "a file that is only for tests, and enter it before the app starts. If a killed test "
            "left that queue, delete the file."
        )
    try:
        yield path
    finally:
        await asyncio.to_thread(_drop_queue, path)


def _has_queue(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with explained(path), _connected(path) as connection:
        return bool(connection.execute_when_free(_OURS).fetchall())


def _drop_queue(path: str) -> None:
    if os.path.isfile(path):
        with explained(path), _connected(path) as connection, connection.transaction(writes=True):
            for [table] in connection.execute(_OURS).fetchall():
                connection.execute(f"DROP TABLE {table}")


def _connected(path: str) -> closing[Connection]:
    return closing(connect_here(f"{Path(path).as_uri()}?mode=rw"))
