"""The internal connection: it carries credit to a runner's endpoint, and never loses any."""

import asyncio
import ipaddress
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

import aiohttp

from ...core.errors import StoreError
from ...runtime.log import logger
from ...store.base import Store
from ..settings import EndpointAddress
from .endpoint import PATH, Ticket

TIMEOUT = 2.0
PROBE_EVERY = 1.0
# Credit earned this soon after a request waits for the next, so that pages do not each cost one.
_MERGE_FOR = 0.02


def own_targets(address: Any, prefix: str, tls: bool) -> list[EndpointAddress]:
    """Where this app's own endpoint may be, from the address of the socket that it listens on."""
    host, port = address[:2] if isinstance(address, tuple | list) else (address, None)
    # An ASGI server also says "https" when only a proxy in front of it speaks that.
    schemes = ("https", "http") if tls else ("http",)
    if isinstance(host, bytes):
        host = host.decode(errors="surrogateescape")
    if (
        port is None
        and isinstance(host, str)
        and ("/" in host or host.endswith(".sock") or "\0" in host)
    ):
        return [
            EndpointAddress(f"{scheme}://localhost{prefix}{PATH}", host, False)
            for scheme in schemes
        ]
    try:
        # Test clients make up a host name, which could belong to anyone.
        ip = ipaddress.ip_address(host)
    except ValueError:
        return []
    where = f"[{ip}]:{port}" if ip.version == 6 else f"{ip}:{port}"
    return [
        EndpointAddress(f"{scheme}://{where}{prefix}{PATH}", None, False)
        for scheme in schemes
        if port
    ]


class InternalConnection:
    """Sends pages' credit to the endpoint, or to `run_here` while that cannot be reached."""

    def __init__(
        self, store: Store, target: EndpointAddress | None, run_here: Callable[[int], None]
    ) -> None:
        self._store = store
        self._run_here = run_here
        self._unsent = 0
        self._task: asyncio.Task[None] | None = None
        self._client: aiohttp.ClientSession | None = None
        # Where to send, best first. Unknown until a page shows the app's address.
        self._targets = [target] if target else None
        # Why the connection is down.
        self.outage: str | None = None

    @property
    def needs_address(self) -> bool:
        return self._targets is None

    def set_address(self, address: object, prefix: str, tls: bool) -> None:
        """Send to this app's own endpoint, at the address of the socket that it listens on."""
        self._targets = own_targets(address, prefix, tls)

    def send(self, jobs: int) -> None:
        if self.outage is not None:
            self._run_here(jobs)
            return
        self._unsent += jobs
        if self._task is None:
            self._task = asyncio.create_task(self._keep_sending(), context=Context())

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._client is not None:
            await self._client.close()

    async def _keep_sending(self) -> None:
        try:
            while self._unsent or self.outage is not None:
                ticket, self._unsent = Ticket.issue(self._store, self._unsent), 0
                self._set_outage(await self._deliver(ticket))
                if self.outage is not None:
                    await self._take_back(ticket)
                await asyncio.sleep(_MERGE_FOR if self.outage is None else PROBE_EVERY)
        finally:
            self._task = None

    async def _deliver(self, ticket: Ticket) -> str | None:
        """Returns what went wrong, if anything."""
        problem = "this app's listening address is unknown, so it needs internal_url"
        targets = self._targets or []
        for target in targets[:]:
            try:
                status = await self._post(target, ticket)
            except TimeoutError:
                problem = f"{target} did not answer in {TIMEOUT:g} s"
            except (aiohttp.ClientError, OSError) as error:
                problem = f"{target} cannot be reached ({type(error).__name__})"
            else:
                if status == 202:
                    targets[:] = [target]
                    return None
                problem = f"{target} answered {status}, not 202"
                if 300 <= status < 500:
                    problem += " (a middleware in front of it may have refused the request)"
        return problem

    async def _post(self, target: EndpointAddress, ticket: Ticket) -> int:
        if self._client is None:
            self._client = aiohttp.ClientSession(
                connector=aiohttp.UnixConnector(target.socket) if target.socket else None,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"Content-Type": "application/x-www-form-urlencoded"},
            )
        body = ticket.signed(self._store)
        async with self._client.post(
            target.url, data=body, allow_redirects=False, ssl=target.verifies
        ) as reply:
            if reply.status == 202:
                await reply.read()
            return reply.status

    async def _take_back(self, ticket: Ticket) -> None:
        """Run the jobs here, unless the request did arrive and only its answer was lost."""
        jobs, self._unsent = self._unsent + ticket.jobs, 0
        with suppress(StoreError):
            if ticket.jobs and not await ticket.spend(self._store):
                jobs -= ticket.jobs
        if jobs:
            self._run_here(jobs)

    def _set_outage(self, problem: str | None) -> None:
        if problem is not None and self.outage is None:
            logger.warning(
                "the internal connection is down: %s. Until it works again, pages run their jobs "
                "before they are sent.",
                problem,
            )
        elif problem is None and self.outage is not None:
            logger.info("the internal connection works again")
        self.outage = problem
