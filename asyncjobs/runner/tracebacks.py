"""An error's traceback as text. In an outage thousands of jobs fail at the same line."""

import traceback
from types import TracebackType

_MOST_KEPT = 256
_HEADING = "Traceback (most recent call last):\n"

# The text of each stack that was seen, by the instruction at which each of its frames stood.
_stacks: dict[tuple[object, ...], str] = {}


def described(error: BaseException) -> tuple[str, str]:
    """Its message, and all that Python would print of it."""
    frames = error.__traceback__
    is_chained = error.__cause__ or (error.__context__ and not error.__suppress_context__)
    if frames is None or is_chained or isinstance(error, BaseExceptionGroup | NameError):
        details = traceback.TracebackException.from_exception(error, compact=True)
        return str(details), "".join(details.format())
    details = traceback.TracebackException(type(error), error, None, compact=True)
    return str(details), _stack(frames) + "".join(details.format_exception_only())


def _stack(frames: TracebackType) -> str:
    places: list[object] = []
    frame: TracebackType | None = frames
    while frame is not None:
        code = frame.tb_frame.f_code
        places += code.co_filename, code, frame.tb_lasti
        frame = frame.tb_next
    if (text := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= _MOST_KEPT:
            _stacks.clear()
        text = _stacks[key] = _HEADING + "".join(traceback.format_tb(frames))
    return text
