"""The queue that a command works on, which `--app` or `--db` names."""

import os
import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    redirect_stdout,
)
from dataclasses import dataclass, replace

from ..api.queue import JobQueue
from ..api.selection import stored_task
from ..core.errors import UsageError
from ..core.task_row import TaskRow
from ..engine.session import Session
from ..web import settings
from .loading import load

TOKEN_VARIABLE = "ASYNCJOBS_ADMIN_TOKEN"


@dataclass(frozen=True)
class Target:
    """A queue, and what the command line needs of the app around it."""

    jobs: JobQueue
    web: settings.WebSettings | None = None
    # Where a sub-application is mounted.
    mount: str = ""
    lifetime: Callable[[], AbstractAsyncContextManager[object]] = nullcontext

    @property
    def session(self) -> Session:
        return self.jobs.engine.current()

    def web_options(self) -> settings.WebOptions:
        """The app's prefix, and its admin token or else the environment's."""
        given: settings.WebOptions = {"admin_token": os.environ.get(TOKEN_VARIABLE) or None}
        if self.web is not None:
            given["prefix"] = self.web.prefix
            given["admin_token"] = self.web.admin_token or given["admin_token"]
        return given

    def make_room(self, args: Namespace, *, has_siblings: bool = False) -> None:
        """Apply `--concurrency` and `--threads` to the runners that start from now on."""
        usual = self.jobs.engine.settings
        self.jobs.engine.settings = replace(
            usual,
            concurrency=args.concurrency or usual.concurrency,
            threads=args.threads or usual.threads,
            has_siblings=has_siblings,
        )

    async def handles(self, names: Iterable[str] | None) -> list[str]:
        """The handles of tasks that were named as people type them. Raises `TaskNotFound`."""
        ids = [await stored_task(self.session.catalog, name) for name in names or ()]
        stored = await self.session.catalog.load() if ids else {}
        return [stored[task].handle for task in dict.fromkeys(ids)]

    async def stored(self, handle: str) -> TaskRow:
        return (await self.session.catalog.load())[self.session.catalog.ids[handle]]

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """Run the app's start-up and cleanup around the block. It starts no runner of its own."""
        async with AsyncExitStack() as stack:
            with self.session.host.runners_suppressed():
                await stack.enter_async_context(self.lifetime())
            yield


@asynccontextmanager
async def opened(
    args: Namespace, *, needs_code: bool = False, prefers_app: bool = False, creates: bool = False
) -> AsyncIterator[Target]:
    """Open the queue that the options name, or else the one that the environment names.

    Only with `creates` may a database that is named without an app be created or migrated.
    """
    app, database = args.app, args.db
    if database is not None and needs_code:
        raise UsageError(f"{args.command} needs the tasks' code: give --app module:name, not --db")
    if database is not None and app is not None:
        raise UsageError("give --app or --db, not both: an app names its own database")
    if app is None and database is None:
        app = os.environ.get("ASYNCJOBS_APP", "").strip() or None
        if not (needs_code or (prefers_app and app)):
            database = os.environ.get("ASYNCJOBS_DB", "").strip() or None
    if database is not None:
        target = Target(JobQueue(database) if creates else JobQueue.existing(database))
    elif app is not None:
        # What the app prints is no part of the answer.
        with redirect_stdout(sys.stderr):
            target = await _of_app(app)
    else:
        other = "" if needs_code else ", or --db PATH_OR_URL (or set ASYNCJOBS_DB)"
        raise UsageError(f"name the queue with --app module:name (or set ASYNCJOBS_APP){other}")
    async with target.jobs:
        yield target


def each_or_all(handles: Sequence[str]) -> Sequence[str | None]:
    """What to pass as `task=`, call by call: each handle, or `None` once for every task."""
    return handles or (None,)


async def _of_app(spec: str) -> Target:
    found = await load(spec)
    if isinstance(found, JobQueue):
        return Target(found)
    # Imported only now, since it needs aiohttp, which is slow to import.
    from .hosting import hosted

    host = hosted(found)
    if host is None:
        raise UsageError(
            f"{spec} gives a {type(found).__name__} with no queue. Name a JobQueue, an app with "
            "asyncjobs.setup or JobsMiddleware, or a function without arguments that returns one."
        )
    return Target(host.service.jobs, host.service.settings, host.mount, host.lifetime)
