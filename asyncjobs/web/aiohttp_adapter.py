"""The adapter for aiohttp."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextvars import Context
from typing import Any, Unpack

from aiohttp import web
from aiohttp.typedefs import Handler

from ..api.queue import JobQueue
from ..core.errors import InvalidType, UsageError
from ..runtime.task_context import context_of
from . import settings
from .internal import endpoint
from .messages import INCOMPLETE, LARGEST_BODY, TOO_LARGE, Reply, Request
from .service import Service

SERVICE = web.AppKey("asyncjobs", Service)


def setup(app: web.Application, jobs: JobQueue, **options: Unpack[settings.WebOptions]) -> None:
    """Run the jobs of `jobs` behind the pages of `app`.

    Wherever this is called, jobs start after all of the app's start-up and stop before any of its
    cleanup, and both may enqueue. Raises `InvalidValue` or `InvalidType` for a wrong option, and
    `UsageError` if the app has started or has a queue already.
    """
    if not isinstance(app, web.Application):
        raise InvalidType(
            f"setup() takes an aiohttp Application first, not {type(app).__name__}; "
            "an ASGI app is wrapped in asyncjobs.asgi.JobsMiddleware instead"
        )
    if app.pre_frozen:
        raise UsageError("call setup() before the app starts or is added to another app")
    if SERVICE in app:
        raise UsageError("setup() was called twice for this app, which has one queue")
    adapter = Adapter(app, Service(jobs, settings.check("setup()", options)))
    if adapter.service.settings.run_rate == 0:
        return
    if adapter.service.settings.mode == "loop":
        # This mode need only see each page begin. Around the router that costs a fraction of what
        # aiohttp spends on an app's first middleware.
        router: Any = app.router
        middleware, resolve = adapter.middleware, router.resolve
        router.resolve = lambda request: middleware(request, resolve)
    else:
        app.middlewares.insert(0, adapter.middleware)


class Adapter:
    """Ties a service to an app's start-up and cleanup, and mounts its routes."""

    def __init__(self, app: web.Application, service: Service) -> None:
        self.service = app[SERVICE] = service
        self._modes = service.modes
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting: asyncio.Task[None] | None = None
        self._prefix = service.settings.prefix
        self._root: web.AbstractResource | None = None
        if service.has_routes:
            self._root = app.router.add_route("*", self._prefix, self._handle).resource
            app.router.add_route("*", self._prefix + "/{path:.*}", self._handle)
        app.cleanup_ctx.insert(0, self._lifetime)
        app.on_shutdown.insert(0, self._wind_down)
        app.on_cleanup.insert(0, self._stop)
        app.on_cleanup.append(self._close)

    # Not a coroutine, so that a page which does not wait for jobs pays for no frame of ours.
    def middleware(self, request: web.Request, handler: Handler) -> Awaitable[web.StreamResponse]:
        modes = self._modes
        if modes.counts_pages:
            path = request.path
            if path.startswith(self._prefix) and path[len(self._prefix) :][:1] in ("", "/"):
                # The endpoint has its own signature, and must not end at the app's login page.
                ours = self.service.has_endpoint and path == self._prefix + endpoint.PATH
                return self._handle(request) if ours else handler(request)
            if modes.needs_address:
                address, tls = map(request.get_extra_info, ("sockname", "sslcontext"))
                if address is not None:
                    modes.set_address(address, self._prefix, tls is not None)
        # aiohttp gives each request a task, which ends when the response is written.
        # Passing the loop saves a system call.
        written: Any = asyncio.current_task(self._loop)
        writer = request.writer
        if modes.page_begins(written, lambda: writer.output_size):
            return self._waiting_for_jobs(request, handler)
        return handler(request)

    # What `@web.middleware` does. aiohttp 3 needs it, and aiohttp 4 warns of the decorator.
    vars(middleware)["__middleware_version__"] = 1

    async def _waiting_for_jobs(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except Exception as error:
            if await self._modes.before_sending():
                raise web.HTTPInternalServerError from error
            raise
        if await self._modes.before_sending() and not response.prepared:
            raise web.HTTPInternalServerError
        return response

    async def _handle(self, request: web.Request) -> web.Response:
        reply = await self._answer(request)
        return web.Response(status=reply.status, body=reply.body, headers=reply.headers)

    async def _answer(self, request: web.Request) -> Reply:
        # A body of unknown length is still bounded, by the app's own limit.
        if (request.content_length or 0) > LARGEST_BODY:
            return TOO_LARGE
        try:
            body = await request.read()
        except (ConnectionError, web.RequestPayloadError):
            return INCOMPLETE
        headers = {name.lower(): value for name, value in request.headers.items()}
        path, query = request.path.removeprefix(self._prefix), request.rel_url.raw_query_string
        return await self.service.handle(Request(request.method, path, query, headers, body))

    async def _lifetime(self, app: web.Application) -> AsyncIterator[None]:
        if self._root is not None:
            # In a sub-application, this includes the path at which that is mounted.
            self._prefix = self._root.canonical
        # Hooks and middlewares that were added after `setup` must not come outside ours.
        if not app.on_cleanup.frozen:
            _move(app.on_shutdown, self._wind_down, 0)
            _move(app.on_cleanup, self._stop, 0)
            _move(app.on_cleanup, self._close, len(app.on_cleanup))
            if self.middleware in app.middlewares:
                _move(app.middlewares, self.middleware, 0)
        self._loop = asyncio.get_running_loop()
        await self.service.open(app, context_of(asyncio.current_task()))
        self._starting = asyncio.create_task(self._start_after(app), context=Context())
        try:
            yield
        finally:
            # When start-up fails, aiohttp ends cleanup contexts and calls no other hook.
            if not app.frozen:
                await self._close(app)

    async def _start_after(self, app: web.Application) -> None:
        # aiohttp has no hook for the end of start-up, but that is when it freezes the app.
        while not app.frozen:
            await asyncio.sleep(0.002)
        self.service.start()

    async def _wind_down(self, app: web.Application) -> None:
        if self._starting is not None:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        await self.service.wind_down()

    async def _stop(self, app: web.Application) -> None:
        await self._wind_down(app)
        await self.service.stop()

    async def _close(self, app: web.Application) -> None:
        try:
            await self._stop(app)
        finally:
            await self.service.close()


def _move(hooks: Any, hook: object, position: int) -> None:
    hooks.remove(hook)
    hooks.insert(position, hook)
