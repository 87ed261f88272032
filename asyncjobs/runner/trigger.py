"""When a runner takes part in a commit, and when it causes one."""

from collections.abc import Callable

from ..runtime.alarm import Alarm

# What can wait for a commit that happens anyway waits at most this long, in seconds.
_SOON = 0.05
# It looks again at least this often, in case the wall clock has jumped.
_LONGEST_WAIT = 1.0


class Trigger:
    """Collects the reasons for a commit, and holds them back for a while after a failure."""

    def __init__(self, request_commit: Callable[[], None]) -> None:
        self._request_commit = request_commit
        self._alarm = Alarm(self._ring)
        self._end_of_pause = Alarm(self.resume)
        self._wants_claim = self._is_paused = self.is_suspended = False

    def request_claim(self) -> None:
        """A job may have become claimable."""
        self._wants_claim = True
        self.commit_now()

    def request_claim_soon(self) -> None:
        """The same, but it can wait for a commit that happens anyway."""
        self._wants_claim = True
        self.commit_soon()

    def request_claim_in(self, seconds: float) -> None:
        if not self.is_suspended:
            self._alarm.ring_in(min(seconds, _LONGEST_WAIT))

    def commit_now(self) -> None:
        if not self.is_suspended:
            self._request_commit()

    def commit_soon(self) -> None:
        self.request_claim_in(_SOON)

    def take_part(self, has_outcomes: bool) -> bool:
        """Whether the runner has anything for the commit that is being put together."""
        if self.is_suspended or self._is_paused or not (self._wants_claim or has_outcomes):
            return False
        self._wants_claim = False
        return True

    def pause(self, seconds: float) -> None:
        """Stay out of commits for so long, or until `resume`."""
        self._is_paused = True
        self._end_of_pause.ring_in(seconds)

    def resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._end_of_pause.cancel()
            self.commit_now()

    def back_off(self, failures: int) -> None:
        """Stay out of commits for longer after each failure in a row."""
        self.suspend()
        self._alarm.ring_in(min(_SOON * 2 ** min(failures, 10), _LONGEST_WAIT))

    def suspend(self) -> None:
        """Stay out of commits."""
        self.is_suspended = True
        self._alarm.cancel()

    def _ring(self) -> None:
        self.is_suspended = False
        self.request_claim()
