"""Jobs and reports as JSON, for the command line and the admin routes alike."""

import json
from datetime import datetime


def as_json(value: object) -> str:
    """JSON in ASCII. `value` may hold dataclasses, and times, which are written in ISO 8601."""
    return json.dumps(value, default=_plain)


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else vars(value)
