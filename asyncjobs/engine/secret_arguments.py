"""The arguments that `secret=` names: checking the names, and keeping the values out of sight."""

import hmac
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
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
    spellings = {each for leaf in _leaves(values) for each in _spellings(leaf) if each.strip()}
    found = [each for each in spellings if any(each in text for text in texts)]
    pattern = "|".join(map(_pattern, sorted(found, key=len, reverse=True)))
    return [re.sub(pattern, "[secret]", text) if found else text for text in texts]


def _pattern(spelling: str) -> str:
    escaped = re.escape(spelling)
    return escaped if len(spelling) >= _SHORTEST_INSIDE_WORDS else rf"(?<!\w){escaped}(?!\w)"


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
