"""What `run` prints. It keeps counts and no attempts, so that its memory stays flat."""

import asyncio
import json
from time import monotonic
from typing import NamedTuple, TextIO

from ..admin.wording import amount, span
from ..core.history import LONGEST_ERROR
from ..core.model import Ending
from ..runner.run import AttemptReport
from . import terminal

SIGNAL = "signal"
DIED = "process-died"

_FINE = (Ending.DONE, Ending.SNOOZED, Ending.WAITING)
_ENDINGS = {
    "none-ready": "No more are ready.",
    "job-limit": "Stopped at --maxjobs.",
    "time-limit": "Stopped at --maxtime.",
    SIGNAL: "Stopped by a signal.",
    DIED: "Stopped because a process died.",
}


class Attempted(NamedTuple):
    """One attempt, as plain data that a child process can send."""

    task: str
    outcome: str
    seconds: float
    error: str | None

    @classmethod
    def of(cls, attempt: AttemptReport) -> "Attempted":
        error = attempt.error and attempt.error[:LONGEST_ERROR]
        return cls(attempt.task, attempt.outcome, attempt.seconds, error)


class Ended(NamedTuple):
    """Why a run ended, and how many jobs ended `failed` in it."""

    reached: str = SIGNAL
    failed: int = 0


class Report:
    """Counts the attempts of a run, and prints its progress and its result, as text or JSON."""

    def __init__(self, json_file: TextIO | None) -> None:
        self._json = json_file
        self._began = monotonic()
        self._done = self._errors = self._unfit = 0
        self._first_misfit: str | None = None
        self.attempts = 0

    def add(self, attempt: Attempted) -> None:
        fine = attempt.outcome in _FINE
        if self._json is not None:
            entry = {
                "type": attempt.task,
                "status": "ok" if fine else "failed",
                "error": None if fine else attempt.error or attempt.outcome,
                "time": round(attempt.seconds * 1000),
            }
            self._json.write((",\n" if self.attempts else '{"jobs": [\n') + json.dumps(entry))
            # So that a reader sees each job at once, and a reader that has gone is noticed.
            self._json.flush()
        self.attempts += 1
        self._done += attempt.outcome == Ending.DONE
        self._errors += attempt.outcome in (Ending.ERROR, Ending.FAILED)
        if attempt.outcome == Ending.UNFIT:
            self._unfit += 1
            self._first_misfit = self._first_misfit or attempt.error

    async def show_progress(self) -> None:
        """Keep a line on the terminal up to date, until cancelled."""
        try:
            while True:
                await asyncio.sleep(0.2)
                seconds = monotonic() - self._began
                pace = f"{self.attempts / seconds:,.0f} a second"
                terminal.status_line(f"{self._counts()} in {span(seconds)}, {pace}")
        finally:
            terminal.status_line("")

    def finish(self, ended: Ended) -> None:
        seconds = monotonic() - self._began
        if self._json is not None:
            opening = "\n" if self.attempts else '{"jobs": ['
            elapsed = round(seconds * 1000)
            self._json.write(f'{opening}], "reached": "{ended.reached}", "elapsed": {elapsed}}}\n')
        elif self.attempts or ended.reached != "none-ready":
            terminal.say(f"{self._counts()} in {seconds:.1f} s. {_ENDINGS[ended.reached]}")
        if self._unfit:
            terminal.note(
                f"A job's arguments did not fit this code {amount(self._unfit, 'time')}. Such a "
                "job stays queued for other code, and uses no attempt.",
                f"  The first: {self._first_misfit}",
            )
        if ended.failed:
            terminal.note(
                f"{amount(ended.failed, 'job')} ended failed: "
                "see `asyncjobs show --list --status failed`."
            )

    def _counts(self) -> str:
        errors = f", {amount(self._errors, 'attempt')} failed" if self._errors else ""
        return f"{amount(self._done, 'job')} done{errors}"
