"""The options that sort a task's jobs by their arguments."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any
from uuid import UUID

from ..codec import Signature
from ..codec.parameters import parameters_of
from ..codec.tags import TAG_OPENING
from ..core import options
from ..core.errors import InvalidType, InvalidValue
from ..core.standard import standard

Key = str | int | UUID
KeyBy = str | Callable[..., Key]

# Written as ASCII, a group or a schedule's key must fit an entry of PostgreSQL's index.
LONGEST_KEY = 200


def key_text(option: str, value: object, advice: str = "") -> str:
    """A key as text, so that 7 and "7" are the same key."""
    if type(value) is str:
        return value
    key = standard(value.value if isinstance(value, Enum) else value)
    if isinstance(key, bool) or not isinstance(key, str | int | UUID):
        raise InvalidType(
            f"{option} must be a string, an integer or a UUID, not {type(key).__name__}{advice}"
        )
    return str(key)


def stored_group(group: object) -> str:
    text = key_text("group", group)
    if len(text) > LONGEST_KEY:
        raise InvalidValue(
            f"a group has at most {LONGEST_KEY} characters, not {len(text)}: use an id instead"
        )
    return json.dumps(text)


@dataclass(frozen=True, slots=True)
class KeySource:
    """`group_by` or `in_order_by`: how a call's arguments give its key."""

    option: str
    handle: str
    # The name of an argument, or a function.
    given: KeyBy
    # The arguments that it takes, or `None` for all, and the task's defaults.
    names: tuple[str, ...] | None
    defaults: Mapping[str, Any]

    def key(self, arguments: Mapping[str, Any]) -> str:
        known = {**self.defaults, **arguments}
        if isinstance(self.given, str):
            value, what = known.get(self.given), f"the argument {self.given!r}"
        else:
            names = known.keys() if self.names is None else known.keys() & self.names
            value, what = self.given(**{name: known[name] for name in names}), "the result"
        if type(value) is str or type(value) is int:
            return str(value)
        advice = f". To take one from it, write {self.option}=lambda {self._example}: ..."
        return key_text(f"for {self.option} of {self.handle}, {what}", value, advice)

    @property
    def _example(self) -> str:
        return self.given if isinstance(self.given, str) else ", ".join(self.names or ["**named"])


def arguments_for(
    sources: Sequence[KeySource | None], stored: str, signature: Signature
) -> dict[str, Any]:
    """The arguments of a stored call that these sources take. Others may be costly to restore."""
    names = [source.names for source in sources if source is not None]
    if not names:
        return {}
    if TAG_OPENING in stored and None not in names:
        raw = json.loads(stored)
        stored = json.dumps(
            {name: raw[name] for some in names for name in raw.keys() & (some or ())}
        )
    return signature.decode_arguments(stored)


def key_source(
    option: str, given: object, function: Callable[..., Any], handle: str, secret: frozenset[str]
) -> KeySource | None:
    """Check `group_by` or `in_order_by` against the task's function."""
    if given is None:
        return None
    parameters = parameters_of(function)
    required: tuple[str, ...]
    names: tuple[str, ...] | None
    if isinstance(given, str):
        given = given.strip()
        required = names = (given,)
    elif callable(given) and not inspect.iscoroutinefunction(given):
        taken = inspect.signature(given).parameters.values()
        single = [
            each for each in taken if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        required = tuple(each.name for each in single if each.default is each.empty)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in taken)
        names = None if takes_all else tuple(each.name for each in single)
    else:
        what = "the name of an argument, or a plain function of the arguments"
        raise InvalidType(options.expected(option, what, given))
    for name in required:
        if hint := parameters.hint_if_unknown(name):
            raise InvalidValue(
                f"{option} needs the argument {name!r}, but task {handle!r} has none of that name"
                f"{hint}. For part of an argument, write {option}=lambda order: order.customer"
            )
    if isinstance(given, str) and given in secret:
        raise InvalidValue(f"{option} would show the secret argument {given!r}: use another")
    return KeySource(option, handle, given, names, parameters.defaults)
