"""From values to stored text."""

import json
import math
import re
from collections.abc import Callable, Iterable
from itertools import chain, islice
from json.encoder import encode_basestring, encode_basestring_ascii
from operator import countOf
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
# From so many items on, it is cheaper to check them together than one by one.
_MANY = 32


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
    writer = _Writer(classes, _MANY)
    try:
        plain = writer.plain(value, levels)
    except Refusal:
        # Only a walk of one item at a time knows the path to the part that is refused.
        writer = _Writer(classes, MOST_BYTES)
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
    The items of a container that has `many` are taken as a column.
    """

    __slots__ = ("classes", "is_ascii", "many", "room")

    def __init__(self, classes: Classes | None, many: int) -> None:
        self.classes = classes
        self.many = many
        self.room = MOST_BYTES
        self.is_ascii = True

    def plain(self, value: Any, levels: int, one_by_one: bool = False) -> Any:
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
        if len(value) >= self.many and not (one_by_one or tag):
            self.room = room
            return self._as_column(value, levels - 1)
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

    def _as_column(self, container: Any, levels: int) -> Any:
        if type(container) is list:
            return self._column(container, levels)
        items = list(container.values())
        changed = self._column(items, levels)
        return container if changed is items else dict(zip(container, changed, strict=True))

    def _column(self, items: list[Any], levels: int) -> list[Any]:
        """`plain` of each item, or the same list if none changes.

        Items of one type are checked by a few passes in C, which cost half of one pass in Python.
        """
        if not items:
            return items
        kind = type(items[0])
        if _are_all(kind, items):
            if self._need_no_change(kind, items):
                return items
            if kind is list and levels:
                return self._lists(items, levels)
            if kind is dict and levels and self._have_plain_keys(items):
                return self._dicts(items, levels)
            if self.classes and levels and (record := self.classes.records.get(kind)):
                tag, dump = record
                # A body of one field may look like a tag, and too many would fill the memory.
                if 1 < len(dump(items[0])) <= self.room // len(items):
                    bodies = list(map(dump, items))
                    if 1 not in map(len, bodies):
                        self._spend(len(tag) * len(items) + 5 * sum(map(len, bodies)))
                        return [{tag: body} for body in self._dicts(bodies, levels)]
        # The list itself is not stored, so it takes neither room nor a level.
        self.room += 2 * len(items)
        changed: list[Any] = self.plain(items, levels + 1, one_by_one=True)
        return changed

    def _need_no_change(self, kind: type, items: list[Any]) -> bool:
        if kind is str:
            return self._all_survive(items)
        if kind is int:
            return max(map(int.bit_length, items)) < 65
        if kind is float:
            return math.isfinite(sum(items))
        return kind is bool or items[0] is None or kind is FieldNames

    def _all_survive(self, texts: list[str]) -> bool:
        size = sum(map(len, texts))
        if size > self.room:
            raise Refusal(_TOO_LARGE)
        joined = "".join(texts)
        if not (joined.isascii() or self._survives(joined)):
            return False
        self.room -= size
        return True

    def _have_plain_keys(self, dicts: list[dict[Any, Any]]) -> bool:
        """Whether none needs `_pairs`. If so, their room is spent, but for that of the values."""
        lengths = list(map(len, dicts))
        size = 5 * sum(lengths)
        if size > self.room:
            raise Refusal(_TOO_LARGE)
        keys = list(chain.from_iterable(dicts))
        if not _are_all(str, keys) or (1 in lengths and any(key[:1] == "$" for key in set(keys))):
            return False
        if survive := self._all_survive(keys):
            self._spend(size)
        return survive

    def _lists(self, lists: list[list[Any]], levels: int) -> list[Any]:
        self._spend(2 * sum(map(len, lists)))
        items = list(chain.from_iterable(lists))
        changed = self._column(items, levels - 1)
        if changed is items:
            return lists
        rest = iter(changed)
        return [list(islice(rest, len(each))) for each in lists]

    def _dicts(self, dicts: list[dict[str, Any]], levels: int) -> list[Any]:
        """For dicts whose keys need no checking. If they are alike, each key has a column."""
        items = list(chain.from_iterable(map(dict.values, dicts)))
        width = len(dicts[0])
        if len(dicts) < self.many or len(items) != width * len(dicts):
            width = 1
        has_changed = False
        for place in range(width):
            column = items[place::width]
            if (changed := self._column(column, levels - 1)) is not column:
                items[place::width], has_changed = changed, True
        if not has_changed:
            return dicts
        rest = iter(items)
        return [dict(zip(each, rest, strict=False)) for each in dicts]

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


def _are_all(kind: type, items: list[Any]) -> bool:
    return countOf(map(type, items), kind) == len(items)
