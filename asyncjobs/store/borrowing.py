"""Reaching the driver's connection behind what an app passes as `connection=`."""

import sys
from typing import Any


async def driver_connection(connection: object) -> Any:
    """The aiosqlite or asyncpg connection behind a SQLAlchemy session or connection.

    Anything else is returned as it is. SQLAlchemy is never imported unless the app brought it.
    """
    sqlalchemy = sys.modules.get("sqlalchemy.ext.asyncio")
    if sqlalchemy is None:
        return connection
    given: Any = connection
    if isinstance(given, sqlalchemy.AsyncSession | sqlalchemy.async_scoped_session):
        given = await given.connection()
    if not isinstance(given, sqlalchemy.AsyncConnection):
        return connection
    # SQLAlchemy begins lazily, and would not roll back what was written before its first statement.
    await given.exec_driver_sql("SELECT 1")
    return (await given.get_raw_connection()).driver_connection
