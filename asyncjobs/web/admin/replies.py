"""Replies that hold data, with the headers of every other reply."""

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from ..messages import Reply, text_reply


def data_reply(body: bytes, headers: Mapping[str, str], status: int = 200) -> Reply:
    return replace(text_reply(status, "", headers), body=body)


def json_reply(data: object, status: int = 200) -> Reply:
    """`data` may hold dataclasses and datetimes."""
    body = json.dumps(data, default=_plain).encode() + b"\n"
    return data_reply(body, {"Content-Type": "application/json"}, status)


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else vars(value)
