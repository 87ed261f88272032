"""From what a job raised to its outcome, and to a line in the log."""

from collections.abc import Collection
from types import TracebackType

from ..core import options, transitions
from ..core.errors import Fail, InvalidValue, JobFailed, NotStorable, Snooze
from ..core.model import Ending, JobRow, Outcome, micros
from ..core.waits import Waits
from ..engine import secret_arguments
from ..engine.definition import Definition, default_backoff
from ..runtime.log import about, logger
from ..workflow.step_errors import StartOver, leaves
from . import tracebacks


class ScrubbedError(Exception):
    """Logged for a job's error, whose message and frames may hold secret arguments."""


_PLUMBING = ("asyncjobs.runner.", "asyncjobs.runtime.", "asyncjobs.api.child", "anyio.")


def failure(
    definition: Definition,
    row: JobRow,
    error: BaseException,
    ending: Ending,
    spared: Collection[int] = (),
) -> Outcome:
    """The outcome of an attempt that went wrong, with the wait before the next.

    A retry of the job will not queue the children in `spared` again.
    """
    error = from_users_code(error)
    summary, trace = tracebacks.described(error)
    if not isinstance(error, Fail) or not summary:
        summary = f"{type(error).__name__}: {summary}".removesuffix(": ")
    logged = error
    if secret := definition.signature.secret:
        summary, trace = secret_arguments.scrubbed((summary, trace), row.arguments, secret)
        logged = ScrubbedError(f"{summary}\n{trace.rstrip()}")
    outcome = Outcome(row, ending, error=summary, traceback=trace)
    fields = about(row, definition.handle)
    who = (row.id, definition.handle, row.attempt, row.max_attempts)
    if transitions.is_last_attempt(row, outcome):
        logger.error("job %d (%s) failed at attempt %d of %d", *who, exc_info=logged, extra=fields)
        return outcome._replace(waits=_to_repeat(error, spared))
    delay = _backoff(definition, row)
    message = "job %d (%s): attempt %d of %d failed; the next is in %.1f s"
    logger.warning(message, *who, delay, exc_info=logged, extra=fields)
    return outcome._replace(delay=micros(delay))


def snoozed(row: JobRow, snooze: Snooze) -> Outcome:
    """Raises `InvalidType` or `InvalidValue` if it asks for something impossible."""
    delay = micros(options.seconds("Snooze", snooze.seconds))
    if options.flag("whole_group", snooze.whole_group) and row.group_key is None:
        raise InvalidValue(
            "Snooze(whole_group=True) needs a job with a group: give its task group_by"
        )
    return Outcome(row, Ending.SNOOZED, delay=delay, whole_group=snooze.whole_group)


def stored_result(definition: Definition, value: object) -> str | None:
    """A result as it is stored. One that cannot be fails the job, as a retry would not help."""
    try:
        return definition.signature.encode_result(value)
    except NotStorable as error:
        raise Fail(str(error)) from None


def unwrapped(error: BaseException) -> BaseException:
    """What a job raised to its runner, even from inside a task group, or else `error` itself."""
    inner = error
    while isinstance(inner, BaseExceptionGroup) and len(inner.exceptions) == 1:
        inner = inner.exceptions[0]
    return inner if isinstance(inner, Fail | Snooze | MemoryError) else error


def _to_repeat(error: BaseException, spared: Collection[int]) -> Waits | None:
    """What a retry of the job that this error has failed must do again, beyond its own code."""
    if isinstance(error, StartOver):
        return Waits(starts_over=True)
    causes = (cause for each in leaves(error) for cause in (each, each.__cause__, each.__context__))
    jobs = sorted({cause.job_id for cause in causes if isinstance(cause, JobFailed)} - {*spared})
    return Waits(children=[(job, job) for job in jobs]) if jobs else None


def _backoff(definition: Definition, row: JobRow) -> float:
    try:
        return options.seconds("backoff", definition.backoff(row.attempt))
    except Exception:
        message, handle = "the backoff of %s failed; using the default", definition.handle
        logger.exception(message, handle, extra=about(row, handle))
        return default_backoff(row.attempt)


def from_users_code(error: BaseException) -> BaseException:
    """Without the frames that led to the job, which say nothing and are slow to format."""
    frames = error.__traceback__
    while frames and frames.tb_next and _is_plumbing(frames):
        frames = frames.tb_next
    return error.with_traceback(frames)


def _is_plumbing(frames: TracebackType) -> bool:
    return str(frames.tb_frame.f_globals.get("__name__")).startswith(_PLUMBING)
