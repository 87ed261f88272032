"""Whether a job's texts hold what a search asks for."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

from . import history, keys
from .model import Content

# Numbers stay as they were written.
_parse_as_text = json.JSONDecoder(parse_int=str, parse_float=str).decode
_SYNTAX = frozenset('{}[],:" ')
_ESCAPE = re.compile(r"\\(?:u....|.)")
_CONSTANTS = {True: "true", False: "false", None: "null"}


def folded(text: str) -> str:
    """Text without its letter case. Turkish's two kinds of i count as one."""
    if text.isascii():
        return text.lower()
    composed = unicodedata.normalize("NFC", text)
    return (
        composed.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i")
        .casefold()
        .replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    )


def untagged(value: Any) -> Any:
    """Stored JSON without its tags: a UUID is its text, a tuple a list, an instance its fields."""
    if isinstance(value, list):
        return list(map(untagged, value))
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and next(iter(value)).startswith("$"):
        [body] = value.values()
        if isinstance(body, dict):
            # Beside its fields, a model may note which of them were set.
            body = {name: item for name, item in body.items() if name != "$unset"}
        return untagged(body)
    return {name: untagged(item) for name, item in value.items()}


class Texts(NamedTuple):
    """What a search reads of a job, by the names of `JobRow`."""

    id: int
    task: int
    state: int
    arguments: str
    metadata: str | None
    history: str | None
    unique_key: str | None
    idempotency_key: str | None
    group_key: str | None


class Matcher:
    """Decides a search. `secrets` names, for each task, the arguments that count as absent."""

    def __init__(self, content: Content, secrets: Mapping[int, Set[str]]) -> None:
        self._content = content
        self._secrets = secrets
        self._keys = None if content.key is None else set(keys.spellings(content.key))
        self._metadata = set(content.metadata)
        self._text = None if content.search is None else folded(content.search)
        # Such text is in JSON, outside its escapes, only if it is in a string or a number.
        self._is_plain = _SYNTAX.isdisjoint(self._text or "")

    def matches(self, job: Texts) -> bool:
        secret = self._secrets[job.task]
        if self._keys is not None:
            is_shown = keys.shown_key(job.unique_key, has_secrets=bool(secret)) is not None
            if self._keys.isdisjoint((job.idempotency_key, job.unique_key if is_shown else None)):
                return False
        if self._metadata and not json.loads(job.metadata or "{}").items() >= self._metadata:
            return False
        if self._content.where:
            named = json.loads(job.arguments)
            if not all(
                name in named
                and name not in secret
                and any(_same(untagged(named[name]), value) for value in values)
                for name, values in self._content.where
            ):
                return False
        if (wanted := self._text) is None:
            return True
        # A shortcut for the usual case, which spares parsing.
        is_plain = self._is_plain and not secret and '"$' not in job.arguments
        if is_plain and wanted in _ESCAPE.sub('"', job.arguments).lower():
            return True
        return any(wanted in folded(text) for text in _texts(job, secret) if text)


def _same(stored: Any, value: Any) -> bool:
    """Equality, except that true is not 1."""
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(_same, stored, value))
    if isinstance(stored, dict) and isinstance(value, dict):
        return stored.keys() == value.keys() and all(_same(stored[k], value[k]) for k in stored)
    return bool(stored == value) and isinstance(stored, bool) == isinstance(value, bool)


def _texts(job: Texts, secret: Set[str]) -> Iterator[str | None]:
    """Everything that `search` looks at."""
    for name, value in _parse_as_text(job.arguments).items():
        if name not in secret:
            yield name
            yield from _leaves(untagged(value))
    # A key that was made from the arguments says nothing more than they do, and may hold a secret.
    yield keys.shown_key(job.unique_key, has_secrets=True)
    yield keys.shown_key(job.idempotency_key)
    yield keys.shown_key(job.group_key)
    yield history.error_in(job.history, job.state)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield _CONSTANTS[value]
