"""Values that ORMs, drivers and date libraries hand out."""

import collections
import functools
import http
import sqlite3
import time as clock
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import ip_address
from typing import Any, Generic, TypeVar

import arrow
import asyncpg
import attrs
import markupsafe
import msgspec
import numpy
import pendulum
import pydantic
import pytest
import pytz
import sqlalchemy
import tortoise.timezone
import yarl
from asyncpg.pgproto import pgproto
from dateutil import tz
from django.db.models import TextChoices
from django.utils.datastructures import MultiValueDict
from django.utils.functional import SimpleLazyObject, lazystr
from django.utils.safestring import mark_safe
from sqlalchemy import orm
from sqlalchemy.ext.mutable import MutableDict, MutableList

import asyncjobs
from asyncjobs.codec import decode_value, encode_value
from asyncjobs.codec.classes import Classes
from asyncjobs.codec.conversion import convert_arguments
from asyncjobs.codec.reader import strict_parser
from asyncjobs.codec.signature import Signature
from asyncjobs.core.errors import InvalidType, NotStorable
from tests.codec.test_codec import PARIS, exactly
from tests.codec.test_signature import Colour, Line, User, passed, taking

T = TypeVar("T")
ID = uuid.UUID(int=7)
NOON = datetime(2027, 1, 2, 12, tzinfo=PARIS)
# The second time that the clocks show this.
REPEATED = datetime(2027, 10, 31, 2, 30, tzinfo=PARIS, fold=1)


class Status(TextChoices):
    PAID = "paid"


class Base(orm.MappedAsDataclass, orm.DeclarativeBase): ...


class Invoice(Base):
    __tablename__ = "invoices"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


class OldDateutilZone(tz.tzfile):
    key = None

    def __repr__(self):
        return "tzfile('/usr/share/zoneinfo/Europe/Paris')"


class Money(Decimal):
    __slots__ = ("currency",)


class Basket(list):
    def __init__(self, owner):
        self.owner = owner


def sqlalchemy_row():
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return connection.execute(sqlalchemy.text("SELECT 1 AS id")).one()


def sqlite_row():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("SELECT 1 AS id").fetchone()


def reordered():
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


def type_name(value):
    return type(value).__name__


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pgproto.UUID(str(ID)), ID),
        ({pgproto.UUID(str(ID)): 1}, {ID: 1}),
        (memoryview(b"ab").cast("c"), b"ab"),
        (MutableDict(tags=MutableList([1])), {"tags": [1]}),
        (sqlalchemy_row()._mapping, {"id": 1}),
        (reordered(), {"b": 2, "a": 1}),
        (collections.defaultdict(list, a=[1]), {"a": [1]}),
        (markupsafe.Markup("<b>"), "<b>"),
        (mark_safe("<b>"), "<b>"),
        (lazystr("Hello"), "Hello"),
        ({Status.PAID: Status.PAID}, {"paid": "paid"}),
        (http.HTTPStatus.OK, 200),
        (numpy.array([1, 2]).sum(), 3),
        (numpy.float64(0.1), 0.1),
        (numpy.float32(0.5), 0.5),
        (numpy.bool_(True), True),
        (numpy.str_("a"), "a"),
        (numpy.datetime64("2027-01-02"), date(2027, 1, 2)),
        (numpy.datetime64("2027-01-02T12:00", "ns"), datetime(2027, 1, 2, 12)),
        (numpy.timedelta64(10**9, "ns"), timedelta(seconds=1)),
        (pendulum.datetime(2027, 1, 2, 12, tz="Europe/Paris"), NOON),
        (pendulum.instance(REPEATED), REPEATED),
        (arrow.get(REPEATED), REPEATED),
        (pendulum.parse("2027-01-02T12:00+02:00"), datetime.fromisoformat("2027-01-02T12:00+02")),
        (pendulum.date(2027, 1, 2), date(2027, 1, 2)),
        (pendulum.time(9, 30), time(9, 30)),
        (pendulum.duration(weeks=-1, microseconds=5), timedelta(weeks=-1, microseconds=5)),
        (pendulum.datetime(2027, 3, 1) - pendulum.datetime(2027, 1, 1), timedelta(days=59)),
        (pytz.timezone("Europe/Paris").localize(datetime(2027, 1, 2, 12)), NOON),
        (REPEATED.astimezone(pytz.timezone("Europe/Paris")), REPEATED),
        # To pytz, this is in the mean time of Paris, 9 minutes ahead of UTC.
        (NOON.replace(tzinfo=pytz.timezone("Europe/Paris")), NOON.replace(minute=51)),
        (REPEATED.astimezone(tz.gettz("Europe/Paris")), REPEATED),
        (NOON.replace(tzinfo=OldDateutilZone(tz.gettz("Europe/Paris")._filename)), NOON),
        (NOON.replace(tzinfo=tz.UTC), NOON.replace(tzinfo=UTC)),
        (NOON.replace(tzinfo=tortoise.timezone.ZoneInfo("Europe/Paris")), NOON),
        (pytz.timezone("Europe/Paris"), PARIS),
        (tz.tzoffset(None, 60), timezone(timedelta(minutes=1))),
    ],
    ids=type_name,
)
def test_a_librarys_value_is_stored_as_the_standard_one(value, expected):
    signature = taking(Any)
    text = signature.encode_call((value,), {})
    assert text == signature.encode_call((expected,), {})
    assert exactly(signature.decode_arguments(text)["value"]) == exactly(expected)
    assert exactly(decode_value(encode_value([value], "it"))) == exactly([expected])


def test_dateutils_local_time_is_stored_with_its_offset(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Paris")
        clock.tzset()
        back = passed(NOON.replace(tzinfo=tz.tzlocal()), datetime)
    clock.tzset()
    assert (back, back.tzinfo) == (NOON, timezone(timedelta(hours=1)))


@pytest.mark.parametrize(
    "value",
    [
        pgproto.UUID(str(ID)),
        markupsafe.Markup("<b>"),
        Status.PAID,
        numpy.float32(0.1),
        bytearray(b"a"),
        reordered(),
        collections.Counter("aab"),
        pendulum.datetime(2027, 1, 2, 12, tz="Europe/Paris"),
        pendulum.naive(2027, 1, 2),
        arrow.get(NOON),
        pendulum.date(2027, 1, 2),
        pendulum.time(9, 30),
        pendulum.duration(days=8, seconds=1),
        pendulum.timezone("Europe/Paris"),
        yarl.URL("https://example.org/a?b=c"),
    ],
    ids=type_name,
)
def test_it_comes_back_as_its_own_class_if_the_annotations_name_that(value):
    assert exactly(passed(value, type(value))) == exactly(value)


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        (Invoice(1), Invoice, "pass its primary key"),
        (orm.Session(), Any, "open one in the job"),
        (sqlalchemy_row(), Any, r"row._asdict\(\)"),
        (sqlite_row(), Any, r"dict\(row\)"),
        (asyncpg.Range(1, 2), Any, r"\.lower and \.upper"),
        (asyncpg.BitString("01"), Any, r"\.as_string\(\)"),
        (MultiValueDict({"a": [1, 2]}), Any, r"pass \.dict\(\)"),
        (SimpleLazyObject(object), Any, r"request\.user"),
        (numpy.array([1]), Any, r"\.tolist\(\)"),
        (numpy.float64("nan"), Any, "NaN"),
        (numpy.datetime64("NaT"), Any, "holds more than a standard value"),
        (Basket("ada"), Any, "holds more than a standard value"),
        (Money(1), Decimal, "holds more than a standard value"),
        (Basket("ada"), Basket, "cannot be made again"),
        (numpy.datetime64(1, "ns"), Any, "round it"),
        (numpy.timedelta64(1, "M"), Any, "holds more than a standard value"),
        (pendulum.duration(months=1), Any, "give it in days"),
        (collections.defaultdict(list), collections.defaultdict, "annotate with the standard"),
        (Colour.RED, int, r"or pass its \.value"),
        (ip_address("192.0.2.1"), str, r"or pass str\(value\)"),
        ({1: 2}.keys(), Any, r"pass list\(value\)"),
    ],
    ids=type_name,
)
def test_what_no_standard_value_stands_for_is_refused_with_what_to_write(
    value, annotation, message
):
    with pytest.raises(NotStorable, match=message):
        passed(value, annotation)


def test_annotations_are_not_read_again_for_each_value():
    reads = []
    namespace = {"read": lambda: reads.append(1) or list}
    exec("def task(ids: 'read()'): ...", namespace)
    Signature(namespace["task"], "task").encode_call(([pgproto.UUID(str(ID))] * 100,), {})
    assert 1 <= len(reads) <= 2


@pytest.mark.parametrize("function", [dict, int, max, [].append, str.upper, lambda: 0])
def test_any_callable_has_classes(function):
    with pytest.raises(NotStorable, match="do not name"):
        encode_value(Line(Colour.RED), "it", Classes(function))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (Line, [Colour.RED]),
        (functools.partial(Line, Colour.RED), []),
        (User.model_validate, [{"userName": "Ada"}]),
        (User(userName="Ada").model_copy, []),
    ],
)
def test_classes_and_methods_that_return_self_name_their_result(function, arguments):
    result = function(*arguments)
    text = encode_value(result, "it", Classes(function))
    assert strict_parser(Classes(function))(text)[0] == result


async def test_options_take_libraries_values(tmp_path):
    jobs = asyncjobs.JobQueue(tmp_path / "jobs.db")

    @jobs.task(max_attempts=numpy.int64(3), timeout=pendulum.duration(minutes=1))
    async def remind(): ...

    async def enqueued(**options):
        return await remind.using(**options).enqueue()

    later = NOON.replace(year=2100, microsecond=5)
    async with jobs:
        for run_at in (pendulum.instance(later), arrow.get(later), later.astimezone(pytz.utc)):
            assert (await enqueued(run_at=run_at)).run_at == later
        for delay in (pendulum.duration(days=8), numpy.int64(8 * 86400), Decimal(8 * 86400)):
            job = await enqueued(delay=delay, priority=numpy.int32(5))
            assert (job.run_at - job.enqueued_at, job.priority) == (timedelta(days=8), 5)
        for key, same in [(pgproto.UUID(str(ID)), ID), (numpy.int64(7), 7), (Status.PAID, "paid")]:
            assert await enqueued(unique_key=key) == await enqueued(unique_key=same)
        assert await jobs.get(numpy.int64(job.id)) == job
        with pytest.raises(asyncjobs.InvalidValue, match="delay"):
            await enqueued(delay=Decimal("NaN"))


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


@attrs.frozen(cache_hash=True)
class Price:
    _cents: int = attrs.field(converter=lambda euros: euros * 100)
    line: "Line | None" = None


@attrs.frozen(cache_hash=True, slots=False)
class Label:
    colour = attrs.field(type=Colour)


class Parcel(msgspec.Struct, Generic[T], rename="camel"):
    net_grams: int
    content: T
    note: "Line | msgspec.UnsetType" = msgspec.UNSET

    def __post_init__(self):
        self.net_grams *= 1000


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (Page(items=[Line(Colour.RED)]), Page[Line]),
        (Page[Line](items=[Line(Colour.RED)]), Page[Line]),
        (Page[int](items=[1]), Page),
        ([Page(items=[Page(items=[1])])], list[Page[Page[int]]]),
        ({Price(2, Line(Colour.RED))}, set[Price]),
        ({Label(Colour.RED)}, set[Label]),
        (Parcel(1, Price(2)), Parcel[Price]),
        (Parcel(1, None, Line(Colour.RED)), Parcel),
    ],
)
def test_generic_models_attrs_classes_and_structs_come_back_equal(value, annotation):
    assert passed(value, annotation) == value


def test_a_struct_that_its_fields_do_not_make_again_is_refused():
    class Day(msgspec.Struct):
        day: Any

        def __post_init__(self):
            self.day = date.fromisoformat(self.day)

    with pytest.raises(NotStorable, match="do not make again"):
        passed(Day("2027-01-02"), Day)


def attrs_class(**fields):
    defaults = {name: attrs.NOTHING if d is ... else d for name, d in fields.items()}
    return attrs.make_class("Item", {n: attrs.field(default=d) for n, d in defaults.items()})


def struct(**fields):
    return msgspec.defstruct(
        "Item", [(n, int) if d is ... else (n, int, d) for n, d in fields.items()]
    )


@pytest.mark.parametrize(
    ("define", "default"),
    [
        (attrs_class, 2),
        (attrs_class, attrs.Factory(lambda: 2)),
        (attrs_class, attrs.Factory(lambda self: self.a + 1, takes_self=True)),
        (struct, 2),
    ],
)
def test_they_may_gain_defaults_in_a_deploy_but_not_lose_fields(define, default):
    old = define(a=...)
    assert passed(old(a=1), old, define(a=..., b=default)).b == 2
    for changed, message in [(define(a=..., b=...), "needs the field 'b'"), (define(), "no field")]:
        with pytest.raises(InvalidType, match=message):
            passed(old(a=1), old, changed)


def test_an_operators_json_is_converted_to_them():
    def task(label: Label, parcel: Parcel, at: pendulum.DateTime): ...

    given = {
        "label": {"colour": "red"},
        "parcel": {"net_grams": "1", "content": 0},
        "at": "2027-01-02T12:00+01:00",
    }
    converted = convert_arguments(task, Signature(task, "task"), given)
    assert converted == {"label": Label(Colour.RED), "parcel": Parcel(1, 0), "at": NOON}
    assert type(converted["at"]) is pendulum.DateTime
