"""A queue while it is open."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context

from ..core.errors import StoreError
from ..runtime.listeners import Listeners
from ..store import Database, new_store
from ..store.operations.maintenance.copying import UNFINISHED_COPY
from .catalog import Catalog
from .definition import Definition
from .enqueuer import Enqueuer
from .holds import Holds
from .host import Host
from .module_lines import ModuleLine
from .results import Results
from .settings import Settings
from .watchers import Watchers


class Session:
    """Opens and closes the parts of a queue together. They belong to one loop in one process.

    A job outlives the session that it came from, and asks `latest` for the one that is open now.
    """

    def __init__(
        self,
        database: Database,
        settings: Settings,
        definitions: Mapping[str, Definition],
        latest: Callable[[], Awaitable["Session"]],
        host: Host,
        queue_made_at: ModuleLine | None,
        *,
        create: bool,
    ) -> None:
        actions = settings.reenable_actions()
        self.loop = asyncio.get_running_loop()
        self.pid = os.getpid()
        self.latest = latest
        # By this a child process finds its copy of the queue.
        self.queue_made_at = queue_made_at
        # Told when jobs may have become claimable here, with how many a page has just let go.
        self.jobs_ready: Listeners[[int]] = Listeners()
        self.store = new_store(database, settings.durability)
        self.catalog = Catalog(self.store, definitions, actions, self.request_claim)
        self.results = Results(self.store)
        self.watchers = Watchers(self.store)
        self.holds = Holds(self.jobs_ready.notify)
        self.enqueuer = Enqueuer(self.store, self.holds, self.jobs_ready)
        self.host = host
        self._create = create
        self._opening: asyncio.Task[None] | None = None
        self._is_open = False

    @property
    def is_ready(self) -> bool:
        """Whether the store is open and every definition has its id."""
        return self._is_open and self.catalog.is_complete

    async def make_ready(self) -> None:
        """Finish opening, and register any task that was defined since."""
        if not self._is_open:
            if self._opening is None:
                opening = self.store.open(create=self._create)
                self._opening = asyncio.create_task(opening, context=Context())
            await asyncio.shield(self._opening)
            if self.store.secret.startswith(UNFINISHED_COPY):
                raise StoreError(
                    f"{self.store.name} holds an unfinished copy of a queue: wait for "
                    "`asyncjobs copy` to end, or if it was interrupted, run it again"
                )
            self._is_open = True
        if not self.catalog.is_complete:
            await self.catalog.register()

    def request_claim(self) -> None:
        """Tell the runners of this process that jobs may have become claimable."""
        self.jobs_ready.notify(0)

    async def close(self) -> None:
        """Write what is still waiting, and close the store. Cancellation does not stop that."""
        await asyncio.shield(asyncio.create_task(self._close(), context=Context()))

    async def _close(self) -> None:
        if self._opening is not None:
            await asyncio.gather(self._opening, return_exceptions=True)
        await self.results.close()
        await self.watchers.close()
        await self.store.flush()
        await self.store.close()
