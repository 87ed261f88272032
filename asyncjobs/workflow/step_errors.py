"""A step's error as text and back, without pickle and without importing anything.

It comes back as the same class, with those of its arguments and attributes that can be stored.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..codec import decode_value, encode_value
from ..core import json_text
from ..core.errors import Fail, NotStorable
from ..core.history import LONGEST_ERROR

# An error may hold a whole response. Longer values are left out.
_LONGEST_VALUE = 16_384


class StartOver(Fail):
    """Fails a job so that a retry forgets its steps, as a sequence's does."""


def stored(error: BaseException, summary: str) -> str:
    """`summary` is what people are shown of it."""
    return json.dumps({"summary": summary[:LONGEST_ERROR], **_described(error)})


def summary(text: str) -> str:
    return str(json.loads(text)["summary"])


def rebuilt(name: str, text: str) -> BaseException:
    """The error that step `name` raised. Raises `Fail` if this program cannot make it."""
    described = json.loads(text)
    try:
        return _made(described)
    except Exception as reason:
        raise Fail(
            f"the job caught an error of step {name!r} and went on, but it cannot be raised again "
            f"for a replay: {reason}. Catch it inside the step, and return what happened. It was "
            f"{described['summary']}"
        ) from None


def leaves(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and every one that it groups."""
    if error is not None:
        yield error
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from leaves(inner)


def causes(error: BaseException | None) -> list[BaseException]:
    """Its leaves, and all that they were raised `from`, as a timeout is from a cancellation."""
    found, seen = list(leaves(error)), set()
    for each in found:
        if id(each) not in seen:
            seen.add(id(each))
            found += leaves(each.__cause__)
    return found


def _described(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    described: dict[str, Any] = {"module": kind.__module__, "class": kind.__qualname__}
    if isinstance(error, BaseExceptionGroup):
        described["grouped"] = list(map(_described, error.exceptions))
        arguments: Any = [error.message]
    else:
        # Unlike `args`, this has the file name of an OSError.
        arguments = _built_in_base(kind).__reduce__(error)[1]
    described["arguments"] = [_text(each) or _text(str(each)[:LONGEST_ERROR]) for each in arguments]
    described["attributes"] = {name: _text(value) for name, value in vars(error).items()}
    return described


def _text(value: object) -> str | None:
    with suppress(NotStorable):
        text = encode_value(value, "it")
        return text if json_text.size(text) <= _LONGEST_VALUE else None
    return None


def _made(described: dict[str, Any]) -> BaseException:
    kind = _loaded_class(described["module"], described["class"])
    arguments = [decode_value(text or "null") for text in described["arguments"]]
    if "grouped" in described:
        arguments.append(list(map(_made, described["grouped"])))
    # Its own `__init__` may take other arguments than those that it passed on.
    base = _built_in_base(kind)
    error: BaseException = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    attributes = described["attributes"].items()
    vars(error).update({name: decode_value(text) for name, text in attributes if text})
    return error


def _built_in_base(kind: type[BaseException]) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _loaded_class(module: str, name: str) -> type[BaseException]:
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(found, type) and issubclass(found, Exception):
        return found
    classes: list[type[BaseException]] = [Exception]
    for each in classes:
        classes += each.__subclasses__()
    named = [each for each in dict.fromkeys(classes) if each.__qualname__ == name]
    if exact := [each for each in named if each.__module__ == module]:
        return exact[-1]
    moved = [each for each in named if _may_be_one_package(each.__module__, module)]
    if len(moved) != 1:
        raise LookupError(f"this program has not imported a class {module}.{name}")
    return moved[0]


def _may_be_one_package(*modules: str) -> bool:
    # A script has another name in the process that runs it than in one that imports it.
    packages = {module.partition(".")[0] for module in modules}
    return len(packages - {"__main__", "__mp_main__"}) <= 1
