"""Which admin routes there are, and who may ask."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ...api.queue import JobQueue
from ...core import options
from ...core.errors import Error, JobNotFound, StoreError, TaskNotFound, UsageError
from ...store.schema import migrations
from ..internal import signing
from ..messages import NOT_FOUND, Reply, Request, text_reply
from . import files, urls
from .changes import RUN_PARAMETERS, Changes
from .health import Health
from .jobs import JobViews
from .overview import Overview
from .parameters import Parameters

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


@dataclass(frozen=True)
class _Route:
    """One path, the function that answers it, and the parameters that it `takes`."""

    methods: tuple[str, ...]
    # A regular expression, whose groups are passed to `answer` after the parameters.
    path: str
    answer: Callable[..., Awaitable[Reply]]
    takes: tuple[str, ...] = ()
    # Whether a signed URL may stand in for the token, and GET for POST.
    for_cron: bool = False


class AdminRoutes:
    """Finds the route of a request, checks its token or signature, and answers it."""

    def __init__(self, jobs: JobQueue, token: str) -> None:
        self._engine = jobs.engine
        self._token = token
        self._files = files.load()
        overview = self._overview = Overview(jobs)
        views, changes = JobViews(jobs), Changes(jobs)
        selection = ("ids", "task", "state")
        listing = ("task", "state", "parent", "after", "limit", "order")
        self._routes = (
            _Route(_READS, "/health", Health(jobs).check),
            _Route(_READS, "/metrics", overview.metrics),
            _Route(_READS, "/api/overview", overview.json),
            _Route(_READS, "/api/jobs", views.many, listing),
            _Route(_WRITES, "/api/jobs/retry", changes.retry, selection),
            _Route(_WRITES, "/api/jobs/cancel", changes.cancel, selection),
            _Route(_READS, "/api/jobs/([^/]+)", views.one),
            _Route(_WRITES, "/api/tasks/([^/]+)/disable", changes.disable),
            _Route(_WRITES, "/api/tasks/([^/]+)/enable", changes.enable),
            _Route(_WRITES, "/tasks/([^/]+)/run", changes.run, RUN_PARAMETERS, for_cron=True),
            _Route(_WRITES, "/reenable", changes.reenable, ("actions", "dry_run"), for_cron=True),
        )

    async def handle(self, request: Request) -> Reply:
        """Answer a request under the prefix. Our own errors become replies."""
        if request.path in self._files:
            return self._files[request.path] if request.method in _READS else _only(_READS)
        for route in self._routes:
            if found := re.fullmatch(route.path, request.path.removesuffix("/")):
                try:
                    return await self._answer(route, request, found)
                except Error as error:
                    return text_reply(_status(error), str(error))
        return NOT_FOUND

    async def _answer(self, route: _Route, request: Request, found: re.Match[str]) -> Reply:
        signed = route.for_cron and re.search("(^|&)auth=", request.query) is not None
        if not signed and not self._has_token(request):
            return _UNAUTHORIZED
        # Not HEAD, which link checkers send.
        methods = ("GET", *route.methods) if signed else route.methods
        if request.method not in methods:
            return _only(methods)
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
        elif route.takes:
            # A misspelled filter or dry_run would otherwise change more than was meant.
            options.refuse_unknown(found[0], given.names, route.takes)
        try:
            return await route.answer(given, *found.groups())
        finally:
            if route.methods is _WRITES:
                self._overview.forget()

    async def _had_id_urls(self) -> bool:
        """Whether the database dates from the release that printed URLs with ids."""
        session = await self._engine.opened()
        return await session.store.read(migrations.first_format) == 1

    def _has_token(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
        return scheme.lower() == "bearer" and signing.same(token.strip(), self._token)


def _only(methods: tuple[str, ...]) -> Reply:
    allowed = ", ".join(methods)
    return text_reply(405, f"this route takes only {allowed}", {"Allow": allowed})


def _status(error: Error) -> int:
    if isinstance(error, StoreError | UsageError):
        return 503
    return 404 if isinstance(error, TaskNotFound | JobNotFound) else 400
