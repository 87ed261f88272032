"""Which jobs a request is about. Lists and changes read the same parameters in the same way."""

from dataclasses import replace
from datetime import datetime

from ...api import criteria, selection
from ...core.model import JobFilter, to_datetime
from ...engine.session import Session
from . import as_of
from .parameters import Parameters

NAMES = ("ids", *selection.Filters.__annotations__, "parent")


async def read(session: Session, given: Parameters) -> JobFilter:
    shown = as_of.quoted(given)

    def moment(name: str) -> datetime | str | None:
        """Under `as_of`, "1h" counts from then, or `until` would take in more jobs meanwhile."""
        text = given.text(name)
        if text is None or shown is None:
            return text
        return to_datetime(criteria.moment(name, text, shown.time))

    filters = selection.Filters(
        task=given.text("task"),
        state=given.listed("state"),
        group=given.text("group"),
        search=given.text("search"),
        where=given.all("where"),
        metadata=given.all("metadata"),
        key=given.text("key"),
        since=moment("since"),
        until=moment("until"),
    )
    wanted = await selection.job_filter(session, filters, given.numbers("ids"))
    return replace(wanted, parent=given.number("parent"))
