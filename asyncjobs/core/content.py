"""Whether a job's texts hold what a search asks for."""

import json
import unicodedata
from collections.abc import Iterator, Set
from typing import Any

from . import history, keys
from .model import Content, JobRow

# Numbers stay as they were written.
_parse_as_text = json.JSONDecoder(parse_int=str, parse_float=str).decode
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


def matches(job: JobRow, content: Content, secret: Set[str]) -> bool:
    """`secret` names the arguments that count as absent."""
    unique_key = keys.shown_key(job.unique_key, has_secrets=bool(secret))
    if content.key is not None:
        visible = {job.idempotency_key, None if unique_key is None else job.unique_key}
        if visible.isdisjoint(keys.spellings(content.key)):
            return False
    if content.metadata and not json.loads(job.metadata or "{}").items() >= set(content.metadata):
        return False
    if content.where:
        named = json.loads(job.arguments)
        if not all(
            name in named
            and name not in secret
            and any(_same(untagged(named[name]), value) for value in values)
            for name, values in content.where
        ):
            return False
    if content.search is None:
        return True
    wanted = folded(content.search)
    return any(wanted in folded(text) for text in _texts(job, unique_key, secret) if text)


def _same(stored: Any, value: Any) -> bool:
    """Equality, except that true is not 1."""
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(_same, stored, value))
    if isinstance(stored, dict) and isinstance(value, dict):
        return stored.keys() == value.keys() and all(_same(stored[k], value[k]) for k in stored)
    return bool(stored == value) and isinstance(stored, bool) == isinstance(value, bool)


def _texts(job: JobRow, unique_key: str | None, secret: Set[str]) -> Iterator[str | None]:
    """Everything that `search` looks at."""
    for name, value in _parse_as_text(job.arguments).items():
        if name not in secret:
            yield name
            yield from _leaves(value)
    # A key that was made from the arguments says nothing more than they do.
    yield None if unique_key == job.unique_key else unique_key
    yield keys.shown_key(job.idempotency_key)
    yield keys.shown_key(job.group_key)
    yield history.last_error(job) if job.history else None


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield _CONSTANTS[value]
