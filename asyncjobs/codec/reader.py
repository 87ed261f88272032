"""From stored text to values, and to the canonical text that unique keys are made of."""

import json
from collections.abc import Callable
from typing import Any

from .classes import Classes
from .tags import (
    CLASS_TAG,
    COLLECTION_TAGS,
    PAIRS_TAG,
    SCALARS,
    UNSET_FIELDS,
    Refusal,
    has_tag,
)

_LOADERS: dict[str, Callable[[Any], Any]] = {
    PAIRS_TAG: dict,
    **{tag: kind for kind, tag in COLLECTION_TAGS.items()},
    **{scalar.tag: scalar.load for scalar in SCALARS.values()},
}
_UNORDERED_TAGS = (PAIRS_TAG, COLLECTION_TAGS[set], COLLECTION_TAGS[frozenset])

Parser = Callable[[str], tuple[Any, int]]

canonical_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def _parser(on_tag: Callable[[str, Any], Any]) -> Parser:
    def on_object(found: dict[str, Any]) -> Any:
        if len(found) == 1:
            (key,) = found
            if key[:1] == "$":
                return on_tag(key, found[key])
        return found

    return json.JSONDecoder(object_hook=on_object).raw_decode


def _without_bookkeeping(tag: str, body: Any) -> Any:
    if tag.startswith(CLASS_TAG) and isinstance(body, dict):
        body.pop(UNSET_FIELDS, None)
    return body


def _restore_or_keep(tag: str, body: Any) -> Any:
    if tag not in _LOADERS:
        return _without_bookkeeping(tag, body)
    try:
        return _LOADERS[tag](body)
    except Exception:  # Such as a zone unknown here, or a set of dataclasses that are now dicts.
        return body


def _normalise(tag: str, body: Any) -> Any:
    if tag in _UNORDERED_TAGS:
        body.sort(key=canonical_json)
    return {tag: _without_bookkeeping(tag, body)}


parse_untagged: Parser = json.JSONDecoder().raw_decode
_parse_leniently = _parser(_restore_or_keep)
_parse_normalised = _parser(_normalise)


def strict_parser(classes: Classes) -> Parser:
    """A parser that restores these classes, and raises `Refusal` for what it cannot restore."""

    def restore(tag: str, body: Any) -> Any:
        load = _LOADERS.get(tag) or classes.loaders.get(tag) or classes.loader_for(tag)
        try:
            return load(body)
        except Refusal:
            raise
        except Exception as error:
            # Its message may quote the value, so only its type is passed on.
            name = tag.removeprefix(CLASS_TAG)
            raise Refusal(f"restoring a {name!r} raised {type(error).__name__}") from None

    return _parser(restore)


def decode_value(text: str) -> Any:
    """A stored value, with dataclasses and models as dicts and enum members as their names."""
    return (_parse_leniently if has_tag(text) else parse_untagged)(text)[0]


def normalised(text: str) -> Any:
    """Stored data, still tagged, in a form whose `canonical_json` is the same for equal values."""
    return (_parse_normalised if has_tag(text) else parse_untagged)(text)[0]
