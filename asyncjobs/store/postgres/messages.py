"""Messages of several statements, each of which takes a single round trip."""

from typing import Any

from .clock import Clock, steady
from .dialect import NOW
from .link import Link

# asyncpg drops the rows of such a message, but passes notices on.
_REPORT = "DO $$BEGIN RAISE INFO 'asyncjobs % %', {}, {}; END$$"
REPORT_TIME = _REPORT.format(NOW, 0)
REPORT_TIME_AND_ID = _REPORT.format(NOW, "pg_current_xact_id()")


class Messages:
    """Sends them on one link, and listens to what the server says meanwhile."""

    def __init__(self, link: Link, clock: Clock) -> None:
        self._link = link
        self._clock = clock
        self._listening_on: object = None
        self._reported: list[str] = []
        # Whether a warning has come since `listen`.
        self.warned = False

    def listen(self) -> None:
        connection = self._link.connection
        if self._listening_on is not connection:
            self._listening_on = connection
            connection.add_log_listener(self._on_notice)
        self._reported, self.warned = [], False

    async def send(self, sql: str, timeout: float | None = None) -> tuple[int, str]:
        """Returns the time and the transaction's id, if `sql` ends with a report of them."""
        self.listen()
        asked_at = steady()
        await self._link.connection.execute(sql, timeout=timeout)
        if not self._reported:
            return 0, ""
        now, xid = self._reported
        self._clock.set(int(now), asked_at)
        return int(now), xid

    def _on_notice(self, connection: object, notice: Any) -> None:
        if notice.message.startswith("asyncjobs "):
            self._reported = notice.message.split()[1:]
        self.warned |= notice.severity_en == "WARNING"
