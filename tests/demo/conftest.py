import shutil
from contextlib import AsyncExitStack

import pytest_asyncio
from aiohttp.test_utils import TestClient, TestServer

from asyncjobs.demo import create_app, tasks


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def seeded(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("demo") / "wiki.db")
    async with TestServer(create_app(path, run_rate=0)):
        pass
    return path


@pytest_asyncio.fixture(loop_scope="module")
async def start(seeded, sqlite_file, monkeypatch):
    """Starts the wiki on a copy of the seeded file. Unless a rate is given, it runs no jobs."""
    monkeypatch.setattr(tasks, "PARSER_PAUSE", 0)
    shutil.copy(seeded, sqlite_file)
    async with AsyncExitStack() as stack:
        yield lambda run_rate=0, port=None, **options: stack.enter_async_context(
            TestClient(TestServer(create_app(sqlite_file, run_rate=run_rate, **options), port=port))
        )


@pytest_asyncio.fixture(loop_scope="module")
async def client(start):
    return await start()
