"""What a job knows about itself while it runs."""

import asyncio
from typing import Any, cast

from ..codec import decode_value, encode_value
from ..core import options
from ..core.errors import InvalidValue, UsageError
from ..core.standard import standard
from ..engine.session import Session
from ..runner.threads import this_call_is_cancelled
from ..runtime.current import CurrentAttempt, current_attempt
from ..store.operations import outcomes
from .job import Job


class RunningJob(Job[Any]):
    """The job whose code is running."""

    __slots__ = ("_attempt",)

    def __init__(self, session: Session, attempt: CurrentAttempt) -> None:
        super().__init__(session, attempt.row)
        self._attempt = attempt

    @property
    def app(self) -> Any:
        """The host app, as `request.app` is in a page, or `None` without one."""
        return self._session.host.app

    @property
    def checkpoint(self) -> Any:
        """What this or an earlier attempt last saved, or `None`."""
        return decode_value(self._row.checkpoint or "null")

    @property
    def stopping(self) -> bool:
        """Whether the job is cancelled, timed out, cut off, or past the grace of a shutdown.

        This is for a plain `def`, which nothing can interrupt. It is cheap enough for any loop.
        """
        return self._attempt.is_stopping or this_call_is_cancelled()

    def raise_if_stopping(self) -> None:
        """Raise `asyncio.CancelledError` if `stopping`, to end as an `async def` would have."""
        if self.stopping:
            raise asyncio.CancelledError

    def set_progress(self, fraction: float) -> None:
        """Report how far the job is, from 0 to 1. Safe in threads, and stored a moment later.

        Raises `InvalidValue` for anything else.
        """
        fraction = standard(fraction)
        if not isinstance(fraction, int | float) or not 0 <= fraction <= 1:
            raise InvalidValue(options.expected("progress", "a fraction from 0 to 1", fraction))
        self._row = self._row._replace(progress=round(float(fraction), 6))

    async def save_checkpoint(self, value: object) -> None:
        """Store a value that the next attempt gets back. It is on disk when this returns.

        From a plain `def` task, call `anyio.from_thread.run(job.save_checkpoint, value)`. Raises
        `NotStorable`, `UsageError` if the job was taken from this runner, and `StoreError` if the
        database stays locked, full or away for a minute. Cancelling the call may still store the
        value.
        """
        text, row = encode_value(value, "the checkpoint"), self._row
        store = self._session.store
        if not await store.write(outcomes.save, row.runner or 0, "checkpoint", [(row, text)]):
            raise UsageError(f"job {row.id} is no longer this attempt's, so nothing was saved")
        self._row = self._row._replace(checkpoint=text)


def current_job() -> RunningJob:
    """The job that this code runs in. Raises `UsageError` outside one."""
    attempt = current_attempt.get()
    if attempt is None:
        raise UsageError(
            "current_job() works only inside a job: enqueue the task instead of calling it "
            "(in tests, with asyncjobs.testing)"
        )
    return cast(RunningJob, attempt.job)
