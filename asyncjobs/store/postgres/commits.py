"""Committing, and finding out what became of a commit whose answer was lost."""

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, cast

import asyncpg

from ..base import PATIENCE
from ..retrying import CommitUnknown
from .errors import is_refusal
from .link import LAST_CRASH, Link
from .messages import REPORT_TIME_AND_ID, Messages

_HAS_ABORTED = "SELECT pg_xact_status($1::text::xid8) = 'aborted'"
# Asking for a new id makes this fail on a standby, which may not have heard of the commit yet.
_STATUS = f"SELECT pg_current_xact_id(), pg_xact_status($1::text::xid8), {LAST_CRASH}"
# No timeout of the server's ends a commit that waits for a synchronous standby.
_END_SESSION = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE backend_xid = $1::text::xid8::xid"""
# A commit waits for the standby only if it wrote to the log, as a row lock does.
_WRITE_TO_LOG = "SELECT 1 FROM asyncjobs_format FOR KEY SHARE"


class Unanswered(Exception):
    """A COMMIT that may or may not have happened, here or on a synchronous standby."""

    def __init__(self, xid: str, last_crash: object, outcome: Any) -> None:
        self.xid = xid
        self.last_crash = last_crash
        self.outcome = outcome


class Commits:
    """The commits of one link.

    Once one is unanswered, every failure is a `CommitUnknown`. After any other error, the group
    commit would run the same writes again.
    """

    def __init__(self, link: Link, messages: Messages, name: str) -> None:
        self._link = link
        self._messages = messages
        self._name = name
        self.doubt = f"the answer to a commit was lost, so it may or may not be stored in {name}"

    async def send(self, xid: str, outcome: Any, sql: str, timeout: float | None = None) -> str:
        """Send a message that commits. Returns the id of any transaction that it then begins."""
        link = self._link
        try:
            _, next_xid = await self._messages.send(sql, timeout)
        except Exception as error:
            # The statement that failed may have come before the commit, or after it.
            if is_refusal(error) and await self._has_aborted(xid):
                raise
            link.disconnect()
            raise Unanswered(xid, link.last_crash, outcome) from error
        if self._messages.warned:
            link.disconnect()
            # A commit that is cancelled while it waits for its standby succeeds, with a warning.
            raise Unanswered(xid, link.last_crash, outcome)
        return next_xid

    async def went_through(self, commit: Unanswered) -> bool:
        """Ask the server whether it committed. Raises `CommitUnknown` if it cannot tell."""
        deadline = monotonic() + PATIENCE
        while monotonic() < deadline:
            try:
                status = await self._link.with_retries(
                    partial(self._status, commit), deadline - monotonic()
                )
            except Exception as error:
                raise CommitUnknown(f"{self.doubt}: {error}") from error
            if status in ("committed", "aborted"):
                return status == "committed"
            if status is None:
                break
            await asyncio.sleep(0.02)
        raise CommitUnknown(self.doubt) from commit.__cause__

    async def wait_for_standby(self) -> None:
        """Make sure that a synchronous standby has every commit so far, by making one more.

        A commit whose backend was ended counts as committed, whether or not the standby has it.
        """

        async def commit_one_more() -> None:
            begin = f"{self._link.begin()} {_WRITE_TO_LOG}; {REPORT_TIME_AND_ID}"
            _, xid = await self._messages.send(begin)
            await self.send(xid, None, "COMMIT", PATIENCE / 2)

        if not self._link.durable:
            return
        try:
            await self._link.with_retries(commit_one_more, PATIENCE)
        except Exception as error:
            if isinstance(error, Unanswered):
                # This ends its backend.
                await self.went_through(error)
            raise CommitUnknown(
                f"a commit was not confirmed as durable, so it may or may not be stored in "
                f"{self._name}: is a synchronous standby missing?"
            ) from error

    async def _has_aborted(self, xid: str) -> bool:
        """Whether the session that refused a statement confirms that this undid the transaction."""
        with suppress(Exception):
            await self._link.end_any_transaction()
            return bool(await self._link.connection.fetchval(_HAS_ABORTED, xid))
        return False

    async def _status(self, commit: Unanswered) -> str | None:
        """The status of its transaction, if known. One that is still in progress is ended."""
        try:
            _, status, last_crash = await self._link.connection.fetchrow(_STATUS, commit.xid)
        except asyncpg.InvalidParameterValueError:
            # The id lies in the future: a crash took every trace of the transaction.
            return "aborted"
        if last_crash != commit.last_crash and status != "aborted":
            # After a crash, the id may have been given to another transaction.
            return None
        if status == "in progress":
            await self._link.connection.execute(_END_SESSION, commit.xid)
        return cast(str | None, status)
