"""A task as the database knows it."""

from typing import NamedTuple


class TaskRow(NamedTuple):
    """A stored task: what was last registered for it, and what operators and schedules set."""

    id: int
    handle: str
    timeout: int | None = None
    concurrency: int | None = None
    rate_count: int | None = None
    rate_window: int | None = None
    manual: int = 0
    schedule: str | None = None
    verdict: str = "rescue"
    logging: str = "none"
    disabled: int = 0
    last_tick: int | None = None
    next_tick: int | None = None
    scheduled_job: int | None = None
