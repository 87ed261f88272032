import enum
import functools
import traceback
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest

from asyncjobs.codec import Signature, decode_value
from asyncjobs.core.errors import InvalidType, NotStorable

if TYPE_CHECKING:
    from aiohttp import web

T = TypeVar("T")


def mail(address, subject="Hello", *, tags=(), client=object()): ...  # noqa: B008


def spread(a, b=2, /, c=3, *rest, d=4, **more):
    return a, b, c, rest, d, more


def ship(order: "Order | web.Request", request: "web.Request" = None) -> "list[Colour]": ...


MAIL, SPREAD, SHIP = Signature(mail, "mail"), Signature(spread, "spread"), Signature(ship, "ship")


class Colour(enum.IntEnum):
    RED = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class Line:
    colour: "Colour"


@dataclass
class Order:
    cents: int
    lines: "list[Line]" = field(default_factory=list)
    parent: "Order | None" = None

    def __post_init__(self):
        self.cents *= 100


@dataclass
class Box(Generic[T]):
    content: T


class Point(NamedTuple):
    x: int
    line: Line | None = None


class Form(TypedDict):
    line: Line


class User(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="userName")
    hidden: int = pydantic.Field(0, exclude=True)
    anything: Any = None
    site: pydantic.HttpUrl | None = None
    seen: datetime | None = None
    line: Line | None = None
    password: pydantic.SecretStr | None = None
    _visits: int = 0


def taking(annotation):
    def task(value: annotation): ...

    return Signature(task, "task")


def passed(value, sender, receiver=None):
    text = taking(sender).encode_call((value,), {})
    return taking(receiver or sender).decode_call(text)[1]["value"]


def test_a_call_is_stored_by_name_without_defaults():
    assert MAIL.encode_call(("ada",), {"tags": ["x"]}) == '{"address":"ada","tags":["x"]}'
    assert MAIL.decode_call(MAIL.encode_named({"address": "ada"})) == ((), {"address": "ada"})


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((1,), {}), ((1,), {"c": 5, "$x": (6,)}), ((1, 7, 8, 9, (10,)), {"d": 0, "more": 1})],
)
def test_every_kind_of_parameter_gets_its_argument(args, kwargs):
    text = SPREAD.encode_call(args, kwargs)
    decoded_args, decoded_kwargs = SPREAD.decode_call(text)
    assert spread(*decoded_args, **decoded_kwargs) == spread(*args, **kwargs)
    assert SPREAD.encode_named(SPREAD.decode_arguments(text)) == text


def test_defaults_fill_the_positions_before_named_rest_arguments():
    assert SPREAD.decode_call(SPREAD.encode_named({"a": 1, "rest": (9,)})) == ((1, 2, 3, 9), {})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MAIL.encode_call((), {}), "task 'mail' needs the argument 'address'"),
        (lambda: MAIL.encode_call((), {"adress": 1}), "did you mean 'address'"),
        (lambda: MAIL.encode_call((1, 2, 3), {}), "at most 2 by position"),
        (lambda: MAIL.encode_call((1,), {"address": 1}), "both by position and by keyword"),
        (lambda: MAIL.encode_named(["ada"]), "must be a mapping"),
        (lambda: SPREAD.encode_named({"a": 1, 2: 3}), "named by strings"),
        (lambda: SPREAD.encode_named({"a": 1, "rest": "xy"}), "takes a list"),
        (lambda: SPREAD.encode_call((), {"a": 1}), "by position, not by keyword"),
        (lambda: MAIL.decode_call('{"to":"ada"}'), "no longer fits .* no argument 'to'"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(call, message):
    with pytest.raises(InvalidType, match=message):
        call()


def test_a_refusal_names_the_argument_and_the_path():
    with pytest.raises(NotStorable, match=r"argument 'tags' of task 'mail'.* at \[1\]\['a'\] "):
        MAIL.encode_call(("ada",), {"tags": [0, {"a": print}]})
    with pytest.raises(NotStorable, match=r"argument 'subject' .* 1 MiB"):
        MAIL.encode_call(("ada", "é" * 600_000), {})


def test_equal_calls_have_one_key_and_others_do_not():
    def key(*args, **kwargs):
        return MAIL.key_of(MAIL.encode_call(args, kwargs))

    assert key("a") == key(address="a") == key("a", "Hello", tags=()) == '{"address":"a"}'
    assert key({"x": 1, "y": {1: 2, 3: 4}}, "s") == key(
        subject="s", address={"y": {3: 4, 1: 2}, "x": 1}
    )
    assert key({0, 8}) == key({8, 0})
    different = [1, True, "1", [1, 2], [2, 1], (1, 2), "x" * 500, "x" * 501]
    assert len({key(each) for each in different}) == len(different)
    assert len(key("x" * 500)) < 100


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ({"a": [Line(Colour.RED), None]}, dict[str, list[Line | None]]),
        ({Colour.RED: 1}, dict[Colour, int]),
        (Colour.RED, Literal[Colour.RED]),
        ([Access.READ, Access.READ | Access.WRITE, Access(0)], Annotated[list[Access], "a note"]),
        (Box[Line](Line(Colour.RED)), Box[Line]),
        (Point(1, Line(Colour.RED)), Point),
        ({"line": Line(Colour.RED)}, Form),
        (pydantic.RootModel[list[Line]]([Line(Colour.RED)]), pydantic.RootModel[list[Line]]),
    ],
)
def test_classes_that_the_annotations_reach_come_back(value, annotation):
    back = passed(value, annotation)
    assert (back, repr(back)) == (value, repr(value))


def test_late_and_missing_names_in_annotations_and_post_init_change_nothing():
    order = Order(1, [Line(Colour.RED)], Order(2))
    assert SHIP.decode_call(SHIP.encode_call((order,), {})) == ((), {"order": order})
    assert SHIP.decode_result(SHIP.encode_result([Colour.RED]))[0] is Colour.RED
    assert SHIP.encode_result(None) is SHIP.decode_result(None) is None


def test_annotations_are_found_through_wrappers():
    signature = Signature(functools.partial(functools.cache(ship), request=None), "ship")
    assert signature.decode_arguments(signature.encode_call((Order(1),), {})) == {"order": Order(1)}


def test_a_model_keeps_what_its_own_json_would_lose():
    user = User(
        userName="Ada",
        hidden=1,
        anything=(date(2027, 1, 2),),
        site="https://example.org/a",
        seen="2027-01-02T03:04:05+02:00",
        nickname="A",
    )
    user._visits = 3
    back = passed(user, User)
    assert back == user
    assert (back.model_fields_set, back._visits) == (user.model_fields_set, 3)


def test_models_in_a_list_each_keep_what_was_set_and_share_nothing():
    class Item(pydantic.BaseModel):
        a: int = 0
        b: int = 0

    items = [Item(), Item(b=1), Item(a=1, b=1), Item()]
    text = taking(list[Item]).encode_call((items[:3],), {})
    assert text == (
        '{"value":[{"$class:Item":{"a":0,"b":0,"$unset":["a","b"]}},'
        '{"$class:Item":{"a":0,"b":1,"$unset":["a"]}},{"$class:Item":{"a":1,"b":1}}]}'
    )
    back = passed(items, list[Item])
    back[0].a = items[0].a = 5
    assert [each.__getstate__() for each in back] == [each.__getstate__() for each in items]


def test_a_lone_field_that_looks_like_a_tag_is_not_one():
    Link = pydantic.create_model("Link", **{"$ref": str})
    links = [Link(**{"$ref": "a"}), Link(**{"$ref": "b"})]
    assert passed(links, list[Link]) == links


def test_what_the_annotations_cannot_restore_is_refused():
    class Rush(Order): ...

    noted = Order(1)
    noted.note = "x"
    for value, annotation, message in [
        (Rush(1), Order, "annotations do not name"),
        (Colour.RED, int, "annotations do not name"),
        (noted, Order, "'note' would be lost"),
        (User(userName="Ada", password="x"), User, "SecretStr"),
    ]:
        with pytest.raises(NotStorable, match=message):
            passed(value, annotation)


def test_classes_of_one_name_are_told_apart():
    other = make_dataclass("Line", ["colour"])
    other.__module__ = "billing"
    values = [other(1), Line(1)]
    assert passed(values, list[Line | other]) == values


@pytest.mark.parametrize(
    "define",
    [
        lambda **fields: make_dataclass(
            "Item", [(name, int) if d is ... else (name, int, d) for name, d in fields.items()]
        ),
        lambda **fields: pydantic.create_model("Item", **{n: (int, d) for n, d in fields.items()}),
    ],
)
def test_a_class_may_gain_defaults_in_a_deploy_but_not_lose_fields(define):
    old, grown = define(a=...), define(a=..., b=2)
    assert passed(old(a=1), old, grown) == grown(a=1)
    for changed, message in [(define(a=..., b=...), "needs the field 'b'"), (define(), "no field")]:
        with pytest.raises(InvalidType, match=message):
            passed(old(a=1), old, changed)


def test_stored_data_cannot_name_a_class_outside_the_annotations():
    text = SHIP.encode_call((Order(1, [Line(Colour.RED)]),), {})
    plain = {"order": {"cents": 100, "lines": [{"colour": "RED"}], "parent": None}}
    unannotated = Signature(lambda order: None, "ship")
    assert unannotated.decode_arguments(text) == decode_value(text) == plain
    for decode in (unannotated.decode_call, unannotated.decode_result):
        with pytest.raises(InvalidType, match="do not name 'Colour'"):
            decode(text)


def test_a_traceback_of_damaged_data_does_not_quote_it():
    text = '{"address":{"$date":"secret"}}'
    with pytest.raises(InvalidType) as caught:
        MAIL.decode_call(text)
    assert "secret" not in "".join(traceback.format_exception(caught.value))
