"""Apps that serve one page, and the ways to measure them under load from another process."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

import asyncjobs

from .harness import Sample
from .load import Load, generate, precise_loop
from .processes import Child
from .servers import LOOPBACK
from .work import Tally, noop, queue_of, read_tally, tally

PAGE = b"x" * 2048
WARM_UP = 0.1
# The run rates of the sweep.
RATES = ["0", "0.5", "1", "2", "4", "8", "16", "64", "auto"]

Enqueue = Callable[[int], Awaitable[object]]


def aiohttp_app(enqueue: Enqueue | None) -> web.Application:
    async def page(request: web.Request) -> web.Response:
        if enqueue:
            await enqueue(1)
            tally.mark_enqueue()
        return web.Response(body=PAGE, content_type="text/html")

    app = web.Application()
    app.router.add_get("/", page)
    return app


def _asgi_app(enqueue: Enqueue | None) -> Any:
    headers = [(b"content-type", b"text/html"), (b"content-length", b"%d" % len(PAGE))]

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": (await receive())["type"] + ".complete"})
            return
        if enqueue:
            await enqueue(1)
            tally.mark_enqueue()
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": PAGE})

    return app


@asynccontextmanager
async def serve(app: Any) -> AsyncIterator[int]:
    """Serve an aiohttp app, or an ASGI app by uvicorn, on a loopback port, which it yields."""
    if isinstance(app, web.Application):
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, 0, backlog=1024).start()
        yield runner.addresses[0][1]
        await runner.cleanup()
        return
    import uvicorn

    server = uvicorn.Server(
        uvicorn.Config(app, LOOPBACK, 0, log_level="error", timeout_keep_alive=3600)
    )
    async with asyncio.TaskGroup() as group:
        group.create_task(server.serve())
        while not server.started:
            await asyncio.sleep(0.005)
        yield server.servers[0].sockets[0].getsockname()[1]
        server.should_exit = True


@dataclass(frozen=True)
class Site:
    """The page, with asyncjobs set up with these options. With `None` for them it is bare."""

    options: dict[str, Any] | None = field(default_factory=dict)
    enqueues: bool = False
    job: Callable[..., Any] = noop
    asgi: bool = False
    process: bool = False

    @asynccontextmanager
    async def serve(self, database: str) -> AsyncIterator[int]:
        jobs, task = queue_of(database, self.job, process=self.process, grace=0)
        app = (_asgi_app if self.asgi else aiohttp_app)(task.enqueue if self.enqueues else None)
        if self.options is not None and self.asgi:
            from asyncjobs.asgi import JobsMiddleware

            app = JobsMiddleware(app, jobs, **self.options)
        elif self.options is not None:
            asyncjobs.setup(app, jobs, **self.options)
        async with serve(app) as port:
            yield port


async def jobs_so_far() -> dict[str, float]:
    return {"jobs/s": tally.ran, "at": time.monotonic()}


def under_load(
    server: Child,
    port: int,
    load: Load,
    totals: Callable[[], Awaitable[dict[str, float]]] = jobs_so_far,
) -> Sample:
    """Measure the pages, and how fast the server's `totals` grow over the same time."""
    with Child(precise_loop if load.rate else None) as generator:
        generator.wait_until_ready()
        start = time.monotonic() + WARM_UP
        generator.begin(generate, port, load, start)
        readings = []
        for moment in (start, start + load.seconds):
            time.sleep(max(0, moment - time.monotonic()))
            readings.append(server.call(totals))
        sample = generator.finish(timeout=90 + load.seconds)
    before, after = readings
    elapsed = after.pop("at") - before["at"]
    return sample | {name: (total - before[name]) / elapsed for name, total in after.items()}


def over_backlog(site: Site, database: str, backlog: int, load: Load) -> Sample:
    """Measure a site whose jobs come from a backlog, which has to outlast the load."""
    with Child() as server:
        sample = under_load(server, server.enter(site.serve, database), load)
        if backlog and server.call(read_tally).ran >= backlog:
            sample["backlog"] = "the backlog ran out"
    return sample


def wait_for_jobs(read: Callable[[], Tally], wanted: int, seconds: float) -> Tally:
    """Return the tally once that many jobs ran, or after that long."""
    deadline = time.monotonic() + seconds
    while (now := read()).ran < wanted and time.monotonic() < deadline:
        time.sleep(0.02)
    return now


def completed_pages(server: Child, worker: Child, port: int, load: Load) -> Sample:
    """Pages a second, where a page that enqueued a job counts only once that job ran.

    A worker that fell behind gets as long again to catch up, and the time that it takes counts.
    """
    with Child() as generator:
        generator.wait_until_ready()
        start = time.monotonic() + WARM_UP
        generator.begin(generate, port, load, start)
        sample: Sample = generator.finish(timeout=90 + load.seconds)
    if (served := server.call(read_tally)).enqueued:
        done = wait_for_jobs(lambda: worker.call(read_tally), served.enqueued, load.seconds)
        ended_at = max(start + load.seconds, done.last_ran_at)
        sample["pages/s"] = done.ran / (ended_at - served.first_enqueued_at)
    return sample
