"""Stored values as JSON text, cut to a size that neither the app's loop nor a browser notices.

Text needs no task's code, so it also works for arguments that no longer fit their signature, and
a browser cannot round its numbers.
"""

import json

LONGEST_IN_LIST = 200
LONGEST_VALUE = 20_000


def whole(stored: str | None, indent: int | None = 2) -> str | None:
    if stored is None:
        return None
    if len(stored) <= LONGEST_VALUE:
        stored = json.dumps(json.loads(stored), ensure_ascii=False, indent=indent)
    return cut(stored, LONGEST_VALUE)


def in_list(stored: str | None) -> str | None:
    return cut(whole(stored, indent=None))


def cut(text: str | None, longest: int = LONGEST_IN_LIST) -> str | None:
    if text is None or len(text) <= longest:
        return text
    return f"{text[:longest]}… ({len(text) - longest:,} more characters)"
