"""Stored values on a database or a connection whose encoding is not UTF-8.

The server refuses a character that either of them lacks, so values travel there as ASCII.
"""

import base64
import json
from collections.abc import Sequence
from typing import Any

from ...core.json_text import VALUE_COLUMNS, in_ascii
from ..sql import Query, Rows

_parse_row = json.JSONDecoder(object_pairs_hook=lambda pairs: [cell for _, cell in pairs]).decode


def asyncpg_in_utf8(connection: Any) -> bool:
    """Whether both this connection and its database are."""
    settings = connection.get_settings()
    return are_utf8(settings.server_encoding, settings.client_encoding)


def are_utf8(*encodings: str) -> bool:
    # A pooler reports the name as its client wrote it, and asyncpg writes 'utf-8'.
    return all(name.strip("'").replace("-", "").upper() == "UTF8" for name in encodings)


def with_ascii_values(table: Rows) -> Rows:
    """Other columns hold ASCII already, or plain text, which an escape would change."""
    escaped = {
        name: [text and in_ascii(text) for text in cells]
        for name, cells in table.columns.items()
        if name in VALUE_COLUMNS
    }
    return Rows(**table.columns | escaped)


def packed(query: Query) -> Query:
    """The same query with each row as one ASCII text, whatever other connections have stored."""
    row = "encode(convert_to(to_json(answer)::text, 'UTF8'), 'base64')"
    return Query(f"WITH answer AS ({query.sql}) SELECT {row} FROM answer", **query.parameters)


def unpacked(rows: Sequence[Any]) -> list[Any]:
    """The rows of a query, from the answer to its `packed` form."""
    return [_parse_row(base64.b64decode(text).decode()) for (text,) in rows]
