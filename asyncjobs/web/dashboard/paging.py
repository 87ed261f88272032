"""Pages that go on from an item and not from a position, so that a long list costs no more."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ...core import options
from ...core.errors import InvalidValue
from .parameters import Parameters

T = TypeVar("T")

PARAMETERS = ("limit", "after", "before")
USUAL_PAGE = 25
LARGEST_PAGE = 100


def limit_of(given: Parameters, usual: int = USUAL_PAGE) -> int:
    asked = given.number("limit")
    return usual if asked is None else options.integer("limit", asked, most=LARGEST_PAGE)


async def page(
    given: Parameters,
    read: Callable[[str | None, int, bool], Awaitable[list[T]]],
    place_of: Callable[[T], object],
) -> tuple[list[T], dict[str, object]]:
    """The page that a request asks for, with its `previous` and `next`.

    `read` is given the place to go on from, how many items to read, and whether to go backwards.
    """
    limit, after, before = limit_of(given), given.text("after"), given.text("before")
    if after is not None and before is not None:
        raise InvalidValue("give after or before, not both")
    backwards = before is not None
    found = await read(before if backwards else after, limit + 1, backwards)
    items, has_more = found[:limit], len(found) > limit
    if backwards:
        items.reverse()
    has_previous, has_next = (has_more, True) if backwards else (after is not None, has_more)
    return items, {
        "previous": place_of(items[0]) if items and has_previous else None,
        "next": place_of(items[-1]) if items and has_next else None,
    }
