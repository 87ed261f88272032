"""Whether the store takes writes and no job stays stuck. It counts no jobs, so it is cheap."""

import asyncio
from time import monotonic

from ...admin.wording import amount
from ...api.queue import JobQueue
from ...core.model import JobRow
from ...core.reenable import Verdict
from ...engine.session import Session
from ...runner.upkeep.upkeep import SWEEP_EVERY
from ...store.operations.maintenance import writability
from ...store.operations.recovery import stuck
from ..messages import Reply, text_reply
from .parameters import Parameters
from .shared import SharedRead

# How long a live runner is given to rescue a job, from when this process first saw it stuck.
RESCUE_WAIT = 4 * SWEEP_EVERY
_CHECK_EVERY = 0.1


class Health:
    """Answers `/health`, and remembers since when it has seen each stuck job."""

    def __init__(self) -> None:
        self._answer = SharedRead(self._read)
        # For each stuck claim, when it has waited long enough for a sweep.
        self._deadlines: dict[tuple[int, int], float] = {}

    async def check(self, queue: JobQueue, given: Parameters) -> Reply:
        """Waits for the sweep when it first meets a stuck job, so that one call is enough."""
        session = await queue.engine.opened()
        while (reply := await self._answer.get(session)) is None:
            await asyncio.sleep(_CHECK_EVERY)
        return reply

    async def _read(self, session: Session) -> Reply | None:
        """The answer, or `None` while a sweep may still rescue the stuck jobs."""
        if problem := await writability.problem(session.store):
            return text_reply(503, problem)
        census = await stuck.census(session.store)
        now = monotonic()

        def deadline(job: JobRow) -> float:
            never_swept = census.tasks[job.task].verdict == Verdict.LEAVE
            return now if never_swept else now + RESCUE_WAIT

        self._deadlines = {
            (job.id, job.claim): self._deadlines.get((job.id, job.claim), deadline(job))
            for job in census.running
            if census.is_stuck(job)
        }
        staying = [job_id for (job_id, _), until in self._deadlines.items() if until <= now]
        if staying:
            return text_reply(
                503,
                f"{amount(len(staying), 'stuck job')}, such as job {staying[0]}: "
                "run `asyncjobs doctor`",
            )
        return None if self._deadlines else text_reply(200, "ok")
