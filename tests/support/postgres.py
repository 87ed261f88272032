"""A proxy that misbehaves on request, and short periods, for the tests of the PostgreSQL store."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import asyncpg

from asyncjobs.store.postgres import commits, dialect, link, liveness, store, transactions
from benchmarks.servers import LOOPBACK

_COMMIT = b" COMMIT;"


def shorten_periods(monkeypatch):
    """Call this before opening a queue. Any shorter, and a busy machine passes for an outage."""
    monkeypatch.setattr(liveness, "BEAT_EVERY", 0.1)
    monkeypatch.setattr(liveness, "CUT_OFF_AFTER", 2.5)
    monkeypatch.setattr(liveness, "DEAD_AFTER", 4.0)
    for module in (commits, dialect, link, liveness, store, transactions):
        monkeypatch.setattr(module, "PATIENCE", 1.5)


def with_port(url, port):
    return url.replace(f":{urlsplit(url).port}/", f":{port}/")


@asynccontextmanager
async def connected(url):
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


async def ask(url, sql):
    async with connected(url) as connection:
        return await connection.fetchval(sql)


class Proxy:
    """Stands between a queue, which is given its `url`, and the test's own server."""

    def __init__(self, url):
        self._server_url = url
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._tasks = set()
        self._marker = None
        self._delivered = False
        self._then = None
        self.refusing = False
        self.commits_lost = 0
        # What the clients have sent, a round trip at a time.
        self.requests = []

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, LOOPBACK, 0)
        self.url = with_port(self._server_url, self._listener.sockets[0].getsockname()[1])
        return self

    async def __aexit__(self, *error):
        self._listener.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    def go_silent(self):
        """Pass nothing on and close nothing, as a broken network does."""
        self._flowing.clear()

    def heal(self):
        self._flowing.set()
        self.refusing = False

    def lose_commit(self, marker, *, delivered, then=None):
        """Hang up on the client at its next COMMIT after the server has said `marker`, or when
        the client itself says it.

        The server's end stays open. `then` is awaited before the client learns of it.
        """
        self._marker, self._delivered, self._then = marker, delivered, then

    async def _serve(self, from_client, to_client):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            try:
                if not self.refusing:
                    await self._relay(from_client, to_client)
            finally:
                to_client.close()

    async def _relay(self, from_client, to_client):
        port = urlsplit(self._server_url).port
        from_server, to_server = await asyncio.open_connection(LOOPBACK, port)
        marked = losing = False
        answered = asyncio.Event()

        async def answers():
            nonlocal marked
            with suppress(OSError):
                while data := await self._next(from_server):
                    marked |= self._marker is not None and self._marker in data
                    answered.set() if losing else to_client.write(data)
            to_client.close()

        answering = asyncio.create_task(answers())
        try:
            while data := await self._next(from_client):
                self.requests.append(data)
                if self._marker and (self._marker in data or (marked and _COMMIT in data)):
                    losing, self._marker = True, None
                    self.commits_lost += 1
                    if self._delivered:
                        to_server.write(data)
                        await answered.wait()
                    if self._then:
                        await self._then()
                    to_client.close()
                    await answering
                    return
                to_server.write(data)
        finally:
            answering.cancel()
            to_server.close()

    async def _next(self, reader):
        data = await reader.read(2**16)
        await self._flowing.wait()
        return data
