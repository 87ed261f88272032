"""An app on FastAPI with synchronous SQLModel sessions and Alembic: served, and under test."""

import asyncio
import threading
from contextlib import asynccontextmanager, closing, nullcontext
from typing import Annotated

import httpx
import pytest
from alembic import command
from alembic.config import Config
from fastapi import Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient
from sqlalchemy import inspect, make_url
from sqlmodel import Field, Session, SQLModel, create_engine, select

import asyncjobs
from asyncjobs.asgi import JobsMiddleware
from asyncjobs.testing import isolated
from tests.support.hosts import serve_asgi
from tests.support.queues import counted, is_postgres, on_sqlite, runners_of

ENV = """
from alembic import context
from sqlmodel import SQLModel
with context.config.attributes["engine"].begin() as connection:
    context.configure(connection=connection, target_metadata=SQLModel.metadata)
    context.run_migrations()
"""


class Member(SQLModel, table=True):
    id: int | None = Field(default=None, primary_key=True)
    name: str
    welcomed: bool = False


class Club:
    """The app. Signing up stores a member and a job that welcomes them, in one transaction."""

    def __init__(self, database, delay=0):
        on_postgres = database.replace("postgresql:", "postgresql+psycopg:")
        url = on_postgres if is_postgres(database) else f"sqlite:///{database}"
        engine = self.engine = create_engine(url)
        jobs = self.jobs = asyncjobs.JobQueue(engine.url)
        self.events, self.may_welcome = [], threading.Event()
        self.may_welcome.set()

        @asynccontextmanager
        async def lifespan(app):
            yield
            self.events.append("disposed")
            engine.dispose()

        def new_session():
            with Session(engine) as session:
                yield session

        app = self.app = FastAPI(lifespan=lifespan)
        app.add_middleware(JobsMiddleware, jobs=jobs)

        @jobs.task
        def welcome(member_id: int) -> bool:
            self.may_welcome.wait(30)
            with Session(engine) as session, session.begin():
                session.get(Member, member_id).welcomed = True
            self.events.append("welcomed")
            return asyncjobs.current_job().app is app

        @app.post("/members")
        def sign_up(name: str, session: Annotated[Session, Depends(new_session)]):
            session.add(member := Member(name=name))
            session.flush()
            job = welcome.using(connection=session, delay=delay).enqueue_sync(member.id)
            if name == "nobody":
                raise HTTPException(409)
            session.commit()
            return job.id

        @app.get("/jobs/{id}")
        def state(id: int):
            return jobs.blocking(jobs.get(id)).state

        @app.get("/count")
        async def count():
            return len(await jobs.list())

    def members(self):
        with Session(self.engine) as session:
            return [(each.name, each.welcomed) for each in session.exec(select(Member))]

    def close(self):
        self.engine.dispose()


async def test_a_page_enqueues_in_its_transaction_and_shutdown_waits_for_the_job(
    database, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    club = Club(database)
    alembic = Config("alembic.ini", attributes={"engine": club.engine})
    command.init(alembic, "migrations")
    (tmp_path / "migrations/env.py").write_text(ENV)
    template = tmp_path / "migrations/script.py.mako"
    template.write_text(
        template.read_text().replace("import sqlalchemy", "import sqlmodel, sqlalchemy")
    )
    alembic.set_main_option("script_location", "migrations")
    command.revision(alembic, autogenerate=True)
    command.upgrade(alembic, "head")

    async with asyncjobs.JobQueue(database) as onlooker:
        async with serve_asgi(club.app) as url, httpx.AsyncClient(base_url=url) as client:
            assert (await client.post("/members?name=nobody")).status_code == 409
            assert await onlooker.list() == []
            job = (await client.post("/members?name=ada")).json()
            assert await (await onlooker.get(job)).result(30) is True
            assert (await client.get(f"/jobs/{job}")).json() == "done"
            club.may_welcome.clear()
            await client.post("/members?name=bob")
            await counted(onlooker, running=1)
            asyncio.get_running_loop().call_later(0.3, club.may_welcome.set)
        assert club.events == ["welcomed", "welcomed", "disposed"]
        assert await runners_of(onlooker) == []
    with closing(club):
        assert club.members() == [("ada", True), ("bob", True)]
        # Raises if the next migration would drop the queue's tables.
        command.check(alembic)


@pytest.fixture
def club(database):
    with closing(Club(database, delay=3600)) as club:
        SQLModel.metadata.create_all(club.engine)
        yield club


@pytest.mark.parametrize("has_lifespan", [True, False])
def test_a_synchronous_test_gets_a_queue_beside_the_apps_tables(club, has_lifespan):
    jobs, client = club.jobs, TestClient(club.app)
    before = inspect(club.engine).get_schema_names()
    with isolated(jobs, club.engine.url) as queue:
        assert make_url(queue.database) == club.engine.url
        assert queue.run(advance=86400).attempts == 0
        with client if has_lifespan else nullcontext():
            job = client.post("/members?name=ada").json()
            assert client.get("/count").json() == 1
            assert queue.run(advance=3500).attempts == 0
            assert client.get(f"/jobs/{job}").json() == "delayed"
            assert queue.run(advance=100).done == 1
        assert jobs.blocking(jobs.blocking(jobs.get(job)).result()) is True
    assert club.members() == [("ada", True)]
    assert inspect(club.engine).get_table_names() == ["member"]
    assert inspect(club.engine).get_schema_names() == before


def test_one_client_serves_several_tests_and_the_real_queue_is_left_alone(club, database):
    jobs = club.jobs
    with TestClient(club.app) as client:
        real = jobs.blocking(jobs.get(client.post("/members?name=real").json()))
        for name in ("ada", "bob"):
            with isolated(jobs, database) as queue:
                assert client.post(f"/members?name={name}").json() == real.id
                assert client.get("/count").json() == 1
                with pytest.raises(asyncjobs.UsageError, match="now open on"):
                    jobs.blocking(real.cancel())
                assert queue.run(advance=3600).done == 1
        with pytest.raises(asyncjobs.UsageError, match="block has ended"):
            queue.run(advance=3600)
        with (
            isolated(jobs),
            pytest.raises(asyncjobs.Error, match=r"database to isolated\(\)"),
        ):
            client.post("/members?name=lost")
        assert [job.state for job in jobs.blocking(jobs.list())] == ["delayed"]
    assert sorted(club.members()) == [("ada", True), ("bob", True), ("real", False)]


@on_sqlite
def test_the_app_may_stop_inside_the_block(club):
    client = TestClient(club.app).__enter__()
    with isolated(club.jobs) as queue:
        client.__exit__()
        assert queue.run().attempts == 0


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_what_keeps_a_tests_schema_from_being_made_or_dropped_is_named(club, database, monkeypatch):
    monkeypatch.setattr("asyncjobs.store.postgres.scratch.PATIENCE", 0.5)
    task = club.jobs.task(name="work")(lambda: None)
    with pytest.raises(asyncjobs.StoreError, match="GRANT CREATE"):
        isolated(club.jobs, f"{database}?role=pg_monitor").__enter__()
    with (
        Session(club.engine) as session,
        pytest.raises(asyncjobs.StoreError, match="close the test's sessions"),
        isolated(club.jobs, f"{database}?"),
    ):
        task.using(connection=session).enqueue_sync()


async def test_an_async_test_gets_such_a_queue_too(club, database):
    with pytest.raises(asyncjobs.UsageError, match="async with"):
        isolated(club.jobs).__enter__()
    transport = httpx.ASGITransport(club.app)
    async with (
        isolated(club.jobs, database) as queue,
        club.app.router.lifespan_context(club.app),
        httpx.AsyncClient(transport=transport, base_url="http://club") as client,
    ):
        await client.post("/members?name=ada")
        assert (await queue.run(advance=3600)).done == 1
    assert club.members() == [("ada", True)]
