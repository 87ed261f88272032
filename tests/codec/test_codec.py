import enum
import itertools
import json
import random
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncjobs.codec import decode_value, encode_value
from asyncjobs.codec.classes import Classes
from asyncjobs.core.errors import NotStorable

MIB = 1024 * 1024
PARIS = ZoneInfo("Europe/Paris")


def stored(value):
    return encode_value(value, "the checkpoint")


def exactly(value):
    """A form that is equal only for values whose types, order, zones and folds all agree."""
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    return type(value), repr(value)


def nested(levels, wrap):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


ZONES = st.sampled_from([None, UTC, PARIS, ZoneInfo("America/St_Johns")])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.sampled_from(["$tuple", "$dict", "$class:X", "$", '{"$', "\0", "\ud800", ""]),
    st.binary(),
    st.datetimes(timezones=ZONES),
    st.times(timezones=ZONES),
    st.dates(),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
    st.text().map(Path),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.dictionaries(st.text("$ab", max_size=3), inner),
        st.dictionaries(SCALARS, inner),
        st.sets(SCALARS),
        st.frozensets(SCALARS),
    ),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(VALUES)
def test_values_come_back_exactly_from_one_line_of_json(value):
    before = exactly(value)
    text = stored(value)
    assert text.encode().decode().splitlines() == [text] and "\0" not in text
    json.loads(text, parse_constant=pytest.fail)
    assert exactly(decode_value(text)) == exactly(value) == before


@pytest.mark.parametrize(
    "value",
    [
        datetime(2027, 10, 31, 2, 30, tzinfo=PARIS, fold=1),
        datetime(2027, 3, 28, 2, 30, tzinfo=PARIS),
        {"$date": "2027-01-01"},
        {"$dict": [[1, 2]]},
        {"$date": date(2027, 1, 1), "other": 1},
        {1: "a", "1": "b", (1, 2): None},
        [float("inf"), -0.0, 1e16, 2**64, Decimal("1.10")],
        ["\udc00\ud800", "\U0001f600", Path("caf\udce9")],
        [PurePosixPath("/a"), PureWindowsPath("C:/a")],
    ],
    ids=ascii,
)
def test_awkward_values_come_back_exactly(value):
    assert exactly(decode_value(stored(value))) == exactly(value)


def outcome(value, classes=None):
    try:
        return encode_value(value, "it", classes)
    except NotStorable as error:
        return str(error)


@dataclass
class Pair:
    left: object
    right: object


def takes_pairs(pair: Pair):
    pass


ODD_ONES = [
    *(None, True, 1, 2**64, 10**700, 1e308, float("inf"), float("nan"), "é", "\ud800", "\udc00"),
    *("\ud800\udc00", (), [], [1], {}, {"a": 1}, {"$a": 1}, {1: 1}, {"é": (1,), "$b": 2}),
    *({enum.StrEnum("Key", "A").A: 1}, Pair(1, "a"), Pair((), None), date(2027, 1, 1), object()),
    *(nested(levels, lambda x: [x]) for levels in (98, 99, 100)),
]


def test_many_items_are_stored_or_refused_just_as_a_few_are(monkeypatch):
    classes, rng = Classes(takes_pairs), random.Random(1)
    wrappers = [
        lambda x: x,
        lambda x: [x, x],
        lambda x: {"id": 1, "x": x},
        lambda x: Pair(x, "text"),
    ]
    values = []
    for usual, odd in itertools.product(ODD_ONES, repeat=2):
        items = list(map(rng.choice(wrappers), [usual, usual, odd]))
        values.append(rng.choice([items, dict(zip("abc", items, strict=True))]))
    one_by_one = [outcome(value, classes) for value in values]
    monkeypatch.setattr("asyncjobs.codec.writer._MANY", 2)
    assert [outcome(value, classes) for value in values] == one_by_one


def test_integers_too_long_for_decimal_text_come_back():
    assert decode_value(stored([-(10**5000)])) == [-(10**5000)]


def test_the_stored_format_is_stable():
    value = {"a": (1, b"x"), "at": datetime(2027, 1, 2, tzinfo=PARIS), "for": timedelta(days=1)}
    assert stored(value) == (
        '{"a":{"$tuple":[1,{"$bytes":"eA=="}]},'
        '"at":{"$datetime":"2027-01-02T00:00:00+01:00 Europe/Paris"},'
        '"for":{"$timedelta":[1,0,0]}}'
    )


class ShiftingZone(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month % 2)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (enum.IntEnum("Level", "LOW").LOW, r"its \.value"),
        ({enum.StrEnum("Key", "A").A: 1}, r"its \.value"),
        (namedtuple("Point", "x")(1), r"pass tuple\(value\)"),
        (object(), "of type object"),
        (float("nan"), "NaN"),
        (Decimal("sNaN"), "NaN"),
        ("\ud83d" + "\ude00", "surrogates"),
        ({"\ud83d" + "\ude00": 1}, "surrogates"),
        (datetime(2027, 1, 1, tzinfo=ShiftingZone()), "ZoneInfo"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_would_come_back_changed_is_refused(value, message):
    for holder in (value, [value]):
        with pytest.raises(NotStorable, match=f"the checkpoint cannot be stored: .*{message}"):
            stored(holder)


def test_an_error_gives_the_path_but_no_data():
    with pytest.raises(NotStorable) as caught:
        stored({"users": [0, {"ada@example.org": {4711: ValueError("secret")}}]})
    assert "at ['users'][1][...][...] is of type ValueError" in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "wrap", [lambda x: [x], lambda x: (x,), lambda x: {"a": x}, lambda x: {1: x}]
)
def test_the_limit_is_a_hundred_levels(wrap):
    assert decode_value(stored(nested(100, wrap))) == nested(100, wrap)
    with pytest.raises(NotStorable, match="100 levels"):
        stored(nested(101, wrap))


def test_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(NotStorable, match="contains itself"):
        stored(cycle)


def test_the_limit_is_one_mebibyte_of_text():
    assert len(stored("x" * (MIB - 2))) == MIB
    assert len(stored("é" * (MIB // 2 - 1)).encode()) == MIB
    assert len(stored([0] * (MIB // 2 - 1))) == MIB - 1
    for value in ("x" * (MIB - 1), "é" * (MIB // 2), "\u2028" * (MIB // 6 + 1), bytes(MIB)):
        with pytest.raises(NotStorable, match="1 MiB"):
            stored(value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested(60, lambda x: [x, x]),
        lambda: ["x" * 500_000] * 400_000,
        lambda: [{"x" * 500_000: 0}] * 400_000,
        lambda: [10**50_000] * 400_000,
    ],
)
def test_values_that_would_fill_the_memory_as_text_are_refused(make):
    with pytest.raises(NotStorable, match="1 MiB"):
        stored(make())


def test_what_cannot_be_restored_is_read_as_plain_data():
    text = (
        '[{"$set":[{"$class:Point":{"x":{"$date":"2027-01-02"},"$unset":["x"]}}]},'
        '{"$class:Colour":"RED"},{"$datetime":"2027-01-02T00:00:00+00:00 Mars/Olympus"}]'
    )
    assert decode_value(text) == [
        [{"x": date(2027, 1, 2)}],
        "RED",
        "2027-01-02T00:00:00+00:00 Mars/Olympus",
    ]


def test_pydantic_is_not_imported():
    script = """
import dataclasses, sys
from asyncjobs.codec import Signature
Point = dataclasses.make_dataclass("Point", ["x"])
def task(point: Point): ...
signature = Signature(task, "task")
signature.decode_call(signature.encode_call((Point(1),), {}))
sys.exit("pydantic" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_values_are_stored_alike_without_the_private_json_module():
    program = """
import sys
sys.modules["_json"] = None
from asyncjobs.codec import encode_value
print(encode_value({"é": [1.5, None, (2,)]}, "it"))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == encode_value({"é": [1.5, None, (2,)]}, "it") + "\n"
