"""Which jobs a request is about. Lists and changes read the same parameters in the same way."""

from dataclasses import replace

from ...api import selection
from ...core.model import JobFilter
from ...engine.session import Session
from .parameters import Parameters

NAMES = ("ids", "task", "state", "group", "parent")


async def read(session: Session, given: Parameters) -> JobFilter:
    filters = selection.Filters(
        task=given.text("task"), state=given.listed("state"), group=given.text("group")
    )
    wanted = await selection.job_filter(session, filters, given.numbers("ids"))
    return replace(wanted, parent=given.number("parent"))
