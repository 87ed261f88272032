"""Telling every process that jobs have changed: by NOTIFY, with polling behind it.

NOTIFY takes a lock that all commits of the server share. So it is sent after the commit, in a
transaction that waits for no disk, and once for all commits of a short while.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...core.errors import StoreError
from .link import Link
from .thread import StoreThread

# The least time, in seconds, between two notifications.
MERGED_FOR = 0.02
POLL_EVERY = 1.0
# LISTEN hears nothing through a pooler.
POLL_POOLED_EVERY = 0.5
# Seconds after an enqueue in the app's transaction at which to notify, in case it has committed.
_APP_COMMITS_AFTER = (0.01, 0.05, 0.25)


class Notifications:
    """Sends this process's notifications and receives the others'. Lives on the store's thread."""

    def __init__(
        self, thread: StoreThread, sending: Link, listening: Link, on_change: Callable[[], None]
    ) -> None:
        self._thread = thread
        self._sending = sending
        self._listening = listening
        self._on_change = on_change
        self._sender = secrets.token_hex(8)
        self._unsent = False
        self._sending_task: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._listening_on: object = None

    def send(self) -> None:
        """Notify soon, once for all calls of the next moment."""
        self._unsent = True
        if self._sending_task is None and not self._thread.stopping:
            self._sending_task = self._thread.spawn(self._keep_sending())

    def send_later(self) -> None:
        """For a change in the app's transaction, whose end cannot be seen from here."""
        for delay in _APP_COMMITS_AFTER:
            asyncio.get_running_loop().call_later(delay, self.send)

    def listen(self) -> None:
        """Start calling `on_change`, on the app's loop."""
        # Nothing else keeps this connection for long, whereas a read may.
        self._sending = self._listening
        self._thread.spawn(self._report_changes())
        self._thread.spawn(self._keep_listening())

    async def flush(self) -> None:
        """Send what is unsent, if that is easy: polling makes up for a loss."""
        unsent, self._unsent = self._unsent, False
        if unsent:
            with suppress(StoreError):
                await self._sending.with_retries(partial(self._notify, self._sending), 0)

    async def _notify(self, link: Link) -> None:
        await link.commit_at_once(f"NOTIFY asyncjobs, '{self._sender}'")

    async def _keep_sending(self) -> None:
        while self._unsent:
            await self.flush()
            await asyncio.sleep(MERGED_FOR)
            self._changed.set()
        self._sending_task = None

    async def _report_changes(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    POLL_POOLED_EVERY if self._listening.pooled else POLL_EVERY
                ):
                    await self._changed.wait()
            self._changed.clear()
            self._thread.call_on_app_loop(self._on_change)
            await asyncio.sleep(MERGED_FOR)

    async def _keep_listening(self) -> None:
        while not self._listening.pooled:
            with suppress(StoreError):
                await self._listening.with_retries(self._listen, 0)
            await asyncio.sleep(POLL_EVERY)

    async def _listen(self) -> None:
        connection = self._listening.connection
        if self._listening_on is not connection and not self._listening.pooled:
            await connection.add_listener("asyncjobs", self._receive)
            self._listening_on = connection
            # A notification may have been missed while there was no connection.
            self._changed.set()

    def _receive(self, connection: object, pid: int, channel: str, sender: str) -> None:
        if sender != self._sender:
            self._changed.set()
