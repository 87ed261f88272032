import pytest
import pytest_asyncio

import asyncjobs
from tests.support.browsers import chromium


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="package")
async def page(browser):
    """A fresh tab. A script error or a breach of the content security policy fails the test."""
    async with await browser.new_context() as context:
        errors = []
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        yield await context.new_page()
    assert not errors


@pytest.fixture
def queue(sqlite_file):
    return asyncjobs.JobQueue(sqlite_file)
