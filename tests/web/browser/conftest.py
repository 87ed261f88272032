import pytest
import pytest_asyncio

import asyncjobs
from tests.support.browsers import chromium, fresh_tab


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="package")
async def page(browser):
    async with fresh_tab(browser) as page:
        yield page


@pytest.fixture
def queue(sqlite_file):
    return asyncjobs.JobQueue(sqlite_file)
