"""One connection to the server, which is made when needed and made again when lost."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from time import monotonic
from typing import Any

import asyncpg

from ...core.errors import StoreError
from ..base import PATIENCE
from ..sql import T
from .dialect import QueueLockBusy
from .encodings import asyncpg_in_utf8
from .errors import cause, explained, is_conflict, needs_new_connection
from .hosts import Hosts

_OLDEST_SERVER = 14
# A plan that was made for an empty table may read all of a full one, so none is kept for long.
PLAN_LIFE = 1.0
_MOST_PREPARED = 500
_LONGEST_PAUSE = 0.5
# Changes when the server crashes or another takes over, since PostgreSQL resets all statistics
# after an unclean shutdown. A reset by hand only makes a commit in doubt stay in doubt.
LAST_CRASH = "(SELECT stats_reset FROM pg_stat_archiver)"
_SESSION = f"""SELECT pg_backend_pid(),
(SELECT backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()), {LAST_CRASH}"""
_END_BACKEND = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = $1 AND backend_start = $2"""

# A queue goes from empty to a million rows faster than its statistics follow. Every statement is
# written for one index, and these leave the planner nothing else to prefer.
PLANNER = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
    # Not `jit=off`: asyncpg copies that into the session, where a pooler's other clients get it.
    "jit_above_cost": "-1",
    "plan_cache_mode": "force_generic_plan",
}


class Link:
    """A connection that reconnects by itself, for one caller at a time.

    `patience` is how many seconds a statement may wait. With `durable`, commits wait for the disk.
    """

    def __init__(self, hosts: Hosts, patience: float, *, durable: bool = False) -> None:
        self._hosts = hosts
        hosts.on_failover.add(self._interrupt)
        self.durable = durable
        self._patience = patience
        # In milliseconds.
        self.lock_wait = round(patience * 1000)
        self._settings = {
            **PLANNER,
            "default_transaction_isolation": "'read committed'",
            "lock_timeout": self.lock_wait,
            "statement_timeout": _milliseconds(patience * 1.2),
            # Frees the locks of a process that is frozen or cut off.
            "idle_in_transaction_session_timeout": _milliseconds(2 * PATIENCE),
            "synchronous_commit": "on" if durable else "off",
            # Only a warning tells that a commit stopped waiting for its standby.
            "client_min_messages": "warning",
        }
        self._in_use = asyncio.Lock()
        self._prepared: dict[str, Any] = {}
        self._plans_expire_at = 0.0
        self._statement_numbers = count()
        self._local_settings = ""
        # asyncpg's connection, while there is one.
        self.connection: Any = None
        # Whether a pooler may give each transaction another session.
        self.pooled = False
        self.is_unicode = False
        self.last_crash: object = None
        # The process id and the start of its latest backend, unless that is a pooler's.
        self._backend: tuple[int, object] | None = None

    async def with_retries(self, action: Callable[[], Awaitable[T]], seconds: float) -> T:
        """Call `action` with sole use of the connection. Retry for `seconds` if that may help."""
        deadline = monotonic() + seconds
        with explained(self._hosts.name):
            # A timeout costs a timer, which the usual case of a free connection does without.
            if self._in_use.locked():
                await asyncio.wait_for(self._in_use.acquire(), seconds + self._patience)
            else:
                await self._in_use.acquire()
            try:
                return await self._keep_trying(action, deadline)
            finally:
                self._in_use.release()

    def begin(self, mode: str = "READ COMMITTED") -> str:
        """SQL that begins a transaction, whatever the server's defaults are."""
        begin = f"BEGIN ISOLATION LEVEL {mode}; {self._local_settings}"
        if self.pooled or not self.wants_new_plans:
            return begin
        self._plans_expire_at = monotonic() + PLAN_LIFE
        return f"{begin} DISCARD PLANS;"

    @property
    def wants_new_plans(self) -> bool:
        return monotonic() > self._plans_expire_at

    async def end_any_transaction(self) -> None:
        """Give up a transaction that was left open."""
        if self.connection.is_in_transaction():
            await self.connection.execute("ROLLBACK")

    async def commit_at_once(self, sql: str) -> None:
        """Run a transaction as one message, so that its locks never wait for this process."""
        await self.connection.execute(
            f"{'ROLLBACK;' * self.connection.is_in_transaction()} {self.begin()} "
            f"SET LOCAL synchronous_commit = off; {sql}; COMMIT"
        )

    async def fetch(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], str]:
        """The rows and the status of a statement, which is prepared once if the session is ours."""
        prepared = await self._prepare(sql)
        return await prepared.fetch(*values), prepared.get_statusmsg()

    async def as_text(self, sql: str, integers: Sequence[Any]) -> str:
        """A statement for a message of several. Its values are integers, or sequences of them."""
        values = (
            str(each) if type(each) is int else f"'{{{','.join(map(int.__repr__, each))}}}'"
            for each in integers
        )
        return f"EXECUTE {(await self._prepare(sql)).get_name()}({', '.join(values)});"

    async def _prepare(self, sql: str) -> Any:
        if self.pooled:
            return await self.connection.prepare(sql, name="")
        if (prepared := self._prepared.pop(sql, None)) is None:
            # The least recently used goes, since a message that is being built may name others.
            if len(self._prepared) >= _MOST_PREPARED:
                del self._prepared[next(iter(self._prepared))]
            name = f"asyncjobs_{next(self._statement_numbers)}"
            prepared = await self.connection.prepare(sql, name=name)
        self._prepared[sql] = prepared
        return prepared

    def disconnect(self) -> None:
        if self.connection is not None:
            self.connection.terminate()
            self.connection = None
            self._prepared.clear()

    def _interrupt(self) -> None:
        """Make a call that waits for the former host try again now, instead of timing out."""
        if self.connection is not None:
            self.connection.terminate()

    async def _keep_trying(self, action: Callable[[], Awaitable[T]], deadline: float) -> T:
        tries = count()
        # A host that has gone silent uses up the time, so the others get one try beyond it.
        may_fail_over = self._hosts.several and self.connection is not None
        while True:
            try:
                return await self._try(action)
            except QueueLockBusy:
                continue
            except Exception as error:
                pause = min(0.002 * 2 ** next(tries), _LONGEST_PAUSE) * random.uniform(0.5, 1)
                may_retry = is_conflict(error) or needs_new_connection(error)
                if not may_retry or (monotonic() + pause > deadline and not may_fail_over):
                    raise
                may_fail_over = False
            await asyncio.sleep(pause)

    async def _try(self, action: Callable[[], Awaitable[T]]) -> T:
        if self.connection is None or self.connection.is_closed():
            await self._connect()
        try:
            return await action()
        except (asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if isinstance(error, ValueError):
                # A parameter was refused, and the connection is sound.
                await self._roll_back()
                raise
            # How asyncpg reports a connection that was ended between two statements.
            self.disconnect()
            raise ConnectionResetError(str(error)) from error
        except Exception as error:
            if needs_new_connection(error):
                self.disconnect()
            await self._roll_back()
            raise

    async def _roll_back(self) -> None:
        if self.connection is not None:
            try:
                await self.connection.execute("ROLLBACK")
            except Exception:
                self.disconnect()

    async def _connect(self) -> None:
        self.disconnect()
        try:
            self.connection = await self._hosts.connect(
                timeout=PATIENCE,
                # Later than the server's own limits, whose errors say more.
                command_timeout=self._patience * 1.4,
                statement_cache_size=0,
            )
            await self._set_up()
        except Exception as error:
            self.disconnect()
            if isinstance(error, StoreError) or needs_new_connection(error):
                raise
            why = cause(error) or "cannot be connected to"
            raise StoreError(f"{self._hosts.name} {why} ({error})") from error

    async def _set_up(self) -> None:
        version = self.connection.get_server_version().major
        if version < _OLDEST_SERVER:
            raise StoreError(f"asyncjobs needs PostgreSQL {_OLDEST_SERVER} or later, not {version}")
        self.is_unicode = asyncpg_in_utf8(self.connection)
        session, started, self.last_crash = await self.connection.fetchrow(_SESSION)
        # A pooler greets its clients with a process id of its own making.
        self.pooled = session != self.connection.get_server_pid()
        former, self._backend = self._backend, None if self.pooled else (session, started)
        if former is not None:
            # The server may never notice that it was given up, and would keep its locks and slot.
            await self.connection.execute(_END_BACKEND, *former)
        scope = "LOCAL" if self.pooled else "SESSION"
        settings = "".join(f"SET {scope} {key} = {each};" for key, each in self._settings.items())
        self._local_settings = settings if self.pooled else ""
        if not self.pooled:
            await self.connection.execute(settings)


def _milliseconds(seconds: float) -> str:
    return str(round(seconds * 1000))
