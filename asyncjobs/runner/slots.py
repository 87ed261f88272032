"""A runner's current attempts: their room, their deadlines, and who may skip the line."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextvars import Context
from time import monotonic

from ..definition import Definition
from ..job import running_job
from ..model import JobRow
from ..session import Session
from ..store.limits import Terms
from ..transitions import SUSPECT_LOSSES
from .alarm import Alarm
from .attempt import Attempt
from .credit import Grant
from .pacing import Pacer

_THREADS, _AT_ONCE = "threads", "at once"
# Enough for a job that awaits a few things, but not for one that loops.
_OWED_STEPS = 8


def terms_for(definition: Definition, *, throttle: bool) -> Terms:
    rate = definition.rate_limit if throttle else None
    pools = [_THREADS] if definition.threaded else []
    # A crash would fail such a job even if it had only been waiting in line, and a rate counts
    # from the claim. So each claim takes no more of them than fit in a slice, to start at once.
    if definition.max_attempts == 1 or rate:
        pools.append(_AT_ONCE)
    return Terms(definition.concurrency, rate, tuple(pools))


class Slots:
    def __init__(self, session: Session, on_end: Callable[[Attempt], None]) -> None:
        self.session = session
        self.pacer = Pacer(self._blocked_the_loop)
        self._on_end = on_end
        self._size = session.registry.settings.concurrency
        self._free_threads = session.registry.settings.threads
        self._suspects = 0
        self.owed = 0
        # One timer for all attempts, since one each would cost as much as a small job.
        self.deadlines = Alarm(self._check_deadlines)
        # Nobody else knows this task, so it is cancelled only when all are, as `asyncio.run` does.
        self._bystander = session.loop.create_task(asyncio.Event().wait(), context=Context())
        self.attempts: dict[int, Attempt] = {}
        # By handle: the longest that a task held the loop, and when it last did.
        self.blockers: dict[str, tuple[float, float]] = {}

    @property
    def loop_is_ending(self) -> bool:
        return bool(self._bystander.cancelling())

    @property
    def free(self) -> int:
        return self._size - len(self.attempts)

    @property
    def pools(self) -> dict[str, int]:
        return {_THREADS: self._free_threads, _AT_ONCE: self.pacer.steps_per_slice}

    @property
    def takes_suspect(self) -> bool:
        return not self._suspects

    def owe(self, jobs: int) -> None:
        """Let so many of the next jobs skip the line, to keep up with the pages that cause them."""
        self.owed = min(self.owed + jobs, self._size)

    def forgive(self, jobs: int) -> None:
        self.owed -= min(self.owed, max(jobs, 0))

    def close(self) -> None:
        self.deadlines.cancel()
        self._bystander.cancel()

    def start(
        self, rows: Iterable[JobRow], grants: Iterable[Grant | None], terms: Mapping[int, Terms]
    ) -> None:
        for row, grant in zip(rows, grants, strict=False):
            pools = terms[row.task].pools
            free_steps = 0
            if grant is not None or self.owed:
                self.owed -= grant is None
                free_steps = _OWED_STEPS
            elif _AT_ONCE in pools:
                free_steps = 1
            if pools or row.losses:
                self._free_threads -= _THREADS in pools
                self._suspects += row.losses >= SUSPECT_LOSSES
            self.attempts[row.id] = Attempt(self, row, grant, free_steps)

    def ended(self, attempt: Attempt) -> None:
        row = attempt.row
        del self.attempts[row.id]
        self._free_threads += attempt.definition.threaded
        self._suspects -= row.losses >= SUSPECT_LOSSES
        self._on_end(attempt)

    def _check_deadlines(self) -> None:
        now = monotonic()
        for attempt in list(self.attempts.values()):
            if attempt.deadline <= now:
                attempt.pass_deadline()
        for attempt in self.attempts.values():
            self.deadlines.ring_at(attempt.deadline)

    def _blocked_the_loop(self, seconds: float) -> None:
        if job := running_job.get():
            longest = max(seconds, self.blockers.get(job.task, (0.0, 0.0))[0])
            self.blockers[job.task] = (longest, monotonic())
