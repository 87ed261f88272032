"""A relay that makes a loopback server seem a fixed round trip away."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from yarl import URL

from .load import precise_loop
from .processes import Child
from .servers import LOOPBACK

_MOST_EARLY = 0.0003
_EARLY_STEP = 0.000005


class _Delay:
    """Makes each call a fixed time after it was asked for, in the same order."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting: deque[tuple[float, Callable[[], None]]] = deque()
        # A timer ends about 0.1 ms late, so it is set early by the median of that lateness.
        self._early = 0.0

    def add(self, call: Callable[[], None]) -> None:
        self._waiting.append((time.monotonic() + self._seconds, call))
        if len(self._waiting) == 1:
            self._set_timer()

    def _set_timer(self) -> None:
        asyncio.get_running_loop().call_at(self._waiting[0][0] - self._early, self._make_calls)

    def _make_calls(self) -> None:
        now = time.monotonic()
        due, call = self._waiting.popleft()
        call()
        while self._waiting and self._waiting[0][0] <= now:
            self._waiting.popleft()[1]()
        step = _EARLY_STEP if now > due else -_EARLY_STEP
        self._early = min(max(0, self._early + step), _MOST_EARLY)
        if self._waiting:
            self._set_timer()


class _ServerEnd(asyncio.Protocol):
    """Answers take the whole delay. A client cannot tell, and it needs half as many timers."""

    def __init__(self, client: Any, delay: _Delay) -> None:
        self._client, self._delay = client, delay

    def data_received(self, data: bytes) -> None:
        self._delay.add(partial(self._answer, data))

    def _answer(self, data: bytes) -> None:
        if not self._client.is_closing():
            self._client.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._delay.add(self._client.close)


class _ClientEnd(asyncio.Protocol):
    def __init__(self, port: int, delay: _Delay) -> None:
        self._port, self._delay = port, delay

    def connection_made(self, transport: Any) -> None:
        transport.pause_reading()
        self._connecting = asyncio.create_task(self._connect(transport))

    async def _connect(self, client: Any) -> None:
        server_end = partial(_ServerEnd, client, self._delay)
        loop = asyncio.get_running_loop()
        self._server, _ = await loop.create_connection(server_end, LOOPBACK, self._port)
        client.resume_reading()

    def data_received(self, data: bytes) -> None:
        self._server.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.close()


@asynccontextmanager
async def _relay(port: int, seconds: float) -> AsyncIterator[int]:
    client_end = partial(_ClientEnd, port, _Delay(seconds))
    async with await asyncio.get_running_loop().create_server(client_end, LOOPBACK, 0) as server:
        yield server.sockets[0].getsockname()[1]


@contextmanager
def distant(url: str, milliseconds: float) -> Iterator[str]:
    """Another URL for a loopback server, by which each round trip takes that much longer."""
    if not milliseconds:
        yield url
        return
    with Child(precise_loop) as child:
        port = child.enter(_relay, URL(url).port, milliseconds / 1000)
        yield str(URL(url).with_port(port))
