"""Lists that may be too long to hold, printed a page at a time."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from ..api.as_json import as_json
from . import terminal

_LONGEST_CELL = 120

Entry = dict[str, Any]


class Listing:
    """Prints pages of entries as one table, or as one JSON array."""

    def __init__(self, header: Sequence[str], wants_json: bool) -> None:
        self._header = header
        self._wants_json = wants_json
        self._has_begun = False

    def add(self, page: Sequence[Entry], as_row: Callable[[Entry], Sequence[object]]) -> None:
        if self._wants_json:
            entries = ",\n".join(map(as_json, page))
            print(",\n" if self._has_begun else "[\n", entries, sep="", end="")
        else:
            terminal.table([*([] if self._has_begun else [self._header]), *map(as_row, page)])
        self._has_begun = True

    def end(self, if_empty: str) -> None:
        if self._wants_json:
            print("\n]" if self._has_begun else "[]")
        elif not self._has_begun:
            terminal.note(if_empty)


def arguments_cell(arguments: object) -> str:
    return shortened(json.dumps(arguments, ensure_ascii=False), _LONGEST_CELL // 2)


def shortened(text: str, length: int = _LONGEST_CELL) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
