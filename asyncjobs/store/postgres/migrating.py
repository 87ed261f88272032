"""Creating or migrating the tables while other processes use them.

Whoever waits for a table's exclusive lock holds up all who come after. So the migration waits only
for a moment, and lets the others work before it tries again.
"""

import asyncio
from functools import partial
from time import monotonic

import asyncpg

from ...core.errors import StoreError
from ..base import PATIENCE
from ..schema import migrations
from ..schema.flavours import POSTGRES
from .dialect import PostgresTransaction, queue_lock
from .link import Link

# How many seconds one statement may take: building an index reads every job.
LONGEST_STATEMENT = 600.0
_FIRST_WAIT = 0.1
# An autovacuum gives way only to someone who has waited for deadlock_timeout, by default 1 s.
_LONGEST_WAIT = 1.2
_PAUSE_PER_SECOND_WAITED = 3

# The key is "asyncmig" in ASCII.
_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(x'6173796e636d6967'::bigint)"
_IS_OWNER = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = $1::text::regclass"
# In the order in which other transactions lock them.
_LOCK = "LOCK asyncjobs_format, asyncjobs_jobs, asyncjobs_tasks, asyncjobs_starts"


async def migrate(link: Link, name: str) -> int | None:
    """Use `link`, and close it. Returns the format that was found, as `migrations.migrate` does."""
    try:
        return await link.with_retries(partial(_migrate, link, name), PATIENCE)
    finally:
        link.disconnect()


async def _migrate(link: Link, name: str) -> int | None:
    deadline = monotonic() + migrations.PATIENCE
    tx = PostgresTransaction(0, 0, has_queue_lock=True)
    await link.connection.execute(f"{link.begin()} {_ONE_AT_A_TIME}")
    found = await tx.run(partial(migrations.stored_format, flavour=POSTGRES, name=name), link.fetch)
    try:
        if found is None:
            await link.connection.execute(f"SELECT {queue_lock(wait=True)}")
        elif found < migrations.FORMAT:
            # Asked first, so that a user who is bound to fail holds nobody up.
            if not await link.connection.fetchval(_IS_OWNER, "asyncjobs_jobs"):
                raise _lacks_rights(name, "it does not own them")
            await _lock_tables(link, name, deadline)
        found = await tx.run(partial(migrations.migrate, flavour=POSTGRES, name=name), link.fetch)
    except asyncpg.InsufficientPrivilegeError as error:
        raise _lacks_rights(name, str(error).partition("\n")[0]) from error
    await link.connection.execute("COMMIT", timeout=2 * PATIENCE)
    return found


async def _lock_tables(link: Link, name: str, deadline: float) -> None:
    wait = _FIRST_WAIT
    await link.connection.execute("SAVEPOINT unlocked")
    while True:
        try:
            await link.connection.execute(
                f"{_time_limit(wait)}; SELECT {queue_lock(wait=True)}; {_LOCK}; "
                f"{_time_limit(LONGEST_STATEMENT)}"
            )
            return
        except (asyncpg.QueryCanceledError, asyncpg.DeadlockDetectedError) as error:
            await link.connection.execute("ROLLBACK TO unlocked")
            if monotonic() > deadline:
                raise StoreError(
                    f"{name} could not be migrated, because another transaction kept using its "
                    f"asyncjobs_ tables for {migrations.PATIENCE:g} s. Nothing was changed. End "
                    "that transaction, which pg_stat_activity shows, and try again."
                ) from error
        await asyncio.sleep(wait * _PAUSE_PER_SECOND_WAITED)
        wait = min(2 * wait, _LONGEST_WAIT)


def _time_limit(seconds: float) -> str:
    return f"SET LOCAL statement_timeout = {round(seconds * 1000)}"


def _lacks_rights(name: str, detail: str) -> StoreError:
    return StoreError(
        f"{name} needs its asyncjobs_ tables created or migrated, which this user may not do "
        f"({detail}). Run `asyncjobs migrate --db URL` as a user who may."
    )
