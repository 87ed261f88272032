"""The two spellings of a stored value: JSON in UTF-8, and the same JSON in ASCII.

Values are arguments, results, checkpoints and the payloads of signals. Either spelling may be found
in a store, so their texts are never compared. Keys and names are compared, and are always ASCII.
"""

import json
import re
from collections.abc import Iterator, Sequence

VALUE_COLUMNS = ("arguments", "result", "checkpoint", "payload")

# UTF-8 cannot hold a surrogate, and SQLite's UTF-16 loses the last two. The others control a
# terminal, end a line or reorder one, for whoever reads the tables by hand.
_ALWAYS_ESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")
# As far as its string has no escape, so that a text of many words is one match.
_OUTSIDE_ASCII = re.compile(r'[^\0-\x7f][^"\\]*')
_unescaped = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def dumps(data: object) -> str:
    """JSON's own types as a stored value. It has no spaces, which searches rely on."""
    return in_utf8(_unescaped(data))


def in_utf8(text: str) -> str:
    """JSON that was written with `ensure_ascii=False`, as it is stored."""
    return _ALWAYS_ESCAPED.sub(_escape, text)


def in_ascii(text: str) -> str:
    """The same JSON for a database or a connection that is not in UTF-8."""
    return text if text.isascii() else _OUTSIDE_ASCII.sub(_escape, text)


def size(text: str | None) -> int:
    """The bytes of a stored text."""
    if text is None:
        return 0
    return len(text) if text.isascii() else len(text.encode())


def sizes(texts: Sequence[str]) -> Iterator[int]:
    """The `size` of each, with no call of Python code if all are ASCII."""
    return map(len if all(map(str.isascii, texts)) else size, texts)


def _escape(found: re.Match[str]) -> str:
    return json.dumps(found[0])[1:-1]
