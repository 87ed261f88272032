"""A runner's entry in the store: that it is alive, where, and how it is doing."""

import json
import os
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, replace
from statistics import median_low
from time import monotonic

from ...core import blame
from ...core.model import RunnerReport
from ...store.base import Store
from ...store.operations.recovery import runners
from ..attempt import Attempt
from ..slots import Slots

# A report that says nothing new still shows that the event loop is turning. In seconds.
_IDLE_REPORT_EVERY = 5.0
_REMEMBERED = 60.0
# After a crash, the last report tells when it came. So reports are frequent while a job is within
# so many seconds of the point of its run at which it met its earlier crashes.
WATCHFUL_REPORT_EVERY = blame.PRECISION / 2
_WATCHED_SPAN = 1.5


class Presence:
    """Writes the runner's row. `describe` gives its report, with totals of pages and enqueues."""

    def __init__(
        self, store: Store, runner: int, slots: Slots, describe: Callable[[], RunnerReport]
    ) -> None:
        self._store = store
        self._runner = runner
        self._slots = slots
        self._describe = describe
        self._last_report = ""
        self._reported_at = 0.0
        # How many seconds each of the last few reports took to be stored.
        self._lags = deque([0.0], maxlen=5)
        # When, and the totals of pages and enqueued jobs by then.
        self._totals: deque[tuple[float, int, int]] = deque()
        # Attempts of jobs that have been in a crash, and when another would come if they cause it.
        self._watched: dict[Attempt, float] = {}

    def watch(self, attempt: Attempt) -> None:
        self._watched[attempt] = attempt.created + blame.CrashRecord.of(attempt.row).longest_run

    async def report(self) -> None:
        await self._write(self._as_text())

    async def report_if_due(self) -> float | None:
        """Returns how soon it should be called again, if that is sooner than usual."""
        text, now = self._as_text(), monotonic()
        is_overdue = now - self._reported_at > _IDLE_REPORT_EVERY
        if is_overdue or self._slots.attempts or text != self._last_report:
            await self._write(text)
        self._watched = {
            attempt: due
            for attempt, due in self._watched.items()
            if attempt.is_running and now < due + _WATCHED_SPAN
        }
        if not self._watched:
            return None
        return max(min(self._watched.values()) - _WATCHED_SPAN - now, WATCHFUL_REPORT_EVERY)

    async def _write(self, text: str) -> None:
        store, runner = self._store, self._runner
        token = await store.liveness_token(runner)
        began = monotonic()
        await store.write(runners.report, runner, socket.gethostname(), os.getpid(), token, text)
        self._last_report, self._reported_at = text, monotonic()
        self._lags.append(self._reported_at - began)

    def _as_text(self) -> str:
        now, report = monotonic(), self._describe()
        self._totals.append((now, report.pages, report.enqueued))
        while self._totals[0][0] < now - _REMEMBERED:
            self._totals.popleft()
        _, pages, enqueued = self._totals[0]
        lately = replace(report, pages=report.pages - pages, enqueued=report.enqueued - enqueued)
        # Rounded, since an idle runner writes every report that differs from its last.
        return json.dumps(asdict(replace(lately, lag=round(median_low(self._lags), 1))))
