"""From values to stored text."""

import json
import math
import re
from collections.abc import Callable, Iterable
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any

from ..core import json_text
from ..core.errors import NotStorable
from ..core.standard import standard
from .advice import advice
from .classes import Classes
from .tags import COLLECTION_TAGS, PAIRS_TAG, SCALARS, FieldNames, Refusal

MOST_BYTES = 1024 * 1024
MOST_LEVELS = 100

_TOO_LARGE = "passes the limit of 1 MiB of JSON; store the data elsewhere and pass its id"
_TOO_DEEP = f"is nested more than {MOST_LEVELS} levels deep, or contains itself"
# Python can be set to refuse decimal integers of over 640 digits, which is a little more than this.
_MOST_DECIMAL_BITS = 2000
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_LONGEST_PATH = 8


def _reusable_encoder(*, ensure_ascii: bool) -> Callable[[Any, int], Iterable[str]]:
    """A function of a value and an indentation of 0, which gives the pieces of its JSON.

    `JSONEncoder` builds its C encoder anew for each value, which slows bulk enqueues by a tenth.
    That encoder is private to CPython, so the public way stands in if it is missing or changes.
    """
    public = json.JSONEncoder(
        separators=(",", ":"), ensure_ascii=ensure_ascii, check_circular=False, allow_nan=False
    )
    try:
        from _json import make_encoder

        quote = encode_basestring_ascii if ensure_ascii else encode_basestring
        return make_encoder(None, public.default, quote, None, ":", ",", False, False, False)
    except (ImportError, TypeError):
        return lambda value, _: [public.encode(value)]


_ascii_chunks = _reusable_encoder(ensure_ascii=True)
_unescaped_chunks = _reusable_encoder(ensure_ascii=False)


def encode_value(value: object, what: str, classes: Classes | None = None) -> str:
    """The text to store for plain data and these classes. Raises `NotStorable`, naming `what`."""
    try:
        return write(value, classes, MOST_LEVELS)
    except Refusal as refusal:
        raise not_storable(what, refusal) from None


def write(value: object, classes: Classes | None, levels: int) -> str:
    """One line of JSON, which UTF-8 can hold. Raises `Refusal`."""
    writer = _Writer(classes)
    plain = writer.plain(value, levels)
    if writer.is_ascii:
        text = "".join(_ascii_chunks(plain, 0))
        size = len(text)
    else:
        text = json_text.in_utf8("".join(_unescaped_chunks(plain, 0)))
        size = json_text.size(text)
    if size > MOST_BYTES:
        raise Refusal(_TOO_LARGE)
    return text


def not_storable(what: str, refusal: Refusal) -> NotStorable:
    """The error for users, with the path to the part that was refused."""
    path = "".join(map(_step, refusal.path[::-1][:_LONGEST_PATH]))
    if len(refusal.path) > _LONGEST_PATH:
        path += "..."
    subject = f"the value at {path}" if path else "it"
    return NotStorable(f"{what} cannot be stored: {subject} {refusal}")


def _step(key: object) -> str:
    # Errors are logged, and a key that does not look like a field's name may be private data.
    shown = isinstance(key, int) or (isinstance(key, str) and key.isidentifier() and len(key) < 32)
    return f"[{key!r}]" if shown else "[...]"


class _Writer:
    """Turns one value into JSON's types, copying only the containers that have to change.

    `room` is what is left of the size limit, after a low estimate of each part so far. So a huge
    value, or a small one whose shared parts would multiply, is refused before any text is made.
    """

    __slots__ = ("classes", "is_ascii", "room")

    def __init__(self, classes: Classes | None) -> None:
        self.classes = classes
        self.room = MOST_BYTES
        self.is_ascii = True

    def plain(self, value: Any, levels: int) -> Any:
        kind, tag = type(value), None
        entries: Iterable[tuple[Any, Any]]
        if kind is dict:
            # Each entry has two quotes, a colon, a comma, and a value of a character or more.
            size = 5 * len(value)
            if size > self.room:
                raise Refusal(_TOO_LARGE)
            for key in value:
                if type(key) is not str or not (key.isascii() or self._survives(key)):
                    return self._pairs(value, levels)
                size += len(key)
            if len(value) == 1 and key[:1] == "$":
                return self._pairs(value, levels)
            entries = value.items()
        elif kind is list:
            size = 2 * len(value)
            entries = enumerate(value)
        elif self.classes and (record := self.classes.records.get(kind)):
            tag, dump = record
            value = dump(value)
            if len(value) == 1:  # It may look like a tag.
                return {tag: self.plain(value, levels)}
            # The names of fields need no checking.
            size = len(tag) + 5 * len(value)
            entries = value.items()
        else:
            return self._other(value, levels)
        if not levels:
            raise Refusal(_TOO_DEEP)
        room = self.room - size
        if room < 0:
            raise Refusal(_TOO_LARGE)
        result = value
        try:
            for key, item in entries:
                # The commonest scalars are passed here, since a call for each costs more than JSON.
                kind = type(item)
                if kind is str and item.isascii():
                    room -= len(item)
                    if room < 0:
                        raise Refusal(_TOO_LARGE)
                elif not (
                    (kind is int and item.bit_length() < 65)
                    or (kind is float and item - item == 0.0)  # Finite, with no call.
                    or kind is bool
                    or item is None
                    or kind is FieldNames
                ):
                    self.room = room
                    changed = self.plain(item, levels - 1)
                    room = self.room
                    if changed is not item:
                        if result is value:
                            result = value.copy()
                        result[key] = changed
        except Refusal as refusal:
            refusal.path.append(key)
            raise
        self.room = room
        return result if tag is None else {tag: result}

    def _other(self, value: Any, levels: int) -> Any:
        kind = type(value)
        if kind is str:
            self._spend(len(value))
            if not (value.isascii() or self._survives(value)):
                raise Refusal("has two surrogates in a row, which would come back as one character")
            return value
        if kind is int and value.bit_length() <= _MOST_DECIMAL_BITS:
            self._spend(value.bit_length() // 4)
            return value
        if kind is bool or value is None or (kind is float and math.isfinite(value)):
            return value
        if scalar := SCALARS.get(kind):
            if kind is bytes and len(value) > self.room:
                raise Refusal(_TOO_LARGE)
            body = scalar.dump(value)
            if type(body) is not str or not body.isascii():
                return {scalar.tag: self.plain(body, 1)}
            self._spend(len(body))
            return {scalar.tag: body}
        if tag := COLLECTION_TAGS.get(kind):
            if len(value) > self.room:
                raise Refusal(_TOO_LARGE)
            return {tag: self.plain(list(value), levels)}
        if self.classes and (known := self.classes.for_type(kind)):
            tag, shape = known
            self._spend(len(tag))
            return {tag: self.plain(shape.dump(value), levels)}
        if (same := standard(value)) is not value:
            return self.plain(same, levels)
        raise Refusal(f"is of type {kind.__qualname__}, {advice(kind, self.classes is not None)}")

    def _pairs(self, value: dict[Any, Any], levels: int) -> Any:
        """A dict whose keys JSON would change, or that would be mistaken for a tag."""
        if not levels:
            raise Refusal(_TOO_DEEP)
        self._spend(6 * len(value))
        pairs = []
        for key, item in value.items():
            try:
                pairs.append([self.plain(key, levels - 1), self.plain(item, levels - 1)])
            except Refusal as refusal:
                refusal.path.append(key if isinstance(key, str) else ...)
                raise
        # Keys of a library's own kind of string have become plain.
        if all(type(key) is str for key, _ in pairs) and (len(pairs) > 1 or pairs[0][0][:1] != "$"):
            return dict(pairs)
        return {PAIRS_TAG: pairs}

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise Refusal(_TOO_LARGE)

    def _survives(self, text: str) -> bool:
        """For a text that is not ASCII."""
        self.is_ascii = False
        try:
            # Only a surrogate makes this fail, and it is several times as fast as the search.
            text.encode()
        except UnicodeEncodeError:
            return not _SURROGATE_PAIR.search(text)
        return True
