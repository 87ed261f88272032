"""aiohttp with Tortoise ORM, which keeps its connections in a context variable."""

import socket
import sys

from aiohttp import web
from shared import jobs, slow_if_last
from tortoise import Model, fields
from tortoise.contrib.aiohttp import register_tortoise
from tortoise.transactions import in_transaction

import asyncjobs


class Note(Model):
    text = fields.TextField()

    class Meta:
        table = "notes"


@jobs.task(max_attempts=1)
async def save(text: str) -> None:
    await slow_if_last(text)
    async with in_transaction():
        await Note.create(text=text)


async def add_note(request):
    text = (await request.json())["text"]
    try:
        await save.enqueue(Note(text=text))
    except asyncjobs.NotStorable as error:
        assert "pass its primary key" in str(error)
    return web.json_response((await save.enqueue(text)).id)


app = web.Application()
app.router.add_post("/notes", add_note)
asyncjobs.setup(app, jobs)
register_tortoise(
    app, db_url="sqlite://app.db", modules={"models": [__name__]}, generate_schemas=True
)

if __name__ == "__main__":
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
