import asyncio
from contextlib import asynccontextmanager

import aiohttp
import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI, WebSocket
from fastapi.responses import StreamingResponse
from quart import Quart, websocket

import asyncjobs
from asyncjobs.asgi import JobsMiddleware
from asyncjobs.engine import holds
from tests.support.hosts import serve_asgi
from tests.support.queues import counted, eventually


@pytest.fixture
def jobs(sqlite_file):
    return asyncjobs.JobQueue(sqlite_file, grace=0)


def fastapi_app(jobs, work, **options):
    app = FastAPI()
    app.add_middleware(JobsMiddleware, jobs=jobs, **options)

    @app.get("/stream")
    async def stream():
        async def chunks():
            yield "begun "
            yield await (await work.enqueue()).result()

        return StreamingResponse(chunks())

    @app.websocket("/socket")
    async def socket(connection: WebSocket):
        await connection.accept()
        await connection.send_text(await (await work.enqueue()).result())
        await connection.close()

    return app


def quart_app(jobs, work, **options):
    app = Quart(__name__)

    @app.get("/stream")
    async def stream():
        async def chunks():
            yield "begun "
            yield await (await work.enqueue()).result()

        return chunks()

    @app.websocket("/socket")
    async def socket():
        await websocket.send(await (await work.enqueue()).result())

    return JobsMiddleware(app, jobs, **options)


@pytest.mark.parametrize("framework", [fastapi_app, quart_app])
@pytest.mark.parametrize("mode", ["loop", "internal", "sync"])
async def test_streams_and_websockets_work(jobs, work, framework, mode):
    async with (
        serve_asgi(framework(jobs, work, mode=mode)) as url,
        aiohttp.ClientSession() as client,
    ):
        assert await (await client.get(f"{url}/stream")).text() == "begun done"
        async with client.ws_connect(f"{url}/socket") as socket:
            assert await socket.receive_str() == "done"
    assert jobs.engine.session is None


async def test_jobs_run_inside_the_lifespan_and_both_of_its_ends_may_enqueue(jobs):
    events = []

    @jobs.task(concurrency=1)
    async def endless():
        events.append("job starts" if asyncjobs.current_job().app is app else "wrong app")
        try:
            await asyncio.Future()
        finally:
            events.append("job stops")

    @asynccontextmanager
    async def lifespan(app):
        await endless.enqueue()
        await asyncio.sleep(0.05)
        events.append("started")
        yield
        events.append("stopping")
        await endless.enqueue()

    app = FastAPI(lifespan=lifespan)
    async with serve_asgi(JobsMiddleware(app, jobs)):
        await eventually(lambda: "job starts" in events)
    assert events == ["started", "job starts", "job stops", "stopping"]
    async with jobs:
        await counted(jobs, queued=2)


async def test_the_hold_ends_with_the_body_and_covers_handlers_in_threads(jobs, work, monkeypatch):
    monkeypatch.setattr(holds, "LONGEST_HOLD", 1000)
    app, seen = FastAPI(), []

    async def after_the_page():
        await counted(jobs, done=1)
        seen.append("done")

    @app.get("/")
    def page(background: BackgroundTasks):
        job = work.enqueue_sync()
        seen.append(job.id in jobs.engine.session.holds.jobs)
        background.add_task(after_the_page)

    async with serve_asgi(JobsMiddleware(app, jobs)) as url, aiohttp.ClientSession() as client:
        await client.get(url)
        await eventually(lambda: seen == [True, "done"])


async def test_an_app_that_knows_no_lifespan_still_gets_one(jobs, work):
    async def app(scope, receive, send):
        assert scope["type"] == "http"

    async with serve_asgi(JobsMiddleware(app, jobs), lifespan="on"):
        assert await (await work.enqueue()).result() == "done"
    assert jobs.engine.session is None


def test_without_lifespan_events_the_first_request_opens_the_queue(jobs, work):
    app = fastapi_app(jobs, work)

    async def visit():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://test"
        ) as client:
            replies = await asyncio.gather(client.get("/stream"), client.get("/stream"))
            return [reply.text for reply in replies]

    for _ in range(2):
        assert asyncio.run(visit()) == ["begun done"] * 2
        assert jobs.engine.session is None


async def test_a_store_that_cannot_open_fails_the_start_up(tmp_path):
    sent = []

    async def receive():
        return {"type": "lifespan.startup"}

    async def send(message):
        sent.append(message)

    jobs = asyncjobs.JobQueue(tmp_path / "missing" / "jobs.db")
    with pytest.raises(asyncjobs.StoreError):
        await JobsMiddleware(FastAPI(), jobs)({"type": "lifespan"}, receive, send)
    assert [message["type"] for message in sent] == ["lifespan.startup.failed"]
    assert "does not exist" in sent[0]["message"]


async def test_a_wrong_option_is_logged_where_the_server_would_hide_it(jobs, caplog):
    async with serve_asgi(fastapi_app(jobs, None, admin_token="")):
        assert "the app cannot start: admin_token must have" in caplog.text


async def test_the_internal_connection_finds_a_mounted_app(jobs, caplog):
    work, outer = jobs.task(name="work")(lambda: None), FastAPI()
    inner = fastapi_app(jobs, work, mode="internal", run_rate=1, max_wait=None)
    outer.mount("/shop", inner)
    async with jobs, serve_asgi(outer) as url, httpx.AsyncClient() as client:
        await work.enqueue()
        await client.get(f"{url}/shop/any-page")
        await counted(jobs, done=1)
        assert "is down" not in caplog.text
