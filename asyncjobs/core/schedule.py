"""When a schedule is due, given when it last was: `cron=`, `every=` and `task.schedule` alike."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from datetime import timezone as fixed_zone
from functools import lru_cache
from typing import NamedTuple, Protocol

from . import options
from .cron import Cron
from .errors import InvalidValue
from .model import SECOND, from_datetime, micros, to_datetime
from .options import Duration


class Timing(NamedTuple):
    """A schedule as it is stored: an expression with its zone, or an interval in microseconds."""

    cron: str | None
    timezone: str | None
    every: int | None


class Schedule(Protocol):
    """The ticks of a schedule, as times in microseconds."""

    @property
    def timing(self) -> Timing:
        """What `from_timing` rebuilds it from."""

    def next_tick(self, last_tick: int) -> int:
        """The first tick after `last_tick`."""

    def caught_up(self, last_tick: int, now: int) -> int:
        """What to keep as the last tick, so that none up to `now` is due again."""


@dataclass(frozen=True)
class CronSchedule:
    """Ticks at the times of a cron expression."""

    cron: Cron

    @property
    def timing(self) -> Timing:
        *fields, zone = str(self.cron).split(" ", 5)
        return Timing(" ".join(fields), zone, None)

    def next_tick(self, last_tick: int) -> int:
        return _next_after(self.cron, last_tick)

    def caught_up(self, last_tick: int, now: int) -> int:
        # A clock that was set back must not repeat a time of day.
        return max(last_tick, now)

    def __str__(self) -> str:
        return str(self.cron)


@dataclass(frozen=True)
class IntervalSchedule:
    """Ticks every so many microseconds."""

    interval: int

    @property
    def timing(self) -> Timing:
        return Timing(None, None, self.interval)

    def next_tick(self, last_tick: int) -> int:
        return last_tick + self.interval

    def caught_up(self, last_tick: int, now: int) -> int:
        # Whole intervals keep the phase, also when the clock was set back.
        return now - (now - last_tick) % self.interval

    def __str__(self) -> str:
        return f"every {self.interval / SECOND:.12g} s"


class ScheduleRow(NamedTuple):
    """A stored schedule. Every text but those of its timing is JSON."""

    task: int
    # `None` for the task's own `cron=` or `every=`.
    schedule_key: str | None
    cron: str | None
    timezone: str | None
    every: int | None
    # 0 until a runner has seen a task's own schedule.
    last_tick: int
    next_tick: int
    scheduled_job: int | None = None
    # 1 while a tick is due and `scheduled_job` has not ended.
    waits: int = 0
    arguments: str = "{}"

    @property
    def timing(self) -> Timing:
        return Timing(self.cron, self.timezone, self.every)

    def is_due(self, now: int) -> bool:
        return bool(self.last_tick) and self.next_tick <= now


def from_options(
    cron: str | None, every: Duration | None, timezone: str | tzinfo | None
) -> Schedule | None:
    """What users' options mean. Raises `InvalidValue` or `InvalidType`."""
    if cron is not None and every is not None:
        raise InvalidValue("one schedule has one timing: give cron= or every=, not both")
    if cron is not None:
        return CronSchedule(Cron(cron, "UTC" if timezone is None else timezone))
    if timezone is not None:
        raise InvalidValue("timezone= says how to read cron=, which is missing")
    if every is not None:
        return IntervalSchedule(max(micros(options.seconds("every", every, positive=True)), 1))
    return None


@lru_cache(maxsize=4096)
def from_timing(timing: Timing) -> Schedule:
    """Raises `InvalidValue` if this machine does not know the zone."""
    cron, name, every = timing
    if every is not None:
        return IntervalSchedule(every)
    assert cron is not None and name is not None
    if name.startswith(("UTC+", "UTC-")):
        return CronSchedule(Cron(cron, datetime.strptime(name, "UTC%z").tzinfo or name))
    return CronSchedule(Cron(cron, name))


def storable_zone(zone: str | tzinfo | None) -> str | tzinfo | None:
    """A fixed zone without the name that it was given, so that its text is its offset."""
    return fixed_zone(zone.utcoffset(None)) if isinstance(zone, fixed_zone) else zone


def restarted(last_tick: int | None, next_tick: int | None, now: int) -> int:
    """The last tick of a schedule whose timing changes. One that is due does not start afresh."""
    return (last_tick or now) if next_tick is not None and next_tick <= now else now


def advanced(schedule: Schedule, last_tick: int, now: int) -> tuple[int, int]:
    """The last and the next tick, once none up to `now` is due."""
    last_tick = schedule.caught_up(last_tick or now, now)
    return last_tick, schedule.next_tick(last_tick)


# The many schedules that fall due together mostly share a few expressions.
@lru_cache(maxsize=4096)
def _next_after(cron: Cron, time: int) -> int:
    return from_datetime(cron.next_after(to_datetime(time)))
