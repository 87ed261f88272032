"""What surrounds a job's code: its context variables, and the fields of log records."""

import logging
from contextlib import asynccontextmanager
from contextvars import ContextVar

import aiohttp
from aiohttp import web
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import asyncjobs
from tests.support.hosts import serve_aiohttp, serve_asgi
from tests.support.queues import on_sqlite
from tests.support.recovery import claim

pool, user = ContextVar("pool", default=None), ContextVar("user", default=None)


async def test_jobs_get_the_variables_of_the_start_up_and_none_of_a_page(adapter, sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file)

    def look():
        return pool.get(), user.get()

    @jobs.task
    async def on_the_loop():
        return look()

    in_a_thread = jobs.task(look)

    async def page(request):
        user.set("ada")
        seen = [await (await task.enqueue()).result() for task in (on_the_loop, in_a_thread)]
        return (web.json_response if adapter == "aiohttp" else JSONResponse)(seen)

    async def start_up(app):
        pool.set("open")

    @asynccontextmanager
    async def lifespan(app):
        await start_up(app)
        yield

    if adapter == "aiohttp":
        app = web.Application()
        app.router.add_get("/", page)
        asyncjobs.setup(app, jobs)
        app.on_startup.append(start_up)
        serving = serve_aiohttp(app)
    else:
        app = Starlette(routes=[Route("/", page)], lifespan=lifespan)
        serving = serve_asgi(asyncjobs.asgi.JobsMiddleware(app, jobs))
    async with serving as url, aiohttp.ClientSession() as client, client.get(url) as response:
        assert await response.json() == [["open", None]] * 2


def fields(caplog):
    return [(each.job_id, each.job_task, each.job_attempt) for each in caplog.records]


@on_sqlite
async def test_records_about_a_job_name_it_in_fields(jobs, caplog):
    broken = jobs.task(name="broken", max_attempts=2, backoff=0)(lambda: 1 / 0)
    once = jobs.task(name="once", max_attempts=1)(lambda: None)
    stuck = await once.enqueue()
    await claim(jobs)
    job = await broken.enqueue()
    await jobs.run()
    assert fields(caplog) == [(stuck.id, "once", 1), (job.id, "broken", 1), (job.id, "broken", 2)]


@on_sqlite
async def test_the_filter_names_the_running_job_and_keeps_the_apps_own_values(jobs, caplog):
    log = logging.getLogger("shop.fields")
    log.addFilter(asyncjobs.log_fields)

    @jobs.task
    def work():
        log.warning("inside")
        log.warning("its own", extra={"job_id": "x"})

    job = await work.enqueue()
    await jobs.run()
    log.warning("outside")
    assert fields(caplog) == [(job.id, "work", 1), ("x", "work", 1), (None, None, None)]


@on_sqlite
async def test_a_record_factory_that_sets_the_same_field_breaks_nothing(jobs, caplog):
    usual = logging.getLogRecordFactory()

    def factory(*args, **kwargs):
        record = usual(*args, **kwargs)
        record.job_id = None
        return record

    job = await jobs.task(name="broken", max_attempts=1)(lambda: 1 / 0).enqueue()
    logging.setLogRecordFactory(factory)
    try:
        await jobs.run()
    finally:
        logging.setLogRecordFactory(usual)
    assert fields(caplog) == [(job.id, "broken", 1)]
