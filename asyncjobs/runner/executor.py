"""Starting claimed jobs, and looking after them until they end."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context, copy_context
from itertools import repeat

from ..core.model import ITS_RESTART, Ending, JobRow
from ..engine.session import Session
from ..engine.settings import Settings
from ..runtime import forks
from ..runtime.current import JobFactory
from ..workflow.workflows import Workflows
from .attempt import Attempt, Environment
from .credit import WaitingPage
from .lifecycle import Lifecycle
from .pacing.admission import Cost
from .pacing.blockers import Blockers
from .pacing.catch_up import CatchUp
from .pacing.pacer import Pacer
from .prefetch import LONGEST_WAIT, Prefetch, horizon
from .processes.pool import Processes
from .slots import Slots
from .timeouts import Timeouts
from .unfit import UnfitJobs
from .workers import Workers

# How much of the loop a job gets before it is paced like any other, in seconds: when it is started
# for a page, and when only its first step must not wait.
_FOR_A_PAGE = 0.02
_FIRST_STEP = 1e-9
# Threads often end together, so they have at least this much work in line however fast commits are.
_THREADS_AHEAD = 0.01


class Executor:
    """Turns claimed rows into attempts. It leaves claims and outcomes to others.

    `on_end` is told of each attempt that ends, and `hand_back` of claimed jobs that will not start.
    `on_rescued` is told when a job starts that has been in a crash, and `on_room` when there is
    room for a job though none has ended.
    """

    def __init__(
        self,
        settings: Settings,
        session: Session,
        processes: Processes,
        lifecycle: Lifecycle,
        running_job: JobFactory,
        *,
        on_end: Callable[[Attempt], None],
        hand_back: Callable[[list[JobRow]], None],
        on_rescued: Callable[[Attempt], None],
        on_room: Callable[[], None],
    ) -> None:
        loop = asyncio.get_running_loop()
        self._catalog = session.catalog
        self._host = session.host
        self._context = Context()
        self._on_room = on_room
        self._on_end = on_end
        self._hand_back = hand_back
        self._on_rescued = on_rescued
        self.slots = Slots(settings.concurrency, settings.threads, settings.processes)
        self.workers = Workers(
            settings, processes, lifecycle, LONGEST_WAIT, self._thread_given_back
        )
        self.prefetch = Prefetch(settings.concurrency, hand_back)
        self.blockers = Blockers()
        self.pacer = Pacer(self.blockers.note)
        self.catch_up = CatchUp(settings.concurrency)
        self._timeouts = Timeouts(self.slots)
        self._unfit = UnfitJobs()
        # Jobs that the store took back while their code still runs here.
        self._revoked: set[int] = set()
        self._costs: dict[int, Cost] = defaultdict(Cost)
        # The next jobs are most likely of the same tasks as the last.
        self._last_cost = self._last_immediate_cost = Cost()
        self._environment = Environment(
            loop=loop,
            fork_generation=forks.generation,
            pacer=self.pacer,
            unfit=self._unfit,
            workers=self.workers,
            workflows=Workflows(session.store, session.request_claim),
            has_middlewares=bool(self.workers.middlewares),
            running_job=running_job,
            shutdown_sentinel=loop.create_task(asyncio.Event().wait(), context=Context()),
            on_deadline_set=self._timeouts.alarm.ring_at,
            on_end=self._ended,
        )

    @property
    def claims(self) -> set[tuple[int, int]]:
        """The id and claim of every job that it has."""
        rows = [*(attempt.row for attempt in self.slots.attempts.values()), *self.prefetch]
        return {(row.id, row.claim) for row in rows}

    @property
    def excluded(self) -> list[int]:
        """The jobs that must not be claimed for it just now."""
        return [*self._revoked, *self._unfit.ids()]

    @property
    def free_threads(self) -> int:
        """How many threads nobody has or waits for. It is below zero while there is a line."""
        free = self.slots.free_threads - len(self.workers.borrowed)
        definitions = self._catalog.definitions
        return free - sum([definitions[row.task].threaded for row in self.prefetch])

    def threads_ahead(self, ended: Sequence[Attempt], commit_time: float) -> int:
        """How many jobs may wait for a thread, at the pace of those that have just ended."""
        calls = self.workers.calls_within(max(horizon(commit_time), _THREADS_AHEAD), ended)
        # A job that waits for a thread holds many objects, which counts beside pages.
        return min(calls, self.prefetch.largest_claim // 2)

    def take_context(self) -> None:
        """Give jobs the context variables of the app's start-up, or without an app the caller's."""
        start_up = self._host.context
        self._context = copy_context() if start_up is None else start_up.copy()

    def must_start_on_claim(self, task: int) -> bool:
        """Whether jobs of this task must start as soon as they are claimed.

        After a crash nobody knows whether a claimed job had started. So a job with one attempt
        would fail, and one that is never rescued would be stuck, even if it had only been
        waiting for its turn. And a rate limit counts from the claim. Below, these are "immediate".
        """
        definition = self._catalog.definitions[task]
        is_never_rescued = task in self._catalog.never_rescued
        is_rated = definition.rate_limit or definition.group_rate_limit
        return definition.max_attempts == 1 or bool(is_rated) or is_never_rescued

    def startable_soon(self) -> int:
        """For how many of its free slots the loop has time."""
        free = self.slots.free
        paced = self.pacer.admission.startable_soon(self._last_cost, free)
        return max(paced, min(self.catch_up.starts, free))

    def startable_now(self, slices: int) -> int:
        """How many immediate jobs the loop has time for, in so many slices."""
        steps = self.pacer.steps_per_slice * slices
        paced = self.pacer.admission.startable_now(self._last_immediate_cost, steps)
        return max(paced, self.catch_up.starts, not self.slots.attempts)

    def seconds_until_startable(self) -> float:
        """How long until the loop has time for another immediate job."""
        return self.pacer.admission.seconds_until_start(self._last_immediate_cost)

    def start(
        self, rows: Sequence[JobRow], pages: Iterable[WaitingPage | None] = repeat(None)
    ) -> None:
        """Start as many as there are slots for, and keep the rest for the next free ones."""
        free = self.slots.free
        for row, page in zip(rows[:free], pages, strict=False):
            self._start(row, page)
        if len(rows) > free:
            self.prefetch.add(rows[free:])

    def revoke(self, attempt: Attempt) -> None:
        """Stop an attempt whose job the store has taken, and keep off that job until it has."""
        self._revoked.add(attempt.row.id)
        attempt.stop(Ending.LOST, "it was taken from this runner")

    def close(self) -> None:
        self.blockers.close()
        self.prefetch.hand_all_back()
        self.pacer.admission.close()
        self._timeouts.alarm.cancel()
        self._environment.shutdown_sentinel.cancel()
        for attempt in self.slots.attempts.values():
            attempt.release_page()

    def _start(self, row: JobRow, page: WaitingPage | None) -> None:
        if row.id in self.slots.attempts:
            # It was taken from this runner, which claimed it again before it had noticed.
            self.revoke(self.slots.attempts[row.id])
            self._hand_back([row])
            if page is not None:
                page.job_ended()
            return
        cost = self._last_cost = self._costs[row.task]
        unpaced_seconds = 0.0
        if self.must_start_on_claim(row.task):
            unpaced_seconds, self._last_immediate_cost = _FIRST_STEP, cost
        elif row.awaits == ITS_RESTART:
            # How long it has run at the next crash is counted from its claim.
            unpaced_seconds = _FIRST_STEP
        if page is not None:
            unpaced_seconds = _FOR_A_PAGE
        elif self.catch_up.starts:
            self.catch_up.drop(1)
            unpaced_seconds = _FOR_A_PAGE
        definition = self._catalog.definitions[row.task]
        attempt = Attempt(
            self._environment, definition, row, page, cost, unpaced_seconds, self._context.copy()
        )
        self.slots.add(attempt)
        if row.crashes is not None:
            self._on_rescued(attempt)

    def _ended(self, attempt: Attempt) -> None:
        self.slots.remove(attempt)
        if self._revoked:
            self._revoked.discard(attempt.row.id)
        if attempt.call is not None and attempt.outcome.ending is Ending.UNSTARTED:
            # It has waited too long for a thread, and so would the jobs behind it.
            attempt.release_page()
            self._hand_back([attempt.row])
            self.prefetch.hand_all_back()
            return
        if attempt.outcome.whole_group:
            self._hold_back_group(attempt.row)
        if waiting := self.prefetch.take():
            self._start(waiting, None)
        self._on_end(attempt)

    def _hold_back_group(self, snoozed: JobRow) -> None:
        """Start no job of a snoozed group that is claimed already, or is being claimed."""
        for attempt in self.slots.attempts.values():
            row, call = attempt.row, attempt.call
            is_unstarted = attempt.began is None or (call is not None and call.began is None)
            if is_unstarted and (row.task, row.group_key) == (snoozed.task, snoozed.group_key):
                attempt.stop(Ending.UNSTARTED)
        self.prefetch.hand_all_back()
        # This also hands back the claim that is in flight.
        self._hand_back([])

    def _thread_given_back(self) -> None:
        if self.slots.free_threads - len(self.workers.borrowed) == 1:
            self._on_room()
