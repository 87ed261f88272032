"""A test's queue in a schema of its own, beside the app's tables and any real queue."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from ...core.errors import StoreError
from ..base import PATIENCE
from . import address
from .hosts import Hosts
from .link import Link


@asynccontextmanager
async def scratch_schema(url: str) -> AsyncIterator[str]:
    """Gives a URL that leads to a new schema, and drops that afterwards."""
    # Not `asyncjobs_`, by which statements in the app's transaction know a table.
    schema = f"test_asyncjobs{secrets.token_hex(6)}"
    await _execute(url, f"CREATE SCHEMA {schema}")
    try:
        yield address.with_option(url, "search_path", schema)
    finally:
        await _execute(url, f"DROP SCHEMA {schema} CASCADE")


async def _execute(url: str, sql: str) -> None:
    hosts = Hosts(address.parse(url))
    link = Link(hosts, PATIENCE)

    async def execute() -> None:
        try:
            await link.commit_at_once(sql)
        except asyncpg.InsufficientPrivilegeError as error:
            raise StoreError(
                f"{hosts.name} lets this user create no schema, which a test's queue needs: "
                "GRANT CREATE ON DATABASE to the user"
            ) from error
        except asyncpg.LockNotAvailableError as error:
            raise StoreError(
                f"a transaction that enqueued in the test is still open, so `{sql}` failed in "
                f"{hosts.name}: close the test's sessions before isolated() ends"
            ) from error

    try:
        await link.with_retries(execute, 0)
    finally:
        link.disconnect()
