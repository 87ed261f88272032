"""A runner's current attempts: their room, their deadlines, and who may skip the line."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from itertools import repeat
from time import monotonic

from ..alarm import Alarm
from ..definition import Definition
from ..job import running_job
from ..model import Ending, JobRow
from ..session import Session
from ..store.limits import Terms
from ..transitions import SUSPECT_LOSSES
from .attempt import Attempt
from .credit import Grant
from .pacing import Pacer
from .reserve import Reserve

_THREADS, _AT_ONCE = "threads", "at once"
# Enough for a job that awaits a few things, but not for one that loops.
_OWED_STEPS = 8


def terms_for(definition: Definition, *, throttle: bool) -> Terms:
    pools = {_THREADS: definition.threaded, _AT_ONCE: _starts_at_once(definition)}
    rate = definition.rate_limit if throttle else None
    return Terms(definition.concurrency, rate, tuple(name for name in pools if pools[name]))


def _starts_at_once(definition: Definition) -> bool:
    # A crash would fail such a job even if it had only been waiting in line, and a rate counts
    # from the claim. So each claim takes no more of them than fit in a slice, and none waits.
    return definition.max_attempts == 1 or definition.rate_limit is not None


class Slots:
    def __init__(
        self,
        session: Session,
        on_end: Callable[[Attempt], None],
        give_back: Callable[[list[JobRow]], None],
    ) -> None:
        self.session = session
        self._give_back = give_back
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
        self.reserve = Reserve(self._size, give_back)
        # Jobs that the store took back while their code still runs.
        self.revoked: set[int] = set()
        self.closed = False
        # By handle: the longest that a task held the loop, and when it last did.
        self.blockers: dict[str, tuple[float, float]] = {}

    @property
    def loop_is_ending(self) -> bool:
        return bool(self._bystander.cancelling())

    @property
    def free(self) -> int:
        return self._size - len(self.attempts)

    @property
    def claims(self) -> set[tuple[int, int]]:
        """The id and claim of every job that it has."""
        rows = [each.row for each in self.attempts.values()] + [row for _, row in self.reserve.jobs]
        return {(row.id, row.claim) for row in rows}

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
        self.closed = True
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
            return
        definition = self.session.definitions[row.task]
        free_steps = 0
        if grant is not None or self.owed:
            self.owed -= grant is None
            free_steps = _OWED_STEPS
        elif _starts_at_once(definition):
            free_steps = 1
        self._free_threads -= definition.threaded
        self._suspects += row.losses >= SUSPECT_LOSSES
        self.attempts[row.id] = Attempt(self, definition, row, grant, free_steps)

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
