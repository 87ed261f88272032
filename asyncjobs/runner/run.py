"""`jobs.run()`: a runner that stops by itself, and its report."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from ..core import blame, transitions
from ..core.model import SECOND, Ending
from ..engine.session import Session
from ..engine.settings import Settings
from ..runtime.current import JobFactory
from ..store.operations import children
from ..store.operations.recovery import held_back
from .attempt import Attempt
from .credit import FixedCredit
from .demands import Policy
from .runner import Runner
from .spreading import Spreading


@dataclass(frozen=True)
class AttemptReport:
    """One attempt of a run, once its outcome is stored. `exception` is what it raised."""

    job_id: int
    task: str
    outcome: str
    seconds: float
    error: str | None
    exception: BaseException | None


@dataclass(frozen=True)
class RunReport:
    """What a run did: its attempts, and how many jobs ended `done` and `failed`.

    `reached` is `none-ready`, `job-limit` or `time-limit`, and `elapsed` is in seconds.
    """

    attempts: int
    done: int
    failed: int
    reached: str
    elapsed: float


class _Count:
    """Counts the attempts of a run as they are recorded, and passes each on to `on_attempt`."""

    def __init__(self, on_attempt: Callable[[AttemptReport], None] | None) -> None:
        self._on_attempt = on_attempt
        self.attempts = self.done = self.failed = 0
        self.error: Exception | None = None

    def __call__(self, recorded: Sequence[Attempt]) -> None:
        for attempt in recorded:
            outcome = attempt.outcome
            if outcome.ending is Ending.DONE:
                self.done += 1
            elif outcome.ending is Ending.UNSTARTED:
                continue
            elif outcome.ending in (Ending.ERROR, Ending.FAILED):
                self.failed += transitions.is_last_attempt(attempt.row, outcome)
            self.attempts += 1
            if self._on_attempt is not None and self.error is None:
                handle = attempt.definition.handle
                report = (outcome.ending.value, attempt.seconds, outcome.error, attempt.exception)
                try:
                    self._on_attempt(AttemptReport(attempt.row.id, handle, *report))
                except Exception as error:
                    # Raised later, since this runs inside the store's writer.
                    self.error = error


async def run(
    session: Session,
    settings: Settings,
    running_job: JobFactory,
    *,
    max_jobs: int | None,
    max_time: float | None,
    handles: Collection[str] | None,
    wait: bool,
    throttle: bool,
    on_attempt: Callable[[AttemptReport], None] | None,
) -> RunReport:
    began = monotonic()
    credit = FixedCredit() if max_jobs is None else FixedCredit(max_jobs)
    count = _Count(on_attempt)

    def on_recorded(attempts: Sequence[Attempt]) -> None:
        count(attempts)
        if spreading is not None:
            spreading.count(attempts)

    runner = Runner(
        session, settings, running_job, credit, Policy(handles, throttle), on_recorded=on_recorded
    )
    dispatcher, executor = runner.dispatcher, runner.executor
    spreading = (
        Spreading(executor.slots, dispatcher, runner.trigger) if settings.has_siblings else None
    )
    reached = "time-limit"

    def nothing_to_start() -> bool:
        if count.error is not None:
            return True
        if not credit.jobs:
            # A job that still waits for a slot or a thread may be handed back, with its credit.
            return not executor.prefetch and executor.slots.free_threads >= 0
        return not wait and runner.demands.is_drained and dispatcher.is_settled

    async def more_will_be_ready() -> bool:
        """Whether something that this run itself must bring about will make a job ready."""
        if count.error is not None or not credit.jobs:
            return False
        if await runner.upkeep.catch_up():
            return True
        # A parent past its deadline is ready only once all its children are cancelled.
        if await children.finish_cancelling(session.store):
            return True
        # The pause of a job that was in crashes is evidence only while a runner is alive.
        due_in = await session.store.read(held_back.next_restart_in, list(runner.demands.tasks))
        if due_in is None or due_in > blame.LONGEST_PAUSE * SECOND:
            return False
        await asyncio.sleep(due_in / SECOND)
        return True

    def nothing_to_wait_for() -> bool:
        # When the store is away, `stop` bounds the wait for it.
        return dispatcher.is_settled or (dispatcher.is_failing and not executor.slots.attempts)

    try:
        await runner.start()
        with suppress(TimeoutError):
            async with asyncio.timeout(
                None if max_time is None else began + max_time - monotonic()
            ):
                await dispatcher.until(nothing_to_start)
                while await more_will_be_ready():
                    runner.demands.ask_again()
                    await dispatcher.until(nothing_to_start)
                reached = "none-ready" if credit.jobs else "job-limit"
        runner.drain()
        if count.error is None:
            await dispatcher.until(nothing_to_wait_for)
    finally:
        if spreading is not None:
            spreading.alarm.cancel()
        await runner.stop()
    if count.error is not None:
        raise count.error
    failed = count.failed + runner.upkeep.failed
    return RunReport(count.attempts, count.done, failed, reached, monotonic() - began)
