"""Litestar with SQLAlchemy. It is run as a script, which uvicorn then imports a second time."""

import sys
from contextlib import asynccontextmanager

import msgspec
import uvicorn
from litestar import Litestar, post
from shared import jobs, slow_if_last
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

import asyncjobs
from asyncjobs.asgi import JobsMiddleware


class Note(msgspec.Struct):
    text: str


@asynccontextmanager
async def database(app):
    app.state.engine = create_async_engine("sqlite+aiosqlite:///app.db")
    await write(app, "CREATE TABLE IF NOT EXISTS notes (text TEXT)")
    try:
        yield
    finally:
        await app.state.engine.dispose()


async def write(app, statement, **values):
    async with app.state.engine.begin() as connection:
        await connection.execute(text(statement), values)


@jobs.task(max_attempts=1)
async def save(note: Note) -> None:
    assert asyncjobs.current_job().app is site
    await slow_if_last(note.text)
    await write(site, "INSERT INTO notes VALUES (:text)", text=note.text)


@post("/notes", status_code=200)
async def add_note(data: Note) -> int:
    return (await save.enqueue(data)).id


site = Litestar([add_note], lifespan=[database], logging_config=None)
app = JobsMiddleware(site, jobs)

if __name__ == "__main__":
    uvicorn.run("main:app", fd=int(sys.argv[1]), log_level="warning")
