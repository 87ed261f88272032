"""Which admin routes there are, and who may ask."""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from ...api.queue import JobQueue
from ...core import options
from ...core.errors import Error, JobNotFound, StoreError, TaskNotFound, UsageError, for_operators
from ...store.schema import migrations
from ..internal import signing
from ..messages import NOT_FOUND, Reply, Request, text_reply
from . import bulk, changes, files, groups, jobs, schedules, tasks, urls, workflows
from .changes import REENABLE_PARAMETERS, RUN_PARAMETERS
from .health import Health
from .overview import Overview
from .parameters import Parameters, whole_number

_READS = ("GET", "HEAD")
_WRITES = ("POST",)

_UNAUTHORIZED = text_reply(
    401,
    "send the app's admin_token in the header 'Authorization: Bearer TOKEN'",
    {"WWW-Authenticate": 'Bearer realm="asyncjobs"'},
)
_WRONG_SIGNATURE = text_reply(
    403,
    "auth= is not the signature of this path and these actions, or admin_token has changed: "
    "get the URL from `asyncjobs tasks --urls`",
)
_SIGNED_ID = text_reply(
    403,
    "this URL names a task by id, which may have been another task's in the database that it was "
    "made for: get a new URL from `asyncjobs tasks --urls`",
)
_TOO_LATE = text_reply(
    409, "this request arrived after its sender had stopped waiting, so nothing was changed"
)


@dataclass(frozen=True)
class _Route:
    """One path, the function that answers it, and the parameters that it `takes`."""

    methods: tuple[str, ...]
    # A regular expression, whose groups are passed to `answer` after the queue and parameters.
    path: str
    answer: Callable[..., Awaitable[Reply]]
    takes: tuple[str, ...] = ()
    # Whether a signed URL may stand in for the token, and GET for POST.
    for_cron: bool = False


def _routes(health: Health, overview: Overview) -> tuple[_Route, ...]:
    return (
        _Route(_READS, "/health", health.check),
        _Route(_READS, "/metrics", overview.metrics),
        _Route(_READS, "/api/overview", overview.json),
        _Route(_READS, "/api/jobs", jobs.many, jobs.PARAMETERS),
        _Route(_WRITES, "/api/jobs/retry", bulk.retry, bulk.PARAMETERS),
        _Route(_WRITES, "/api/jobs/cancel", bulk.cancel, bulk.PARAMETERS),
        _Route(_READS, "/api/jobs/([^/]+)", jobs.one),
        _Route(_READS, "/api/jobs/([^/]+)/steps", workflows.steps, workflows.STEPS_PARAMETERS),
        _Route(_WRITES, "/api/jobs/([^/]+)/signal", workflows.signal, workflows.SIGNAL_PARAMETERS),
        _Route(_READS, "/api/stats", tasks.stats, tasks.STATS_PARAMETERS),
        _Route(_READS, "/api/groups", groups.longest, groups.PARAMETERS),
        _Route(_READS, "/api/schedules", schedules.page, schedules.PARAMETERS),
        _Route(_READS, "/api/tasks/([^/]+)/parameters", tasks.parameters),
        _Route(_WRITES, "/api/tasks/([^/]+)/disable", changes.disable, ("group",)),
        _Route(_WRITES, "/api/tasks/([^/]+)/enable", changes.enable, ("group",)),
        _Route(_WRITES, "/api/tasks/([^/]+)/forget", changes.forget),
        _Route(_WRITES, "/tasks/([^/]+)/run", changes.run, RUN_PARAMETERS, for_cron=True),
        _Route(_WRITES, "/reenable", changes.reenable, REENABLE_PARAMETERS, for_cron=True),
    )


class AdminRoutes:
    """Finds the route of a request, checks its token or signature, and answers it."""

    def __init__(self, queue: JobQueue, token: str) -> None:
        self._token = token
        self._files = files.load()
        self._queue = queue
        self._overview = Overview()
        self._routes = _routes(Health(), self._overview)

    async def handle(self, request: Request) -> Reply:
        """Answer a request under the prefix. Our own errors become replies."""
        if request.path in self._files:
            return self._files[request.path] if request.method in _READS else _only(_READS)
        for route in self._routes:
            if found := re.fullmatch(route.path, request.path.removesuffix("/")):
                try:
                    reply = await self._answer(route, request, found)
                except Error as error:
                    reply = text_reply(_status(error), for_operators(error))
                return replace(reply, headers={**reply.headers, "Asyncjobs-Time": str(_clock())})
        return NOT_FOUND

    async def _answer(self, route: _Route, request: Request, found: re.Match[str]) -> Reply:
        signed = route.for_cron and re.search("(^|&)auth=", request.query) is not None
        if not signed and not self._has_token(request):
            return _UNAUTHORIZED
        # Not HEAD, which link checkers send.
        methods = ("GET", *route.methods) if signed else route.methods
        if request.method not in methods:
            return _only(methods)
        deadline = request.headers.get("asyncjobs-deadline")
        if deadline is not None and whole_number("Asyncjobs-Deadline", deadline) < _clock():
            return _TOO_LATE
        given = Parameters.of(request)
        if signed:
            expected = urls.signature(self._token, found[0], given.actions)
            if not signing.same(given.text("auth") or "", expected):
                return _WRONG_SIGNATURE
            if unsigned := [name for name in RUN_PARAMETERS if name in given.names]:
                refusal = f"a signed URL carries no {unsigned[0]}: send the token instead"
                return text_reply(403, refusal)
            if urls.names_an_id(found.groups(), given.actions) and not await self._had_id_urls():
                return _SIGNED_ID
        elif route.takes or route.methods is _WRITES:
            # A misspelled filter or dry_run would otherwise change more than was meant.
            options.refuse_unknown(found[0], given.names, route.takes)
        try:
            return await route.answer(self._queue, given, *found.groups())
        finally:
            if route.methods is _WRITES:
                self._overview.forget()

    async def _had_id_urls(self) -> bool:
        """Whether the database dates from the release that printed URLs with ids."""
        session = await self._queue.engine.opened()
        return await session.store.read(migrations.first_format) == 1

    def _has_token(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
        return scheme.lower() == "bearer" and signing.same(token.strip(), self._token)


def _only(methods: tuple[str, ...]) -> Reply:
    allowed = ", ".join(methods)
    return text_reply(405, f"this route takes only {allowed}", {"Allow": allowed})


def _clock() -> int:
    """In milliseconds, as a browser counts."""
    return time.time_ns() // 1_000_000


def _status(error: Error) -> int:
    if isinstance(error, StoreError | UsageError):
        return 503
    return 404 if isinstance(error, TaskNotFound | JobNotFound) else 400
