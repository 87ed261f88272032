"""Checks calls against a task's signature, and stores their arguments by name."""

import contextlib
import hashlib
import reprlib
from collections.abc import Callable, Mapping
from functools import cached_property
from inspect import Parameter
from typing import Any

from ..core import json_text
from ..core.errors import InvalidType, did_you_mean
from .classes import Classes
from .parameters import parameters_of, placeholder_hint
from .reader import canonical_json, decode_value, normalised, parse_untagged, strict_parser
from .tags import Refusal, has_tag
from .writer import MOST_LEVELS, encode_value, not_storable, write

_LONGEST_READABLE_KEY = 100


class Signature:
    """The stored form of one task's calls and results.

    A call is a JSON object of the given arguments by name. `*args` is a list under its own name,
    and the entries of `**kwargs` stand beside the other arguments. If a decorator can tell how
    arguments are passed, a space follows the object for each one that was given by position.
    Readers of JSON pass over those, so keys and earlier releases see the same call either way.
    """

    def __init__(self, function: Callable[..., Any], handle: str) -> None:
        parameters, supplied, self._keeps_positions = taken = parameters_of(function)

        def names(*kinds: object) -> tuple[str, ...]:
            return tuple(each.name for each in parameters if each.kind in kinds)

        self._task = f"task {handle!r}"
        self._result = f"the result of {self._task}"
        self._classes = Classes(function)
        self._parse_tagged = strict_parser(self._classes)
        self._positional_only = names(Parameter.POSITIONAL_ONLY)
        self._positional = self._positional_only + names(Parameter.POSITIONAL_OR_KEYWORD)
        self._rest = next(iter(names(Parameter.VAR_POSITIONAL)), None)
        self._takes_any_keyword = bool(names(Parameter.VAR_KEYWORD))
        self._not_keywords = frozenset(self._positional_only + names(Parameter.VAR_POSITIONAL))
        self._is_decorated = hasattr(function, "__wrapped__")
        self._hints = {each.name: placeholder_hint(each) for each in parameters}
        self._defaults = taken.defaults
        single = self._positional + names(Parameter.KEYWORD_ONLY)
        self._required = tuple(name for name in single if name not in {*self._defaults, *supplied})
        self._known = self._not_keywords.union(single)

    def encode_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        """The text to store for a call.

        Raises `InvalidType` if it does not fit the signature, and `NotStorable` for an argument
        that would not come back as it was given.
        """
        if self._not_keywords and (clash := self._not_keywords.intersection(kwargs)):
            raise InvalidType(f"{self._task} takes {min(clash)!r} by position, not by keyword")
        named = {}
        position = 0
        for name in self._positional[: len(args)]:
            if name in kwargs:
                raise InvalidType(f"{self._task} got {name!r} both by position and by keyword")
            named[name] = args[position]
            position += 1
        if position < len(args):
            if self._rest is None:
                raise InvalidType(
                    f"{self._task} takes at most {position} by position, "
                    f"but got {len(args)} such arguments{self._decorator_hint}"
                )
            named[self._rest] = list(args[position:])
        named.update(kwargs)
        text = self._encode(named)
        return text + " " * position if self._keeps_positions else text

    def encode_named(self, named: Mapping[str, Any]) -> str:
        """Like `encode_call`, with every argument by name, and `*args` as a list under its own."""
        if type(named) is not dict and not isinstance(named, Mapping):
            raise InvalidType(
                f"the arguments of {self._task} must be a mapping of names to values, "
                f"not a {type(named).__name__}"
            )
        named = {**named}
        if self._rest is not None and type(named.get(self._rest)) in (list, tuple):
            named[self._rest] = list(named[self._rest])
            if not named[self._rest]:
                del named[self._rest]
        return self._encode(named)

    def key_of(self, text: str) -> str:
        """A short key for an encoded call, the same however that call was spelled."""
        named = normalised(text)
        for name, default in self._canonical_defaults.items():
            if name in named and canonical_json(named[name]) == default:
                del named[name]
        key = canonical_json(named)
        if len(key) <= _LONGEST_READABLE_KEY:
            return key
        return "sha256:" + hashlib.sha256(key.encode()).hexdigest()

    def decode_call(self, text: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The `args` and `kwargs` of a stored call.

        Raises `InvalidType` if they no longer fit the signature or its classes.
        """
        try:
            named: dict[str, Any] = self._read(text)
        except Refusal as refusal:
            raise self._outdated("arguments", refusal) from None
        if problem := self._misfit(named):
            raise self._outdated("arguments", f"it {problem}")
        if not (self._not_keywords or self._keeps_positions):
            return (), named
        rest = named.pop(self._rest, ()) if self._rest else ()
        leading = self._positional if rest else self._by_position(text, named)
        return (*(named.pop(name, self._defaults.get(name)) for name in leading), *rest), named

    def decode_arguments(self, text: str) -> dict[str, Any]:
        """A stored call's arguments by name; as plain data, if their classes no longer fit."""
        try:
            named: dict[str, Any] = self._read(text)
        except Refusal:
            named = decode_value(text)
        return named

    def encode_result(self, value: object) -> str | None:
        """The text to store for a result, or `None` for `None`. Raises `NotStorable`."""
        return None if value is None else encode_value(value, self._result, self._classes)

    def decode_result(self, text: str | None) -> Any:
        """A stored result. Raises `InvalidType` if it no longer fits the task's classes."""
        if text is None:
            return None
        try:
            return self._read(text)
        except Refusal as refusal:
            raise self._outdated("result", refusal) from None

    def _by_position(self, text: str, named: dict[str, Any]) -> tuple[str, ...]:
        """The parameters that a stored call passes by position."""
        given = tuple(named)[: len(text) - len(text.rstrip(" "))]
        # A deploy may have reordered the parameters since.
        count = len(given) if given == self._positional[: len(given)] else 0
        for position, name in enumerate(self._positional_only, 1):
            if name in named:
                count = max(count, position)
        return self._positional[:count]

    def _read(self, text: str) -> Any:
        return (self._parse_tagged if has_tag(text) else parse_untagged)(text)[0]

    def _encode(self, named: dict[str, Any]) -> str:
        if problem := self._misfit(named):
            raise InvalidType(f"{self._task} {problem}")
        if not named:
            return "{}"
        try:
            return write(named, self._classes, MOST_LEVELS + 1)
        except Refusal as refusal:
            # Only a call that is too large as a whole is refused without a path.
            name = refusal.path.pop() if refusal.path else self._largest(named)
            raise not_storable(f"the argument {name!r} of {self._task}", refusal) from None

    def _largest(self, named: dict[str, Any]) -> str:
        sizes = {}
        for name, value in named.items():
            try:
                sizes[name] = json_text.size(write(value, self._classes, MOST_LEVELS))
            except Refusal:
                return name
        return max(sizes, key=sizes.__getitem__)

    def _misfit(self, named: dict[str, Any]) -> str | None:
        if not self._known.issuperset(named):
            for name in named:
                if not isinstance(name, str):
                    return f"takes arguments named by strings, not by {type(name).__name__}"
                if name not in self._known and not self._takes_any_keyword:
                    hint = did_you_mean(name, self._known)
                    listed = ", ".join(sorted(self._known)) or "none"
                    if name in ("delay", "run_at", "priority", "unique_key") and not hint:
                        hint = f" (write task.using({name}=...).enqueue(...))"
                    takes = f"it takes {listed}{self._decorator_hint}"
                    return f"has no argument {reprlib.repr(name)}{hint}; {takes}"
        for name in self._required:
            if name not in named:
                return f"needs the argument {name!r}{self._hints[name]}"
        if self._rest is not None and type(named.get(self._rest, [])) is not list:
            return f"takes a list for *{self._rest}"
        return None

    @property
    def _decorator_hint(self) -> str:
        hint = "; if its decorator takes more, name that among the parameters of the wrapper"
        return hint if self._is_decorated else ""

    def _outdated(self, what: str, reason: object) -> InvalidType:
        return InvalidType(f"{self._task} no longer fits the stored {what}: {reason}")

    @cached_property
    def _canonical_defaults(self) -> dict[str, str]:
        defaults = {}
        for name, default in self._defaults.items():
            with contextlib.suppress(Refusal):  # No stored call can hold a default like that.
                text = write(default, self._classes, MOST_LEVELS)
                defaults[name] = canonical_json(normalised(text))
        return defaults
