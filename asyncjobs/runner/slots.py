"""A runner's current attempts: their room, their deadlines, and who may skip the line."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from itertools import repeat
from time import monotonic

from ..alarm import Alarm
from ..model import Ending, JobRow
from ..session import Session
from ..store.limits import Terms
from ..transitions import SUSPECT_LOSSES
from .attempt import Attempt
from .blockers import Blockers
from .credit import Grant
from .pacing import SLICE, Pacer
from .reserve import Reserve

_THREADS, _AT_ONCE = "threads", "at once"
# How much of the loop an owed job gets before it is paced like any other, in seconds.
_OWED_TIME = 0.02
_FIRST_STEP = 1e-9


def terms_for(session: Session, task: int, *, throttle: bool) -> Terms:
    definition = session.definitions[task]
    pools = {_THREADS: definition.threaded, _AT_ONCE: _starts_at_once(session, task)}
    rate = definition.rate_limit if throttle else None
    return Terms(definition.concurrency, rate, tuple(name for name in pools if pools[name]))


def _starts_at_once(session: Session, task: int) -> bool:
    # A crash would fail or strand such a job even if it had only been waiting in line, and a rate
    # counts from the claim. So each claim takes no more of them than may run now, and none waits.
    definition = session.definitions[task]
    return definition.max_attempts == 1 or bool(definition.rate_limit) or task in session.protected


class Slots:
    def __init__(
        self,
        session: Session,
        on_end: Callable[[Attempt], None],
        give_back: Callable[[list[JobRow]], None],
    ) -> None:
        self.session = session
        self._give_back = give_back
        self.blockers = Blockers()
        self.pacer = Pacer(self.blockers.note)
        self._on_end = on_end
        self.size = session.registry.settings.concurrency
        self._free_threads = session.registry.settings.threads
        self._suspects = 0
        self.owed = 0
        # How long the loop worked while the last commit was in flight.
        self.work_per_commit = 0.0
        # One timer for all attempts, since one each would cost as much as a small job.
        self.deadlines = Alarm(self._check_deadlines)
        # Nobody else knows this task, so it is cancelled only when all are, as `asyncio.run` does.
        self._bystander = session.loop.create_task(asyncio.Event().wait(), context=Context())
        self.attempts: dict[int, Attempt] = {}
        self.reserve = Reserve(self.size, give_back)
        # Jobs that the store took back while their code still runs.
        self.revoked: set[int] = set()
        self.closed = False

    @property
    def loop_is_ending(self) -> bool:
        return bool(self._bystander.cancelling())

    @property
    def free(self) -> int:
        return self.size - len(self.attempts)

    @property
    def claims(self) -> set[tuple[int, int]]:
        """The id and claim of every job that it has."""
        rows = [each.row for each in self.attempts.values()] + [row for _, row in self.reserve.jobs]
        return {(row.id, row.claim) for row in rows}

    @property
    def pools(self) -> dict[str, int]:
        # On a busy loop commits are far apart, and one slice for each would starve these jobs.
        slices = int(self.work_per_commit / 2 / SLICE)
        at_once = max(self.pacer.steps_per_slice * max(slices, 1), self.owed)
        return {_THREADS: self._free_threads, _AT_ONCE: at_once}

    @property
    def takes_suspect(self) -> bool:
        return not self._suspects

    def owe(self, jobs: int) -> None:
        """Let so many of the next jobs skip the line, to keep up with the pages that cause them."""
        self.owed = min(self.owed + jobs, self.size)

    def forgive(self, jobs: int) -> None:
        self.owed -= min(self.owed, max(jobs, 0))

    def close(self) -> None:
        self.closed = True
        self.blockers.close()
        self.reserve.empty()
        self.deadlines.cancel()
        self._bystander.cancel()

    def start(self, rows: Sequence[JobRow], grants: Iterable[Grant | None] = repeat(None)) -> None:
        """Start as many as there are slots for, and keep the rest in reserve."""
        free = self.free
        for row, grant in zip(rows[:free], grants, strict=False):
            self._begin(row, grant)
        if len(rows) > free:
            self.reserve.add(rows[free:])

    def revoke(self, attempt: Attempt) -> None:
        """Stop an attempt whose job the store has taken, and keep off that job until it has."""
        self.revoked.add(attempt.row.id)
        attempt.stop(Ending.LOST, "it was taken from this runner")

    def ended(self, attempt: Attempt) -> None:
        row = attempt.row
        del self.attempts[row.id]
        self._free_threads += attempt.definition.threaded
        self._suspects -= row.losses >= SUSPECT_LOSSES
        if self.revoked:
            self.revoked.discard(row.id)
        if self.reserve.jobs and (waiting := self.reserve.take()):
            self._begin(waiting, None)
        self._on_end(attempt)

    def _begin(self, row: JobRow, grant: Grant | None) -> None:
        if row.id in self.attempts:
            # It was taken from this runner, which claimed it again before it had noticed.
            self.revoke(self.attempts[row.id])
            self._give_back([row])
            if grant is not None:
                grant.job_is_over()
            return
        definition = self.session.definitions[row.task]
        unpaced = 0.0
        if grant is not None or self.owed:
            self.owed -= grant is None
            unpaced = _OWED_TIME
        elif _starts_at_once(self.session, row.task):
            unpaced = _FIRST_STEP
        self._free_threads -= definition.threaded
        self._suspects += row.losses >= SUSPECT_LOSSES
        self.attempts[row.id] = Attempt(self, definition, row, grant, unpaced)

    def _check_deadlines(self) -> None:
        now = monotonic()
        for attempt in list(self.attempts.values()):
            if attempt.deadline <= now:
                attempt.pass_deadline()
        for attempt in self.attempts.values():
            self.deadlines.ring_at(attempt.deadline)
