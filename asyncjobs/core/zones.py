"""The time zones of date libraries, as the standard library's."""

import re
from contextlib import suppress
from datetime import timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

# Older releases of dateutil tell a zone's name only by the file in its `repr`.
_DATEUTIL_FILE = re.compile(r"tzfile\('(?:.*/zoneinfo/)?([^/].*)'\)")


def standard_zone(zone: tzinfo) -> ZoneInfo | timezone | None:
    """The zone with the same rules, or `None` if it has neither a name nor a fixed offset."""
    if isinstance(zone, timezone):
        return zone
    if name := _name_of(zone):
        with suppress(ZoneInfoNotFoundError, ValueError):
            return ZoneInfo(name)
    offset = zone.utcoffset(None)
    return None if offset is None else timezone(offset)


def _name_of(zone: tzinfo) -> str | None:
    # pytz calls it `zone`.
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if isinstance(name, str):
        return name
    file = _DATEUTIL_FILE.fullmatch(repr(zone))
    return file[1] if file else None
