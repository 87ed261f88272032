"""Settings that a library keeps out of logs, such as pydantic's `SecretStr`."""

import sys
from typing import Protocol


class Secret(Protocol):
    """One of pydantic's secret types."""

    def get_secret_value(self) -> object: ...


def revealed(value: object) -> object:
    """What a secret of pydantic or Starlette holds. Any other value is returned as it is."""
    if isinstance(value, getattr(sys.modules.get("starlette.datastructures"), "Secret", ())):
        return str(value)
    reveal = getattr(value, "get_secret_value", None)
    return value if reveal is None else reveal()
