"""How a job's unique key and idempotency key are stored, and how they are shown."""

import hashlib
import json

from .model import IN_ORDER

_LONGEST_READABLE = 64
_HASHED = "sha256:"


def stored_key(key: str) -> str:
    """A key that the caller gave."""
    # Quoted, so that it is ASCII and differs from any key taken from arguments.
    text = json.dumps(key)
    if len(text) <= _LONGEST_READABLE:
        return text
    return f'"{hashlib.sha256(text.encode()).hexdigest()}'


def shown_key(stored: str | None, *, has_secrets: bool = False) -> str | None:
    """A key as it was given, or its hash if it was long. `has_secrets` speaks of its task."""
    if stored is None:
        return None
    stored = stored.removeprefix(IN_ORDER)
    if stored.startswith('"'):
        return json.loads(stored) if stored.endswith('"') else _HASHED + stored[1:]
    # It was made from the arguments, perhaps before one of them was called secret.
    return None if has_secrets else stored


def spellings(key: str) -> list[str]:
    """How a key may be stored, if it was given or is shown as this text."""
    given = [stored_key(key)]
    if key.isascii() and key.isprintable():
        if key.startswith(_HASHED):
            given.append('"' + key.removeprefix(_HASHED))
        if key.startswith((_HASHED, "{")):
            given.append(key)
    return [*given, *(IN_ORDER + each for each in given)]
