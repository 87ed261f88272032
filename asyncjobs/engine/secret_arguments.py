"""The arguments that `secret=` names: checking the names, and keeping the values out of sight."""

import hmac
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from ..codec import decode_value
from ..codec.parameters import parameters_of
from ..core import json_text, options
from ..core.errors import InvalidValue
from ..core.task_row import SECRET_KEY_PREFIX

# No task can decode this tag, so what stands for a secret is never taken for its value.
_HIDDEN = {"$secret": "hidden"}
_ERASED = {"$secret": "erased"}
# A shorter value is replaced only where it is a word by itself.
_SHORTEST_INSIDE_WORDS = 4
# A line or a start of a value is replaced if it is this long.
_SHORTEST_PART = 8
# A pattern with every spelling of each character is slow to compile.
_LONGEST_RESPELLED = 500
_NOT_PLAIN = re.compile("[^A-Za-z0-9]")


def checked_names(function: Callable[..., Any], handle: str, given: object) -> frozenset[str]:
    names = options.names("secret", given)
    for name in names:
        parameters = parameters_of(function)
        if any(each.name == name and each.kind is each.VAR_KEYWORD for each in parameters.listed):
            raise InvalidValue(f"secret= cannot name **{name}: name each keyword that is secret")
        if hint := parameters.hint_if_unknown(name):
            raise InvalidValue(
                f"secret= names {name!r}, but task {handle!r} has no such argument{hint}"
            )
    return frozenset(names)


def hidden(stored: str, names: Set[str]) -> str:
    """A stored call as it may be shown."""
    if not names or not stored:
        return stored
    named = json.loads(stored)
    return json_text.dumps(named | _placeholders(named, names))


def decoded(
    stored: str, names: Set[str], decode: Callable[[str], dict[str, Any]]
) -> dict[str, Any]:
    """A stored call's arguments by name, as they may be shown."""
    if not names:
        return decode(stored)
    named = json.loads(stored)
    placeholders = _placeholders(named, names)
    return decode(json.dumps(named | dict.fromkeys(placeholders))) | placeholders


def erased(stored: str, names: Set[str]) -> str | None:
    """A stored call as it is kept when its job is done, or `None` if it holds no secret."""
    named = json.loads(stored)
    secrets = named.keys() & names
    return json_text.dumps(named | dict.fromkeys(secrets, _ERASED)) if secrets else None


def erased_among(named: Mapping[str, Any]) -> list[str]:
    return [name for name, value in named.items() if value == _ERASED]


def key_for(readable_key: str, store_secret: str) -> str:
    """A unique key from which nobody who only sees it can guess the arguments."""
    digest = hmac.digest(store_secret.encode(), f"unique key {readable_key}".encode(), "sha256")
    return SECRET_KEY_PREFIX + digest.hex()


def scrubbed(texts: Sequence[str], stored: str, names: Set[str]) -> list[str]:
    """The texts of an error without a stored call's secret values, in their usual spellings."""
    named = json.loads(stored)
    secrets = [named[name] for name in named.keys() & names if named[name] != _ERASED]
    values = decode_value(json.dumps(secrets))
    patterns = {each for leaf in _leaves(values) for each in _patterns(leaf, texts)}
    # The longest first, or a part of one secret could hide the start of another from it.
    pattern = "|".join(each for _, each in sorted(patterns, reverse=True))
    return [re.sub(pattern, "[secret]", text) if pattern else text for text in texts]


def _patterns(secret: object, texts: Sequence[str]) -> Iterator[tuple[int, str]]:
    """For a secret that may be in these texts: patterns, each with the length that it covers."""

    def occurs(part: str) -> bool:
        return any(part in text for text in texts)

    for spelling in _spellings(secret):
        if spelling.strip() and occurs(spelling):
            escaped, is_long = re.escape(spelling), len(spelling) >= _SHORTEST_INSIDE_WORDS
            yield len(spelling), escaped if is_long else rf"(?<!\w){escaped}(?!\w)"
    lines = secret.splitlines() if isinstance(secret, str) else []
    # Python indents each line of a grouped error, and libraries escape different characters.
    for line in (each for each in map(str.strip, lines) if len(each) >= _SHORTEST_PART):
        if occurs(line):
            yield len(line), re.escape(line)
        plain = max(_NOT_PLAIN.split(line), key=len)
        if len(line) <= _LONGEST_RESPELLED and plain and occurs(plain):
            yield len(line), "".join(map(_any_spelling, line))
        if occurs(start := line[:_SHORTEST_PART]):
            # Cut short in the middle, as pydantic quotes a long value.
            shortened = re.compile(rf"({re.escape(start)}\S{{0,100}}?)\.\.\.[^\s'\"]{{0,100}}")
            for found in (each for text in texts for each in shortened.finditer(text)):
                if line.startswith(found[1]):
                    yield len(found[0]), re.escape(found[0])


@lru_cache(maxsize=1024)
def _any_spelling(character: str) -> str:
    if not _NOT_PLAIN.match(character):
        return character
    spellings = sorted({*_spellings(character), f"\\{character}"}, key=len, reverse=True)
    return f"(?>{'|'.join(map(re.escape, spellings))})"


def _placeholders(named: Mapping[str, Any], names: Set[str]) -> dict[str, Any]:
    return {
        name: dict(_ERASED if named[name] == _ERASED else _HIDDEN) for name in named.keys() & names
    }


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple | set | frozenset):
        items: Iterable[object] = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def _spellings(value: object) -> set[str]:
    if isinstance(value, bytes):
        return {repr(value)[2:-1], value.hex(), *_spellings(value.decode(errors="replace"))}
    text = str(value)
    raw = text.encode(errors="replace")
    escaped = repr(text)[1:-1], json.dumps(text)[1:-1], repr(raw)[2:-1]
    return {text, *escaped, quote(raw), quote(raw, safe=""), quote_plus(raw)}
