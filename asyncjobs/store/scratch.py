"""An empty queue for one test, which is removed afterwards."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from . import Database, require_asyncpg
from .location import file_of_url, parse


def scratch_queue(beside: Database | None) -> AbstractAsyncContextManager[str]:
    """Gives its location: in the database `beside`, or else in a temporary SQLite file."""
    if beside is None:
        return _temporary_file()
    scheme, location = parse(beside)
    if scheme != "postgresql":
        from .sqlite.scratch import scratch_tables

        return scratch_tables(location if scheme == "file" else file_of_url(location))
    require_asyncpg()
    from .postgres.scratch import scratch_schema

    return scratch_schema(location)


@asynccontextmanager
async def _temporary_file() -> AsyncIterator[str]:
    with tempfile.TemporaryDirectory(prefix="asyncjobs-") as folder:
        yield str(Path(folder, "jobs.db").resolve())
