"""Cron expressions, with the syntax and the daylight-saving rules of Debian's cron.

It also reads `L`, `LW` and `#`, which Debian's lacks.
"""

import calendar
import re
import reprlib
import zoneinfo
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from .errors import InvalidType, InvalidValue, did_you_mean
from .options import expected
from .zones import standard_zone

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_NTH_WEEKDAY = re.compile(r"(?P<day>\w+?)(?:#(?P<nth>\w*)|l)", re.ASCII)
_LONGEST_EXPRESSION = 1000
# The rarest schedule, 29 February on one day of the week, can take 40 years to come round.
_DAYS_SEARCHED = 41 * 366
# Late enough for every zone to be following its standing rule.
_TRIAL_MOMENT = datetime(2100, 1, 1, tzinfo=UTC)
_MINUTE = timedelta(minutes=1)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class _Field:
    """One field of a cron expression, and the values that it allows."""

    title: str
    least: int
    most: int
    names: tuple[str, ...] = ()
    other_forms: tuple[str, ...] = ()

    def parse(self, text: str) -> tuple[str, set[int | str]]:
        """The field in its normal spelling, and the values that it allows.

        A day that depends on the month is given by its spelling: `L`, `LW`, `5L` or `2#2`.
        """
        terms = [self._term(term) for term in text.split(",")]
        values = {value for _, allowed in terms for value in allowed}
        return ",".join(spelling for spelling, _ in terms), values

    def _term(self, text: str) -> tuple[str, Iterable[int | str]]:
        if relative := self._relative_day(text):
            return relative, [relative]
        term = _TERM.fullmatch(text)
        if term is None:
            raise InvalidValue(f"the {self.title} {text!r} is not like {self._forms}")
        first, last, spelling = self.least, self.most, "*"
        if term["first"]:
            first = self._value(term["first"])
            if term["last"]:
                last = self._value(term["last"])
            elif not term["step"]:
                last = first
            if self is _WEEKDAY and last == 0 < first:  # As in fri-sun.
                last = 7
            if self is _WEEKDAY and first == last == 7:
                first = last = 0
            if last < first:
                raise InvalidValue(
                    f"the {self.title} range {text!r} runs backwards; "
                    f"write {first}-{self.most},{self.least}-{last}"
                )
            spelling = str(first) if first == last else f"{first}-{last}"
        step = int(term["step"] or 1)
        longest = self.most - self.least + 1
        if not 1 <= step <= longest:
            raise InvalidValue(
                f"the {self.title} step in {text!r} must be from 1 to {longest}; "
                "for other intervals, use every="
            )
        return spelling if step == 1 else f"{spelling}/{step}", range(first, last + 1, step)

    def _relative_day(self, text: str) -> str | None:
        if self is _DAY_OF_MONTH and text in ("l", "lw"):
            return text.upper()
        term = _NTH_WEEKDAY.fullmatch(text) if self is _WEEKDAY else None
        if term is None:
            return None
        weekday = self._value(term["day"]) % 7
        if term["nth"] in (None, "l"):
            return f"{weekday}L"
        if term["nth"] not in ("1", "2", "3", "4", "5"):
            raise InvalidValue(
                f"the number after # in {text!r} must be from 1 to 5; "
                f"for the last of the month, write {weekday}L"
            )
        return f"{weekday}#{term['nth']}"

    @property
    def _forms(self) -> str:
        return ", ".join(("*", "5", "1-5", "1,3", *self.other_forms)) + " or */2"

    def _value(self, text: str) -> int:
        if text.isdigit() and self.least <= int(text) <= self.most:
            return int(text)
        for value, name in enumerate(self.names, self.least):
            if len(text) >= 3 and name.startswith(text):
                return value
        allowed = f"from {self.least} to {self.most}" + (" or a name" if self.names else "")
        hint = did_you_mean(text, self.names)
        if self.other_forms and not hint and not text.isdigit():
            hint = f"; a whole term may also be {' or '.join(self.other_forms)}"
        raise InvalidValue(f"the {self.title} must be {allowed}, not {text!r}{hint}")


_DAY_OF_MONTH = _Field("day of the month", 1, 31, other_forms=("L", "LW"))
_WEEKDAY = _Field("day of the week", 0, 7, tuple(_WEEKDAYS.split()), ("tue#2", "5L"))
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _DAY_OF_MONTH,
    _Field("month", 1, 12, tuple(_MONTHS.split())),
    _WEEKDAY,
)


class Cron:
    """A schedule: five crontab fields, or a nickname such as `@daily`, in a time zone.

    A job at fixed times runs once when the clocks repeat its time, and right after the change
    when they skip it. One whose minute or hour starts with `*` just follows the clock.

    Raises `InvalidValue` for an expression that is malformed or never fires and for an unknown
    zone, and `InvalidType` for anything that is not an expression or a zone.
    """

    def __init__(self, expression: str, timezone: str | tzinfo = "UTC") -> None:
        if not isinstance(expression, str):
            raise InvalidType(expected("cron", "a string such as '0 3 * * *'", expression))
        self._zone = _find_zone(timezone)
        try:
            fields = map(_Field.parse, _FIELDS, _split(expression))
            self._spellings, values = zip(*fields, strict=True)
        except InvalidValue as error:
            raise InvalidValue(f"cannot read cron={reprlib.repr(expression)}: {error}") from None
        minutes, hours, self._days, self._months, weekdays = values
        self._minutes, self._hours = sorted(minutes), sorted(hours)
        self._weekdays = {0 if weekday == 7 else weekday for weekday in weekdays}
        minute, hour, day, _, weekday = (text.startswith("*") for text in self._spellings)
        self._follows_clock = minute or hour
        self._needs_both_days = day or weekday
        self.next_after(_TRIAL_MOMENT)

    def __str__(self) -> str:
        return f"{' '.join(self._spellings)} {self._zone}"

    def next_after(self, moment: datetime) -> datetime:
        """The first tick later than a moment, in UTC. Raises `InvalidValue` if it has no zone."""
        if moment.utcoffset() is None:
            raise InvalidValue(expected("the moment", "a datetime with a time zone", moment))
        moment = moment.astimezone(UTC)
        # If the clocks are about to go back, times that they have already shown will come again.
        start = min(self._clock_at(moment), self._clock_at(moment + _DAY) - _DAY)
        later: list[datetime] = []
        for shown in self._clock_times_from(start):
            ticks = self._ticks_at(shown)
            later += (tick for tick in ticks if tick > moment)
            if ticks and ticks[0] > moment:
                return min(later)
        raise InvalidValue(
            f"the cron schedule '{self}' never fires: its months have no such day, "
            "or the clocks always skip that time"
        )

    def _clock_at(self, moment: datetime) -> datetime:
        return moment.astimezone(self._zone).replace(tzinfo=None, fold=0)

    def _clock_times_from(self, start: datetime) -> Iterator[datetime]:
        first_day = start.toordinal()
        for day in map(date.fromordinal, range(first_day, first_day + _DAYS_SEARCHED)):
            if self._fires_on(day):
                earliest = (start.hour, start.minute) if day == start.date() else (0, 0)
                for hour in self._hours:
                    for minute in self._minutes:
                        if (hour, minute) >= earliest:
                            yield datetime.combine(day, time(hour, minute))

    def _fires_on(self, day: date) -> bool:
        if day.month not in self._months:
            return False
        in_month, in_week = _values_for(day)
        matches = bool(in_month & self._days), bool(in_week & self._weekdays)
        return all(matches) if self._needs_both_days else any(matches)

    def _ticks_at(self, shown: datetime) -> list[datetime]:
        moments = self._moments_showing(shown)
        if self._follows_clock:
            return moments
        while not moments:
            shown += _MINUTE
            moments = self._moments_showing(shown)
        return moments[:1]

    def _moments_showing(self, shown: datetime) -> list[datetime]:
        """When the zone's clocks show this time: never if they skip it, twice if they repeat it."""
        readings = {shown.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
        return sorted(moment for moment in readings if self._clock_at(moment) == shown)


def _values_for(day: date) -> tuple[set[int | str], set[int | str]]:
    """Each value that means this day: as a day of the month, and as a day of the week."""
    weekday = day.isoweekday() % 7
    days_left = calendar.monthrange(day.year, day.month)[1] - day.day
    in_month: set[int | str] = {day.day}
    in_week: set[int | str] = {weekday, f"{weekday}#{(day.day + 6) // 7}"}
    if days_left == 0:
        in_month.add("L")
    # After a Friday, the month may still have a weekend.
    if 1 <= weekday <= 5 and days_left <= (2 if weekday == 5 else 0):
        in_month.add("LW")
    if days_left < 7:
        in_week.add(f"{weekday}L")
    return in_month, in_week


def _split(expression: str) -> list[str]:
    if len(expression) > _LONGEST_EXPRESSION:
        raise InvalidValue(f"it is longer than {_LONGEST_EXPRESSION} characters")
    text = re.sub(r"\s*,\s*", ",", expression.strip().lower())
    if text.startswith("@") and text not in _NICKNAMES:
        raise InvalidValue(
            f"the nicknames are {', '.join(_NICKNAMES)}{did_you_mean(text, _NICKNAMES)}"
        )
    fields = _NICKNAMES.get(text, text).split()
    if len(fields) != len(_FIELDS):
        titles = ", ".join(field.title for field in _FIELDS)
        raise InvalidValue(
            f"it needs five fields ({titles}), not {len(fields)}; for seconds, use every="
            + did_you_mean(text, _NICKNAMES)
        )
    return fields


def _find_zone(zone: object) -> tzinfo:
    if isinstance(zone, tzinfo) and (standard := standard_zone(zone)):
        return standard
    if not isinstance(zone, str):
        what = "a name such as 'Europe/Paris', a ZoneInfo or a datetime.timezone"
        raise InvalidType(expected("timezone", what, zone))
    name = zone.strip().replace(" ", "_")
    if name.upper() == "UTC":
        return UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = sorted(zoneinfo.available_timezones())  # Slow, so only after a miss.
    for key in known:
        if key.lower() == name.lower():
            return zoneinfo.ZoneInfo(key)
    cities = [key for key in known if key.lower().endswith(f"/{name.lower()}")]
    hint = f" (did you mean {cities[0]!r}?)" if cities else did_you_mean(name, known)
    if not known:
        hint = "; this system has no time zone data, so install the package tzdata"
    raise InvalidValue(expected("timezone", "a name such as 'Europe/Paris'", zone) + hint)
