import enum
import io
import json
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NewType, TypedDict
from uuid import UUID

import pydantic
import pytest

import asyncjobs
from tests.support import cli
from tests.support.queues import on_sqlite

site = cli.site
pytestmark = on_sqlite


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass
class Line:
    price: Decimal
    size: Size = Size.SMALL


class Customer(pydantic.BaseModel):
    born: date


class Slot(NamedTuple):
    day: date


class Note(TypedDict):
    days: list["date"]


OrderId = NewType("OrderId", int)


def shop(database=None):
    jobs = asyncjobs.JobQueue(database or "jobs.db")

    @jobs.task
    async def order(
        code: str = "",
        count: int = 0,
        gift: bool = False,
        day: "date | None" = None,
        at: datetime | None = None,
        within: timedelta | None = None,
        key: UUID | None = None,
        lines: list[Line] | None = None,
        point: tuple[int, Path] | None = None,
        stock: dict[int, Size] | None = None,
        customer: Customer | None = None,
        unreadable: "OnlyForTypeCheckers" = None,  # noqa: F821
        extra=None,
        order_id: Annotated[OrderId, "positive"] = None,
        only: Literal[Size.LARGE] = Size.LARGE,
        slot: Slot | None = None,
        note: Note | None = None,
        *weights: float,
    ):
        pass

    return jobs


async def enqueue(site, *words):
    return await site.call("enqueue", "--app", f"{__name__}:shop", "order", *words)


async def stored(result):
    async with shop() as jobs:
        return await jobs.get(int(result.out))


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ([], {}),
        (['{"count": "12"}'], {"count": 12}),
        (["code=007", "count=3", "gift=True"], {"code": "007", "count": 3, "gift": True}),
        (["code=1.10", "within=1h 30m"], {"code": "1.10", "within": timedelta(minutes=90)}),
        (["day=2027-01-31", "unreadable=a=b"], {"day": date(2027, 1, 31), "unreadable": "a=b"}),
        ([' { "at": "2027-01-31 09:30Z" } '], {"at": datetime(2027, 1, 31, 9, 30, tzinfo=UTC)}),
        ([json.dumps({"key": str(UUID(int=5)), "day": None})], {"key": UUID(int=5), "day": None}),
        (
            ['lines=[{"price": 19.99, "size": "large"}]'],
            {"lines": [Line(Decimal("19.99"), Size.LARGE)]},
        ),
        (
            ['point=[1, "a"]', 'stock={"7": "s"}'],
            {"point": (1, Path("a")), "stock": {7: Size.SMALL}},
        ),
        (['customer={"born": "1815-12-10"}'], {"customer": Customer(born=date(1815, 12, 10))}),
        (['{"extra": { "$date": "2027-01-31" }}'], {"extra": date(2027, 1, 31)}),
        (['{"order_id": "7", "only": "l"}'], {"order_id": 7, "only": Size.LARGE}),
        (['{"order_id": null, "gift": "false"}'], {"order_id": None, "gift": False}),
        (['slot={"day": "2027-01-31"}'], {"slot": Slot(date(2027, 1, 31))}),
        (['slot=["2027-01-31"]'], {"slot": Slot(date(2027, 1, 31))}),
        (['note={"days": ["2027-01-31"]}'], {"note": {"days": [date(2027, 1, 31)]}}),
        (["weights=[0.1234567890123456789]"], {"weights": [0.12345678901234568]}),
        (["extra=0.1234567890123456789"], {"extra": 0.12345678901234568}),
        (["key=null", "day=null"], {"key": None, "day": None}),
        (['weights=["1.5"]'], {"weights": [1.5]}),
    ],
)
async def test_arguments_become_what_the_annotations_name(site, words, arguments):
    assert (await stored(await enqueue(site, *words))).arguments == arguments


async def test_arguments_may_come_from_a_file_saved_on_windows(site, monkeypatch):
    saved = '{\r\n"code": "é"}\r\n'.encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(saved)))
    job = await stored(await enqueue(site, "--delay", "2 h", "-", "--priority", "-3"))
    assert (job.arguments, job.priority) == ({"code": "é"}, -3)
    assert job.run_at - job.enqueued_at == timedelta(hours=2)


async def test_arguments_that_do_not_fit_are_refused_by_name(site):
    for words, phrase in [
        (["{'code': 1}"], "double quotes inside"),
        (["[1]"], "must be a JSON object"),
        (["[" * 100_000], "valid JSON"),
        (["cod=1"], "did you mean 'code'"),
        (["code=1", "code=2"], "'code' twice"),
        (['{"count": 3.5}'], "count must be a whole number"),
        (["count=1e23"], "count has more digits"),
        (['lines=[{"price": 1234567890123456.78, "size": "l"}]'], "price has more digits"),
        (["day=01/02/2027"], "day must be a date such as 2027-01-31"),
        (['lines=[{"price": 1, "size": "huge"}]'], "lines[0].size must be one of SMALL, LARGE"),
        (["customer={}"], "born"),
        (['{"extra": {"$date": "soon"}}'], "$date"),
        (['{"extra": NaN}'], "NaN"),
    ]:
        assert (await enqueue(site, *words)).refused(phrase), words
    assert await site.jobs.list() == []
