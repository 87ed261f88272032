"""An app for the command line's tests, which copy it into their folder as mysite.py."""

import asyncio
import os
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import asyncjobs

TOKEN = "a-token-for-the-tests"
apps = []


def record(line):
    with open("events", "a") as events:
        print(line, file=events)


def make_queue(database=None, **options):
    jobs = asyncjobs.JobQueue(database or os.environ["SITE_DB"], grace=0.1, **options)

    @jobs.task
    async def greet(name="ada"):
        print("printed by a job")
        if name == "loud":
            subprocess.run(["echo", "and by its process"], check=True)
        record(f"greet {name}")

    @jobs.task(max_attempts=1)
    async def explode(message="boom"):
        raise ValueError(message)

    @jobs.task
    async def hang():
        record(f"hang {os.getpid()}")
        while not Path("release").exists():
            await asyncio.sleep(0.01)

    @jobs.task
    async def block():
        record(f"block {os.getpid()}")
        while True:
            time.sleep(0.01)

    @jobs.task
    async def which_app():
        record("job in the app" if asyncjobs.current_job().app is apps[-1] else "job elsewhere")

    @jobs.task(manual=True)
    async def encode():
        record(f"encode {os.getpid()}")

    @jobs.task(rate_limit=(1, 3600))
    async def rated():
        pass

    @jobs.task(concurrency=1)
    async def single():
        await asyncio.sleep(0.05)

    @jobs.task
    async def crash():
        os._exit(9)

    return jobs


def aiohttp_app(**options):
    from aiohttp import web

    async def resources(app):
        record("start-up")
        yield
        record("cleanup")

    app = web.Application()
    apps.append(app)
    asyncjobs.setup(app, make_queue(), **options)
    app.cleanup_ctx.append(resources)
    return app


async def nested_app():
    from aiohttp import web

    outer = web.Application()
    outer.add_subapp("/inner", aiohttp_app(admin_token=TOKEN, prefix="/jobs"))
    return outer


@asynccontextmanager
async def lifespan(app):
    record("start-up")
    if "SITE_BROKEN" in os.environ:
        raise ConnectionError("the cache is away")
    yield
    record("cleanup")


def _starlette():
    from starlette.applications import Starlette

    app = Starlette(lifespan=lifespan)
    apps.append(app)
    return app


def starlette_app():
    app = _starlette()
    app.add_middleware(asyncjobs.asgi.JobsMiddleware, jobs=make_queue())
    return app


def wrapped_app():
    from starlette.middleware.gzip import GZipMiddleware

    return GZipMiddleware(asyncjobs.asgi.JobsMiddleware(_starlette(), make_queue()))
