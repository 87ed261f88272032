"""A runner's entry in the store: that it is alive, where, and how it is doing."""

import json
import os
import secrets
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from time import monotonic

from ..model import RunnerReport
from ..session import Session
from ..store import runners
from .dispatcher import Dispatcher

# A report that says nothing new still shows that the event loop is turning.
_REPORT_AT_LEAST_EVERY = 5.0
_REMEMBERED = 60.0


def new_runner_id() -> int:
    """Random, so that it exists before any write and survives a restored backup unconfused."""
    return secrets.randbits(46) + 1


class Presence:
    def __init__(
        self,
        session: Session,
        runner: int,
        dispatcher: Dispatcher,
        describe: Callable[[], RunnerReport],
    ) -> None:
        self.id = runner
        self._session = session
        self._dispatcher = dispatcher
        self._describe = describe
        self._last_report = ""
        self._reported_at = 0.0
        # When, and the totals of pages and enqueued jobs by then.
        self._totals = deque([(monotonic(), describe().pages, session.enqueued)])

    async def report(self) -> None:
        store, text = self._session.store, self._as_text()
        place = await store.place(self.id)
        await store.write(runners.report, self.id, socket.gethostname(), os.getpid(), place, text)
        self._last_report, self._reported_at = text, monotonic()

    async def report_if_due(self) -> None:
        overdue = monotonic() - self._reported_at > _REPORT_AT_LEAST_EVERY
        if overdue or self._as_text() != self._last_report:
            await self.report()

    def _as_text(self) -> str:
        now, given, settings = monotonic(), self._describe(), self._session.registry.settings
        self._totals.append((now, given.pages, self._session.enqueued))
        while self._totals[0][0] < now - _REMEMBERED:
            self._totals.popleft()
        _, pages_before, enqueued_before = self._totals[0]
        report = replace(
            given,
            tasks=list(self._dispatcher.demands.terms),
            concurrency=settings.concurrency,
            threads=settings.threads,
            pages=given.pages - pages_before,
            enqueued=self._session.enqueued - enqueued_before,
            blockers=self._dispatcher.slots.blockers.lately(),
        )
        return json.dumps(asdict(report))
