"""A step's result as text and back, by the return annotation of its function."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ..codec import encode_value
from ..codec.classes import Classes
from ..codec.reader import Parser, parse_untagged, strict_parser
from ..codec.tags import Refusal, has_tag
from ..core.errors import Fail, NotStorable

# These come back as the very same value.
_SCALARS = frozenset({str, int, bool, float})


def stored(name: str, function: Callable[..., Any], value: object) -> tuple[str | None, Any]:
    """The text to store, and the value as a replay will get it. Raises `Fail`."""
    if value is None:
        return None, None
    what = f"the result of step {name!r}"
    try:
        if type(value) in _SCALARS:
            return encode_value(value, what), value
        classes, parse = _codec(function)
        text = encode_value(value, what, classes)
    except NotStorable as error:
        raise Fail(
            f"{error}. The step has run, and would run again in a retry. Have its function return "
            "plain data, or name the class in its return annotation, which a lambda cannot have."
        ) from None
    return text, parse(text)[0] if has_tag(text) else value


def restored(name: str, function: Callable[..., Any], text: str | None) -> Any:
    """A recorded result. Raises `Fail` if it no longer fits its class."""
    if text is None:
        return None
    try:
        return (_codec(function)[1] if has_tag(text) else parse_untagged)(text)[0]
    except Refusal as refusal:
        raise Fail(
            f"the function of step {name!r} no longer fits its recorded result: {refusal}. Keep "
            "the class in its return annotation, give new fields defaults, and retry the job. To "
            f"run the step again instead, rename it, as in {name + '-2'!r}."
        ) from None


def _codec(function: Callable[..., Any]) -> tuple[Classes, Parser]:
    # Any other callable may be made for one call, and hold a session or a client.
    is_lasting = inspect.isfunction(function) and "<" not in function.__qualname__
    return (_lasting_codec if is_lasting else _new_codec)(function)


def _new_codec(function: Callable[..., Any]) -> tuple[Classes, Parser]:
    classes = Classes(function)
    return classes, strict_parser(classes)


_lasting_codec = lru_cache(maxsize=1024)(_new_codec)
