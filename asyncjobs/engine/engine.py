"""What stands behind a `JobQueue`, open or closed."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import ClassVar
from weakref import WeakSet

from ..core.errors import InvalidValue, UsageError
from ..runtime import forks
from ..store import Database, check_database
from .background import Background
from .definition import Definition
from .host import Host
from .module_lines import ModuleLine, modules_being_run
from .session import Session
from .settings import Settings
from .stand_in import StandIn


class Engine:
    """Keeps a queue's definitions, and shares one session among all who have the queue open."""

    # Those of this process, among which a child process looks for its task.
    instances: ClassVar["WeakSet[Engine]"] = WeakSet()

    def __init__(self, settings: Settings) -> None:
        self.instances.add(self)
        self.settings = settings
        self.made_at = next(modules_being_run(), None)
        self.definitions: dict[str, Definition] = {}
        self._defined_at: dict[str, ModuleLine | None] = {}
        # The handle that each name and alias belongs to.
        self._owners: dict[str, str] = {}
        self._database: Database | None = None
        self._session: Session | None = None
        self._users: Counter[Session] = Counter()
        self.may_create = True
        # For blocking code, while there is no open session.
        self.background = Background(self._opened_in_background)
        self._in_background: dict[asyncio.AbstractEventLoop, Session] = {}
        self.stand_in: StandIn | None = None

    @property
    def database(self) -> Database | None:
        return self._database

    @property
    def session(self) -> Session | None:
        """The open session, whichever loop it belongs to."""
        return self._session

    def in_background_on(self, loop: asyncio.AbstractEventLoop) -> Session | None:
        return self._in_background.get(loop)

    def set_database(self, database: Database | None) -> None:
        if database is not None:
            check_database(database)
        is_in_use = self._session is not None and not self._session.host.suppresses_runners
        if is_in_use and database != self._database:
            raise UsageError(
                "jobs.database cannot change while the queue is open: assign it earlier"
            )
        if database != self._database:
            self._database = database
            self.background.close()

    def require_existing(self) -> None:
        """From now on, opening never creates or migrates a database."""
        self.may_create = False

    def add(self, definition: Definition) -> Definition:
        """Returns the one in force, since a script may be run again under its module's name."""
        handle, line = definition.handle, next(modules_being_run(), None)
        other = self.definitions.get(handle)
        if other is not None and not (line and line.repeats(self._defined_at[handle])):
            raise InvalidValue(
                f"the task {handle} is defined twice, in {other.function.__module__} "
                f"and in {definition.function.__module__}: rename one with @jobs.task(name=...)"
            )
        names = (handle, *definition.aliases)
        for name in names:
            if (owner := self._owners.get(name, handle)) != handle:
                raise InvalidValue(
                    f"{name} would be a name of both {owner} and {handle}, and its jobs can go to "
                    "only one: remove that task, or take the name out of aliases="
                )
        self._owners |= dict.fromkeys(names, handle)
        self._defined_at[handle] = line
        # Jobs need the globals of the copy that is served: the later, unless one runs already.
        if other is None or self._session is None:
            self.definitions[handle] = definition
        return self.definitions[handle]

    def current(self) -> Session:
        """The open session, which must belong to the running loop."""
        session, loop = self._session, asyncio.get_running_loop()
        if session is not None and session.loop is loop:
            return session
        if loop in self._in_background:
            return self._in_background[loop]
        if session is None:
            raise UsageError(
                "the queue is not open: call asyncjobs.setup(app, jobs) in an aiohttp app, wrap an "
                "ASGI app in asyncjobs.asgi.JobsMiddleware, or use `async with jobs:`"
            )
        raise UsageError(
            "the queue is open on another event loop: use enqueue_sync or jobs.blocking from "
            "other threads, or give this loop a JobQueue of its own"
        )

    async def opened(self) -> Session:
        """The open session, with every task registered."""
        session = self.current()
        await session.make_ready()
        return session

    async def acquire(self) -> Session:
        """Open the queue, or share its session if it is open. Each call needs one `release`."""
        session = self.acquire_lazily()
        try:
            await session.make_ready()
        except BaseException:
            await self.release(session)
            raise
        return session

    def acquire_lazily(self) -> Session:
        """The same, but the database is opened only when it is first used."""
        if self._session is None and asyncio.get_running_loop() not in self._in_background:
            self._session = self._new_session()
            self.background.close()
        session = self.current()
        self._users[session] += 1
        forks.protected.add(session)
        return session

    async def release(self, session: Session) -> None:
        self._users[session] -= 1
        if not self._users[session]:
            del self._users[session]
            forks.protected.discard(session)
            if self._session is session:
                self._session = None
            await session.close()

    def is_open(self, session: Session) -> bool:
        return session in self._users

    @contextmanager
    def swapped(self, database: Database) -> Iterator[StandIn]:
        """Within the block the queue opens on another database, and apps start no runner."""
        usual, outer, stand_in = self._session, self.stand_in, StandIn(database)
        if usual is not None:
            stand_in.host.attach(usual.host.app, usual.host.context)
        self.stand_in, self._session = stand_in, None
        self.background.close()
        try:
            with stand_in.host.runners_suppressed():
                yield stand_in
        finally:
            self.stand_in = outer
            self._session = usual if usual is not None and self.is_open(usual) else None
            self.background.close()

    def _new_session(self) -> Session:
        stand_in = self.stand_in
        database = self._database if stand_in is None else stand_in.database
        if database is None:
            raise UsageError(
                'the queue has no database: write JobQueue("jobs.db"), or assign jobs.database '
                "before opening it; if a factory assigns it, give --app that factory"
            )
        host = Host() if stand_in is None else stand_in.host
        session = Session(
            database,
            self.settings,
            self.definitions,
            self.opened,
            host,
            self.made_at,
            create=self.may_create,
        )
        if stand_in is not None:
            session.store.advance_clock(stand_in.clock_offset)
        return session

    @asynccontextmanager
    async def _opened_in_background(self) -> AsyncIterator[Session]:
        # Apart from the open session, so that an app can still open the queue on its own loop.
        loop = asyncio.get_running_loop()
        self._in_background[loop] = self._new_session()
        try:
            session = await self.acquire()
            try:
                yield session
            finally:
                await self.release(session)
        finally:
            del self._in_background[loop]
