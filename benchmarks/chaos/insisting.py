"""Calls that the director must get through, although the database is sometimes away."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import asyncjobs

T = TypeVar("T")


async def insist(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(asyncjobs.StoreError):
            return await call()
