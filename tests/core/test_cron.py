import random
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
import pytz
from cronsim import CronSim
from dateutil import tz

from asyncjobs.core.cron import Cron
from asyncjobs.core.errors import InvalidType, InvalidValue


def ticks(cron, start, count):
    moment = datetime.fromisoformat(start) if isinstance(start, str) else start
    return [moment := cron.next_after(moment) for _ in range(count)]


def utc_ticks(expression, zone, start, count):
    return [f"{tick:%d %H:%M}" for tick in ticks(Cron(expression, zone), start, count)]


def test_the_next_tick_is_strictly_later_and_in_utc():
    cron = Cron("0 3 * * *", "Asia/Tokyo")
    tick = cron.next_after(datetime.fromisoformat("2027-01-02T02:59:59.999999+09:00"))
    assert (tick, tick.tzinfo) == (datetime(2027, 1, 1, 18, tzinfo=UTC), UTC)
    assert cron.next_after(tick) == tick + timedelta(days=1)
    with pytest.raises(InvalidValue, match="time zone"):
        cron.next_after(datetime(2027, 1, 1))


def test_a_fixed_time_fires_once_when_the_clocks_go_back():
    job = "30 1 * * *", "America/New_York"
    assert utc_ticks(*job, "2027-11-07T00:00Z", 2) == ["07 05:30", "08 06:30"]
    assert utc_ticks(*job, "2027-11-07T06:10Z", 1) == ["08 06:30"]


def test_a_skipped_fixed_time_fires_right_after_the_change():
    found = utc_ticks("15,45 2 * * *", "America/New_York", "2027-03-14T00:00Z", 2)
    assert found == ["14 07:00", "15 06:15"]


def test_a_wildcard_follows_the_clock():
    repeated = utc_ticks("*/30 1 * * *", "America/New_York", "2027-11-07T00:00Z", 5)
    assert repeated == ["07 05:00", "07 05:30", "07 06:00", "07 06:30", "08 06:00"]
    assert utc_ticks("*/30 2 * * *", "America/New_York", "2027-03-14T00:00Z", 1) == ["15 06:00"]


def test_the_two_day_fields_are_alternatives_unless_one_starts_with_a_star():
    start = "2027-01-01T12:00Z"
    assert utc_ticks("0 0 13 * fri", "UTC", start, 2) == ["08 00:00", "13 00:00"]
    assert utc_ticks("0 0 */2 * fri", "UTC", start, 2) == ["15 00:00", "29 00:00"]


def test_the_rarest_schedule_is_found():
    assert ticks(Cron("0 0 29 2 */7"), "2088-03-01T00:00Z", 1)[0].year == 2128


@pytest.mark.parametrize(
    ("expression", "zone", "normal"),
    [
        (" @Daily\n", " utc", "0 0 * * * UTC"),
        ("00,  30\t03 * JAN-March Mon-Fri", UTC, "0,30 3 * 1-3 1-5 UTC"),
        ("5/15 */1 * * 7", "america/new york", "5-59/15 * * * 0 America/New_York"),
        ("0 0 * * fri-sun", ZoneInfo("Europe/Paris"), "0 0 * * 5-7 Europe/Paris"),
        ("0 0 l,lw,1 * Tue#2,friL,7#1,mon#L", UTC, "0 0 L,LW,1 * 2#2,5L,0#1,1L UTC"),
        ("@daily", pytz.timezone("Europe/Paris"), "0 0 * * * Europe/Paris"),
        ("@daily", tz.gettz("Europe/Paris"), "0 0 * * * Europe/Paris"),
        ("@daily", tz.tzoffset(None, 7200), "0 0 * * * UTC+02:00"),
        ("@weekly", timezone(timedelta(hours=2)), "0 0 * * 0 UTC+02:00"),
    ],
)
def test_other_spellings_are_normalised(expression, zone, normal):
    assert str(Cron(expression, zone)) == normal


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "five fields"),
        ("0 0 3 * * *", "not 6"),
        ("daily", "did you mean '@daily'"),
        ("@reboot", "nicknames are"),
        ("60 * * * *", "minute must be from 0 to 59"),
        ("0 0 0 * *", "day of the month must be from 1"),
        ("0 0 * * mondy", "did you mean 'monday'"),
        ("0 22-2 * * *", "write 22-23,0-2"),
        ("*/0 * * * *", "step"),
        ("*/90 * * * *", "every="),
        ("0 0 ? * 1", "is not like"),
        ("1,,2 * * * *", "is not like"),
        ("0 0 * * tue#6", "from 1 to 5; for the last of the month, write 2L"),
        ("0 0 * * tue#", "from 1 to 5"),
        ("0 0 * * L", "may also be tue#2 or 5L"),
        ("0 0 L-2 * *", "may also be L or LW"),
        ("0 0 15W * *", "may also be L or LW"),
        ("0 0 2#2 * *", "is not like"),
        ("0 L * * *", "hour must be"),
        ("0 0 */31 * mon#2", "never fires"),
        ("0 0 30 feb *", "never fires"),
        ("* 2 8-14 3 */7", "never fires"),
        ("1" * 5000, "longer than"),
    ],
)
def test_bad_expressions_are_refused(expression, message):
    with pytest.raises(InvalidValue, match=message):
        Cron(expression, "America/New_York")


@pytest.mark.parametrize("zone", ["Europe/Pariss", "paris"])
def test_an_unknown_zone_gets_the_nearest_name(zone):
    with pytest.raises(InvalidValue, match="did you mean 'Europe/Paris'"):
        Cron("@daily", zone)


@pytest.mark.parametrize("zone", ["", "Europe", "../zone", "a\0b", "x" * 300])
def test_text_that_is_no_zone_is_refused(zone):
    with pytest.raises(InvalidValue, match="timezone must be"):
        Cron("@daily", zone)


@pytest.mark.parametrize("arguments", [(5, "UTC"), ("@daily", None), ("@daily", 2)])
def test_wrong_types_are_refused(arguments):
    with pytest.raises(InvalidType):
        Cron(*arguments)


def random_field(rng, least, most, stars):
    def term():
        first, last = sorted(rng.sample(range(least, most + 1), 2))
        return rng.choice([f"{first}", f"{first}-{last}", f"{first}-{last}/{rng.randint(1, 4)}"])

    if rng.random() < stars:
        return rng.choice(["*", "*", f"*/{rng.randint(2, 7)}"])
    return ",".join(term() for _ in range(rng.randint(1, 2)))


def test_last_and_nth_days_agree_with_cronsim():
    rng = random.Random(0)
    for _ in range(150):
        day = rng.choice(["*", "*", "*/3", "L", "LW", "15,L", "L,LW"])
        nth, last = f"{rng.randint(0, 7)}#{rng.randint(1, 5)}", f"{rng.randint(0, 7)}L"
        weekday = rng.choice(["*", "*/2", nth, last, f"{nth},{last},3"])
        expression = f"0 9 {day} {rng.choice(['*', '2,6', '*/5'])} {weekday}"
        start = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days=rng.randrange(3000))
        expected = list(islice(CronSim(expression, start), 6))
        assert ticks(Cron(expression), start, 6) == expected, (expression, start)


def clock_changes(zone):
    hours = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(365 * 24)]
    offsets = [hour.astimezone(zone).utcoffset() for hour in hours]
    return [hour for n, hour in enumerate(hours) if n and offsets[n] != offsets[n - 1]]


@pytest.mark.parametrize(
    "name",
    ["America/New_York", "Europe/London", "Australia/Sydney", "America/Santiago", "Africa/Cairo"],
)
def test_ticks_agree_with_cronsim_across_clock_changes(name):
    rng, zone = random.Random(name), ZoneInfo(name)
    changes = clock_changes(zone)
    assert len(changes) == 2
    for _ in range(300):
        hours = rng.choice([(0, 3), (0, 3), (0, 23), (22, 23)])
        limits = [(0, 59, 0.3), (*hours, 0.3), (1, 28, 0.8), (1, 12, 0.9), (0, 7, 0.8)]
        expression = " ".join(random_field(rng, *each) for each in limits)
        start = rng.choice(changes) + timedelta(seconds=rng.randint(-3 * 3600, 3600))
        expected = [start]
        for tick in CronSim(expression, start.astimezone(zone)):
            # Started inside a repeated hour, cronsim gives times that have passed.
            if tick.astimezone(UTC) > expected[-1]:
                expected.append(tick.astimezone(UTC))
            if len(expected) > 8:
                break
        assert ticks(Cron(expression, name), start, 8) == expected[1:], (expression, start)
