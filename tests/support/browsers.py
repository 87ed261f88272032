"""The system's Chromium, kept off the network."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

# The first is the same engine without a browser's windows, and takes half the processor time.
PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser"]
OFFLINE = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"

expect.set_options(timeout=30_000)


@asynccontextmanager
async def chromium():
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        pytest.skip("install Chromium to run these: apt-get install chromium-headless-shell")
    options = ["--disable-gpu", "--no-first-run", *OFFLINE.split()]
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=options) as browser,
    ):
        yield browser


@asynccontextmanager
async def fresh_tab(browser, **options):
    """A script error or a breach of the content security policy fails the test."""
    async with await browser.new_context(**options) as context:
        errors = []
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        yield await context.new_page()
    assert not errors
