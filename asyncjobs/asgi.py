"""The adapter for ASGI frameworks such as FastAPI, Starlette and Quart."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from contextvars import Context
from typing import Any, Unpack

from .api.queue import JobQueue
from .core.errors import Error, InvalidType
from .core.options import expected
from .engine.holds import Page
from .runtime.log import logger
from .runtime.task_context import context_of
from .web import settings
from .web.messages import INCOMPLETE, LARGEST_BODY, Reply, Request, text_reply
from .web.service import Service

__all__ = ["JobsMiddleware"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_BODIES = ("http.response.body", "http.response.pathsend")
_FATAL = text_reply(500, "500: Internal Server Error")


class JobsMiddleware:
    """Run the jobs of `jobs` behind the pages of an ASGI app. It takes the options of `setup`.

    Jobs start after the app's lifespan has started, and stop at SIGTERM or Ctrl-C, or else before
    it ends. Without lifespan events the queue opens at the first request. Raises `InvalidValue` or
    `InvalidType` for a wrong option.
    """

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        jobs: JobQueue,
        **options: Unpack[settings.WebOptions],
    ) -> None:
        if not callable(app):
            raise InvalidType(expected("app", "an ASGI application", app))
        self.app = app
        self._requests_begun = self._requests_ended = 0
        try:
            self.service = Service(
                jobs,
                settings.check("JobsMiddleware()", options),
                request_counts=lambda: (self._requests_begun, self._requests_ended),
            )
        except Error as error:
            # Starlette makes its middleware in the lifespan, and uvicorn hides an error there.
            with suppress(RuntimeError):
                asyncio.get_running_loop()
                logger.error("the app cannot start: %s", error)
            raise
        self._loop: asyncio.AbstractEventLoop | None = None
        self._opening: asyncio.Future[None] | None = None
        self._keeping_open: asyncio.Task[None] | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        loop, service = asyncio.get_running_loop(), self.service
        if loop is not self._loop:
            await self._open_without_lifespan(scope)
        modes = service.modes
        if service.has_routes or modes.counts_pages:
            root, prefix = scope.get("root_path", ""), service.settings.prefix
            # Servers differ on whether the path includes the root path.
            path = (
                scope["path"].removeprefix(root)
                if scope["path"].startswith(f"{root}/")
                else scope["path"]
            )
            if path == prefix or path.startswith(f"{prefix}/"):
                if service.has_routes and scope["type"] == "http":
                    reply = await self._handle(scope, path.removeprefix(prefix), receive)
                    # This is how a server says that the client has gone.
                    with suppress(OSError):
                        await _reply(send, reply)
                    return None
                return await self.app(scope, receive, send)
            if modes.needs_address:
                tls = scope.get("scheme") in ("https", "wss")
                # Starlette notes how much of the root path is a proxy's. The rest is a `Mount`.
                mount = root.removeprefix(scope.get("app_root_path", root))
                modes.set_address(scope.get("server"), mount + prefix, tls)
        written: Page = loop.create_future()
        streaming = False

        async def noting_the_end(message: Message) -> None:
            nonlocal streaming
            streaming = True
            await send(message)
            # The app may go on after that, as Starlette does for its background tasks.
            if _is_last(message) and not written.done():
                written.set_result(None)

        self._requests_begun += 1
        try:
            if modes.page_begins(written, lambda: streaming):
                await self._waiting_for_jobs(scope, receive, send)
            else:
                await self.app(scope, receive, noting_the_end)
        finally:
            self._requests_ended += 1
            if not written.done():
                written.set_result(None)

    async def _waiting_for_jobs(self, scope: Message, receive: Receive, send: Send) -> None:
        ran = fatal = False

        async def after_jobs(message: Message) -> None:
            nonlocal ran, fatal
            if message["type"] == "http.response.start":
                ran = True
                fatal = await self.service.modes.before_sending()
                if fatal:
                    await _reply(send, _FATAL)
            if not fatal:
                await send(message)

        try:
            await self.app(scope, receive, after_jobs)
        except Exception:
            if not ran:
                await self.service.modes.before_sending()
            raise
        if not ran:
            await self.service.modes.before_sending()

    async def _handle(self, scope: Message, path: str, receive: Receive) -> Reply:
        body, more = b"", True
        while more and len(body) <= LARGEST_BODY:
            message = await receive()
            if message["type"] == "http.disconnect":
                return INCOMPLETE
            body += message.get("body", b"")
            more = message.get("more_body", False)
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        # Some servers and middleware end a body that was cut as if it were whole.
        promised = "" if "content-encoding" in headers else headers.get("content-length", "")
        if not more and promised.isdecimal() and len(body) < int(promised):
            return INCOMPLETE
        query = scope["query_string"].decode("latin-1")
        return await self.service.handle(Request(scope["method"], path, query, headers, body))

    async def _lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        service = self.service
        unread = [await receive()]
        try:
            await service.open(self._host(scope), context_of(asyncio.current_task()))
        except Error as error:
            await send({"type": "lifespan.startup.failed", "message": f"asyncjobs: {error}"})
            # Starlette's test client reports only what is raised.
            raise
        self._loop = asyncio.get_running_loop()
        answered = False

        async def relay_in() -> Message:
            if unread:
                return unread.pop()
            message = await receive()
            await service.stop()
            return message

        async def relay_out(message: Message) -> None:
            nonlocal answered
            answered = True
            if message["type"] == "lifespan.startup.complete":
                service.start()
            else:
                await service.close()
            await send(message)

        try:
            try:
                await self.app(scope, relay_in, relay_out)
            except Exception:
                # An app that knows no lifespan raises without reading anything.
                if not unread:
                    raise
            if not answered:
                unread.clear()
                await relay_out({"type": "lifespan.startup.complete"})
                await relay_in()
                await relay_out({"type": "lifespan.shutdown.complete"})
        finally:
            self._loop = None
            await service.close()

    def _host(self, scope: Message) -> object:
        # Starlette puts itself in the scope, and Quart has middleware wrap one of its methods.
        return scope.get("app") or getattr(self.app, "__self__", self.app)

    async def _open_without_lifespan(self, scope: Message) -> None:
        loop = asyncio.get_running_loop()
        if self._opening is None or self._opening.get_loop() is not loop:
            self._opening = loop.create_future()
            self._keeping_open = loop.create_task(
                self._keep_open(scope, self._opening), context=Context()
            )
        await asyncio.shield(self._opening)

    async def _keep_open(self, scope: Message, opened: asyncio.Future[None]) -> None:
        """Keep the queue open until the loop ends, which cancels this."""
        try:
            await self.service.open(self._host(scope), None)
            self.service.start()
            self._loop = asyncio.get_running_loop()
            opened.set_result(None)
            await asyncio.Future()
        except Exception as error:
            opened.set_exception(error)
        finally:
            self._loop = self._opening = None
            await self.service.close()


def _is_last(message: Message) -> bool:
    return message["type"] in _BODIES and not message.get("more_body")


async def _reply(send: Send, reply: Reply) -> None:
    headers = {**reply.headers, "Content-Length": str(len(reply.body))}
    encoded = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
    await send({"type": "http.response.body", "body": reply.body})
