"""Django under ASGI, with its ORM on PostgreSQL in plain and in async jobs."""

import asyncio
import json
import os
import sys

import uvicorn
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db import models, transaction
from django.http import JsonResponse
from django.urls import path
from shared import jobs, slow_if_last

from asyncjobs.asgi import JobsMiddleware

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": json.loads(os.environ["DATABASE"])},
)
app = JobsMiddleware(get_asgi_application(), jobs)


class Note(models.Model):
    text = models.TextField(primary_key=True)

    class Meta:
        app_label = "shop"
        db_table = "notes"


@jobs.task(max_attempts=1)
def save(text: str) -> None:
    with transaction.atomic():
        Note.objects.create(text=text)


@jobs.task(max_attempts=1)
async def save_async(text: str) -> None:
    await slow_if_last(text)
    await Note.objects.acreate(text=text)


@jobs.task(max_attempts=1)
async def read_slowly(text: str) -> None:
    """Keeps a cursor open on the server while other jobs begin and end."""
    rows = Note.objects.aiterator(chunk_size=1)
    await anext(rows)
    await asyncio.to_thread(sys.stdin.readline)
    # To the end: Django closes a cursor that is left half read from any thread, at any time.
    async for _ in rows:
        pass


def add_note(request):
    body = json.loads(request.body)
    task = {"def": save, "async": save_async, "cursor": read_slowly}[body.get("kind", "async")]
    stored = []
    with transaction.atomic():
        transaction.on_commit(lambda: stored.append(task.enqueue_sync(body["text"])))
    return JsonResponse(stored[0].id, safe=False)


urlpatterns = [path("notes", add_note)]

if __name__ == "__main__":
    uvicorn.run(app, fd=int(sys.argv[1]), log_level="warning")
