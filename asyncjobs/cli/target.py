"""What `--app` and `--db` name."""

import inspect
import logging
import os
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..admin.selection import stored_task
from ..errors import Error, UsageError, did_you_mean
from ..queue import JobQueue
from ..session import Session
from ..web import settings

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
        return self.jobs._registry.current()

    def web_options(self) -> settings.WebOptions:
        """The app's prefix, and its admin token or else the environment's."""
        given: settings.WebOptions = {"admin_token": os.environ.get(TOKEN_VARIABLE) or None}
        if self.web is not None:
            given["prefix"] = self.web.prefix
            given["admin_token"] = self.web.admin_token or given["admin_token"]
        return given

    async def handles(self, names: Iterable[str] | None) -> list[str]:
        """The handles of tasks that were named as people type them. Raises `TaskNotFound`."""
        ids = [await stored_task(self.session, name) for name in names or ()]
        return [self.session.handles[task] for task in dict.fromkeys(ids)]

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """Run the app's start-up and cleanup around the block. It starts no runner of its own."""
        self.session.passive = True
        async with self.lifetime():
            self.session.passive = False
            yield


@asynccontextmanager
async def opened(
    args: Namespace, *, needs_code: bool = False, prefers_app: bool = False
) -> AsyncIterator[Target]:
    """Open the queue that the options name, or else the one that the environment names."""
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
        target = Target(JobQueue.existing(database))
    elif app is not None:
        # What the app prints is no part of the answer.
        with redirect_stdout(sys.stderr):
            target = await _load(app)
    else:
        other = "" if needs_code else ", or --db PATH_OR_URL (or set ASYNCJOBS_DB)"
        raise UsageError(f"name the queue with --app module:name (or set ASYNCJOBS_APP){other}")
    async with target.jobs:
        yield target


def each_or_all(handles: Sequence[str]) -> Sequence[str | None]:
    """The values of `task=` that cover these tasks, or without any all of them."""
    return handles or (None,)


@contextmanager
def app_code(activity: str) -> Iterator[None]:
    """Turn what the app's own code raises into one line that says where."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if _is_the_apps(each.filename)]
        where = f" at {os.path.relpath(own[-1].filename)}:{own[-1].lineno}" if own else ""
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        if isinstance(error, RuntimeError) and "event loop" in cause and "import" in activity:
            cause = 'it starts a server or a loop; put that under `if __name__ == "__main__":`'
            # The server that it could not start would bury this line under complaints at exit.
            warnings.filterwarnings("ignore", "coroutine .* was never awaited")
            logging.getLogger("asyncio").disabled = True
        raise UsageError(f"{activity} failed{where}: {cause}") from None


def _is_the_apps(filename: str) -> bool:
    path = Path(filename)
    ours = path.is_relative_to(Path(__file__).parents[1]) or "site-packages" in path.parts
    return path.is_relative_to(Path.cwd()) and not ours


async def _load(spec: str) -> Target:
    module_name, _, name = (part.strip() for part in spec.partition(":"))
    module = _import(module_name)
    if not name:
        raise UsageError(f"--app takes module:name, such as {module_name}:{_suggestion(module)}")
    found: object = module
    for part in name.removesuffix("()").split("."):
        if not hasattr(found, part):
            hint = did_you_mean(part, dir(found)) or f" (try {module_name}:{_suggestion(module)})"
            raise UsageError(f"{module_name} has no {name!r}{hint}")
        found = getattr(found, part)
    if inspect.isroutine(found) and _takes_no_arguments(found):
        with app_code(f"calling {spec}"):
            found = found()
            if inspect.isawaitable(found):
                found = await found
    if isinstance(found, JobQueue):
        return Target(found)
    # Only now, since it imports aiohttp.
    from .hosting import hosted

    target = hosted(found)
    if target is None:
        raise UsageError(
            f"{spec} gives a {type(found).__name__} with no queue. Name a JobQueue, an app with "
            "asyncjobs.setup or JobsMiddleware, or a function without arguments that returns one."
        )
    return target


def _import(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    if name.endswith(".py") or "/" in name:
        path = Path(os.path.expanduser(name.removesuffix(".py")))
        name = ".".join(path.parts)
        if not all(map(str.isidentifier, path.parts)):
            sys.path.insert(0, str(path.parent.resolve()))
            name = path.name
    if not name or name.startswith("."):
        raise UsageError("--app takes module:name, such as mysite:app")
    with app_code(f"importing {name}"):
        try:
            return import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    hint = did_you_mean(name, [path.stem for path in Path.cwd().glob("*.py")])
    raise UsageError(
        f"there is no module {name!r}{hint} in {os.getcwd()} or on Python's path: "
        "--app takes module:name, found from the current folder"
    )


def _suggestion(module: ModuleType) -> str:
    """The likeliest name. An app is better than its queue, since its start-up then runs."""
    apps = [name for name in ("app", "create_app", "application") if hasattr(module, name)]
    queues = [name for name, value in vars(module).items() if isinstance(value, JobQueue)]
    return next(iter(apps + queues), "app")


def _takes_no_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True
