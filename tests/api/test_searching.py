"""Search and filters, in `list`, `retry`, `cancel` and `purge`."""

import asyncio
import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from uuid import UUID

import pytest

import asyncjobs
from asyncjobs import InvalidType, InvalidValue
from asyncjobs.api import criteria
from asyncjobs.core.content import folded
from asyncjobs.core.model import from_datetime
from asyncjobs.store.operations.reports import searching

PADDING = "." * 2000


class Colour(Enum):
    RED = 1


@dataclass
class Parcel:
    weight: int
    label: str


@pytest.fixture
def note(jobs):
    @jobs.task(max_attempts=1)
    async def note(text=None, order=None, padding="", fail=None):
        if fail:
            raise ValueError(fail[::-1])

    return note


async def ids(jobs, **filters):
    return [job.id for job in await jobs.list(limit=10_000, **filters)]


FOUND_BY = {
    "Ada@Example.org": ["ada@EXAMPLE", "  ada@ "],
    "MÜLLER": ["müller", "Mu\u0308ller"],
    "Cafe\u0301": ["CAFÉ"],
    "Nguy\u00ea\u0303n Vi\u00ea\u0323t": ["NGUY\u1ec4N VI\u1ec6T", "nguy\u00ea\u0303n"],
    "Zo\u00eb Rene\u0301e": ["ZO\u00cb RENE\u0301E"],
    "Große Straße": ["STRASSE", "große", "GROẞE STRAS"],
    "WEISS": ["weiß"],
    "Привет, Мир": ["ПРИВЕТ, мир"],
    "οδυσσευς": ["ΟΔΥΣΣΕΥΣ", "ευσ"],
    "\u0130STANBUL": ["istanbul"],
    "Diyarbak\u0131r": ["DIYARBAKIR", "bak\u0131r"],
    "Երևան": ["երևան"],
    "東京タワー": ["京タ"],
    "party 🎉": ["🎉"],
    "\U00010400\U00010401": ["\U00010428"],
    "100% sure": ["%", "0% S"],
    "snake_case": ["_"],
    "wow!": ["!"],
    "C:\\new\\u00fc": ["\\", "c:\\NEW", "\\u00fc"],
    'say "hi"': ['"', '"HI"'],
    "it's; --": ["'", "'s; --"],
    "one\ntwo\0three": ["e\nt", "o\0t"],
    "{[:name]}": [":name", "{["],
    "half \ud83d": ["f \ud83d"],
}


async def test_search_finds_text_in_any_case_and_script_and_takes_it_as_text(jobs, note):
    await note.enqueue_many(
        [{"text": text} for text in ("hi", "Muller", "1000 sure", "snakeXcase")]
    )
    for text, searches in FOUND_BY.items():
        pair = await note.enqueue_many([{"text": text}, {"text": [text], "padding": PADDING}])
        for search in searches:
            assert await ids(jobs, search=search) == [job.id for job in pair], search
    # Neither how JSON is written nor how it escapes is part of the text.
    for search in ('"text"', "u0130", 'text":'):
        assert await ids(jobs, search=search) == []


async def test_search_agrees_with_a_plain_comparison_on_random_text(jobs, note):
    rng = random.Random(1)
    letters = 'sSßẞiI\u0130\u0131üÜ\u03c3ςΣжЖ%_!\\"u0,'
    texts = ["".join(rng.choices(letters, k=5)) for _ in range(400)]
    stored = await note.enqueue_many([{"text": text} for text in texts])
    for _ in range(60):
        search = rng.choice(texts)[1 : rng.randint(2, 4)].swapcase()
        expected = [job.id for job in stored if folded(search) in folded(job.arguments["text"])]
        assert await ids(jobs, search=search) == expected, search


async def test_search_covers_keys_the_group_and_the_error_but_no_traceback(jobs, note):
    unique = await note.using(unique_key="Größe-1").enqueue()
    once = await note.using(idempotency_key="größe-2").enqueue()
    grouped = await note.using(group="GRÖSSE-3").enqueue()
    failed = await note.enqueue(fail="4-eßörg")
    await note.enqueue(order=47110)
    await jobs.run()
    assert await ids(jobs, search="größe") == [unique.id, once.id, grouped.id, failed.id]
    assert await ids(jobs, search="valueerror: ") == [failed.id]
    assert "raise ValueError" in (await jobs.get(failed.id)).history[-1].traceback
    assert await ids(jobs, search="raise ValueError") == []
    assert await ids(jobs, search="4711") == [failed.id + 1]


async def test_where_matches_a_whole_argument_as_given_or_as_typed(jobs, note):
    @jobs.task
    async def ship(order: Parcel | Colour):
        pass

    uuid, day = UUID(int=7), date(2027, 1, 31)
    values = [4711, "4711", 47110, 4711.0, {"order": 4711}, 1, True, None, uuid, day, (1, "é")]
    values += ["Ü_%", "ü_%", ""]
    stored = await note.enqueue_many([{"order": value} for value in values])
    stored += [await note.enqueue("x", 4711, PADDING), await note.enqueue(4711)]
    stored += [await ship.enqueue(Colour.RED), await ship.enqueue(Parcel(3, "b"))]
    for where, places in [
        ({"order": 4711}, [0, 3, 14]),
        ({"order": 4711.0}, [0, 3, 14]),
        ({"order": "4711"}, [1]),
        (" order = 4711 ", [0, 1, 3, 14]),
        ('{"order": "4711"}', [1]),
        (["order=4711", "text=x"], [14]),
        ({"order": {"order": 4711}}, [4]),
        ({"order": 1}, [5]),
        ("order=True", [6]),
        ({"order": None}, [7]),
        ({"order": uuid}, [8]),
        (f"order={uuid}", [8]),
        ("order=2027-01-31", [9]),
        ('{"order": {"$date": "2027-01-31"}}', [9]),
        ({"order": (1, "é")}, [10]),
        ({"order": "Ü_%"}, [11]),
        ("order=", [13]),
        ({"order": Colour.RED}, [16]),
        ({"order": {"label": "b", "weight": 3}}, [17]),
        ({"nothing": 1}, []),
    ]:
        assert await ids(jobs, where=where) == [stored[at].id for at in places], where


async def test_metadata_keys_and_times(database):
    context = {}
    async with asyncjobs.JobQueue(database, metadata=lambda: context) as jobs:

        @jobs.task(unique=True)
        async def once(n):
            pass

        long = "k" * 100
        context.update(user="7", request="é%")
        first = await once.using(unique_key=7).enqueue(1)
        context.update(user="77")
        second = await once.using(unique_key=long, idempotency_key="pay").enqueue(2)
        third = await once.enqueue(3)
        assert await ids(jobs, metadata={"user": 7}) == [first.id]
        assert await ids(jobs, metadata=["user=77", "request=é%"]) == [second.id, third.id]
        for job, keys in [(first, [7, "7"]), (second, [long, "pay"]), (third, [])]:
            for key in [*keys, job.unique_key]:
                assert await ids(jobs, key=key) == [job.id]
        assert await ids(jobs, key="PAY") == []
        assert await ids(jobs, since=second.enqueued_at) == [second.id, third.id]
        assert await ids(jobs, until=second.enqueued_at, since="1h") == [first.id]
        assert await ids(jobs, until=timedelta(hours=1)) == []


async def test_a_search_pages_through_many_stretches_and_lets_other_reads_in(
    jobs, note, monkeypatch
):
    calls = [{"order": n % 997, "padding": PADDING * (n % 61 == 0)} for n in range(6000)]
    stored = await note.enqueue_many(calls)
    wanted = [job.id for job in stored[5::997]]
    assert await ids(jobs, where={"order": 5}) == wanted
    assert await ids(jobs, where={"order": 5}, newest_first=True) == wanted[::-1]
    page = await jobs.list(where={"order": 5}, after=wanted[1], limit=2)
    assert [job.id for job in page] == wanted[2:4]
    page = await jobs.list(where={"order": 5}, after=wanted[4], limit=2, newest_first=True)
    assert [job.id for job in page] == [wanted[3], wanted[2]]
    assert await ids(jobs, search="order") == [job.id for job in stored]
    assert await jobs.list(search="order", limit=0) == []

    monkeypatch.setattr(searching, "_LONGEST", 500)
    monkeypatch.setattr(searching, "_SHORTEST", 500)
    search, reads = asyncio.create_task(jobs.list(search="nowhere")), 0
    while not search.done():
        reads += bool(await jobs.get(wanted[0]))
    assert reads > 4


async def test_a_search_does_not_find_the_names_of_types(jobs, note):
    job = await note.enqueue(order=(date(2027, 1, 31),))
    assert await ids(jobs, search="date") == await ids(jobs, search="tuple") == []
    assert await ids(jobs, search="2027-01-31") == [job.id]


async def test_bulk_changes_take_the_filters(jobs, note):
    first, second, third = [await note.enqueue(order=n, fail=f"{n} on") for n in (1, 2, 3)]
    assert await jobs.cancel(where={"order": 3}) == 1
    await jobs.run()
    assert await jobs.retry(search="NO 2") == 1
    assert [job.state for job in await jobs.list()] == ["failed", "queued", "cancelled"]
    assert await jobs.cancel([second.id], search="nowhere") == 0
    assert await jobs.purge(until="1h") == 0
    assert await jobs.purge(where="order=1", dry_run=True) == 1
    assert await jobs.purge(where="order=1") == 1
    assert await ids(jobs) == [second.id, third.id] != [first.id]


@pytest.mark.parametrize("change", ["retry", "cancel", "purge"])
async def test_a_job_that_stops_matching_before_it_is_locked_is_spared(
    jobs, note, change, monkeypatch
):
    later = note.using(unique_key="k", debounce=3600)
    spared, changed = await later.enqueue(order=1), await note.using(delay=60).enqueue(order=1)

    async def then_changed(store, wanted, scan=searching.scan):
        async for found in scan(store, wanted):
            assert [job for job, _, _ in found] == [spared.id, changed.id]
            await later.enqueue(order=2)
            yield found

    monkeypatch.setattr(searching, "scan", then_changed)
    assert await getattr(jobs, change)(state="delayed", where={"order": 1}) == 1
    assert await ids(jobs, state="delayed") == [spared.id]


async def test_a_secret_is_found_by_no_filter_and_shown_nowhere(database):
    async def login(user, password, padding=""):
        raise ValueError(f"{password} is wrong")

    async with asyncjobs.JobQueue(database) as old, asyncjobs.JobQueue.existing(database) as admin:
        # This one is stored before the argument is called secret, and its key is made of it.
        early = await old.task(login, unique=True, name="login").enqueue("ada", "hunter2")
        for filters in ({"search": "hunter2"}, {"key": early.unique_key}):
            assert await ids(admin, **filters) == [early.id]
        async with asyncjobs.JobQueue(database) as new:
            task = new.task(login, unique=True, name="login", secret="password", max_attempts=1)
            await task.enqueue("bob", "hunter2", PADDING)
            await task.enqueue("eve", {"pin": ["hunter2"]})
            await new.run()
        for filters in (
            {"search": "HUNTER"},
            {"where": {"password": "hunter2"}},
            {"where": 'password={"pin": ["hunter2"]}'},
            {"key": early.unique_key},
        ):
            assert await ids(admin, **filters) == []
            assert await admin.purge(dry_run=True, **filters) == 0
        assert len(await ids(admin, search="is wrong")) == 3
        assert len(await ids(admin, where={"user": "bob"})) == 1
        for job in await admin.list():
            assert "hunter2" not in repr([job.as_dict(), job.arguments, job.unique_key])


async def test_a_job_whose_secret_was_erased_is_still_found_by_its_other_arguments(jobs):
    @jobs.task(secret="password")
    async def login(user, password):
        pass

    job = await login.enqueue(7, "hunter2")
    await jobs.run()
    assert await ids(jobs, where={"user": 7}, state="done") == [job.id]


async def test_as_dict_is_plain_json(jobs):
    @jobs.task
    async def book(day: date):
        return {day}

    queued = await book.using(unique_key="é", group=7).enqueue(date(2027, 1, 31))
    assert (queued.started_at, queued.finished_at, queued.unique_key) == (None, None, "é")
    await jobs.run()
    job = await jobs.get(queued.id)
    assert job.enqueued_at <= job.started_at <= job.finished_at
    plain = job.as_dict()
    assert json.loads(json.dumps(plain)) == plain
    assert plain["arguments"] == {"day": {"$date": "2027-01-31"}}
    assert plain["result"] == {"$set": [{"$date": "2027-01-31"}]}
    assert (plain["state"], plain["unique_key"], plain["group"]) == ("done", "é", "7")
    assert plain["finished_at"] == plain["history"][0]["at"] == job.finished_at.isoformat()


async def test_a_wrong_filter_is_named_and_changes_nothing(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        job = await jobs.task(lambda: None, name="work").enqueue()
        for filters, error, phrase in [
            ({"serach": "x"}, InvalidType, "search"),
            ({"search": " "}, InvalidValue, "search is empty"),
            ({"search": "x" * 3000}, InvalidValue, "limit is 2,000"),
            ({"search": ["x"]}, InvalidType, "search must be a string"),
            ({"where": {}}, InvalidValue, "where is empty"),
            ({"where": "order"}, InvalidValue, "order=4711"),
            ({"where": "order!=1"}, InvalidValue, "NAME=VALUE"),
            ({"where": "{order: 1}"}, InvalidValue, "valid JSON"),
            ({"where": ["a=1", "a=2"]}, InvalidValue, "'a' twice"),
            ({"where": 7}, InvalidType, "a dict"),
            ({"where": {"order": Parcel(1, "")}}, InvalidType, "a dict of its fields"),
            ({"metadata": {"user": None}}, InvalidType, "metadata's 'user'"),
            ({"key": ""}, InvalidValue, "key is empty"),
            ({"since": datetime(2027, 1, 31)}, InvalidValue, "no time zone"),
            ({"since": 1.8e9}, InvalidValue, "Unix time"),
            ({"since": "2027"}, InvalidValue, "a date or seconds ago"),
            ({"since": "01/02/2027"}, InvalidValue, "2027-01-31"),
            ({"until": date(2027, 1, 31)}, InvalidType, "a datetime"),
            ({"since": "1h", "until": "2h"}, InvalidValue, "swap"),
        ]:
            for call in (jobs.list, jobs.retry, jobs.cancel, jobs.purge):
                with pytest.raises(error, match=phrase):
                    await call(**filters)
        assert await ids(jobs, state="queued") == [job.id]


def test_times_as_people_type_them():
    now = datetime(2027, 1, 31, 12).astimezone()
    for typed, meant in {
        " 24H ": now - timedelta(days=1),
        "1h 30m ago": now - timedelta(minutes=90),
        "-90": now - timedelta(seconds=90),
        "Now": now,
        "yesterday": datetime(2027, 1, 30).astimezone(),
        "2027-01-31": datetime(2027, 1, 31).astimezone(),
        "2027-01-31 09:30": datetime(2027, 1, 31, 9, 30).astimezone(),
        "2027-01-31t09:30:00+01:00": datetime(2027, 1, 31, 8, 30, tzinfo=UTC),
        "2027-01-31 09:30 UTC": datetime(2027, 1, 31, 9, 30, tzinfo=UTC),
    }.items():
        assert criteria.moment("since", typed, from_datetime(now)) == from_datetime(meant), typed
