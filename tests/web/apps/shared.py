"""The queue, in a module of its own as an app of several modules has it."""

import asyncio

import asyncjobs

jobs = asyncjobs.JobQueue("jobs.db")


async def slow_if_last(text):
    """Keep the last job running until the test's SIGTERM has had time to close things too early."""
    if text == "last":
        print("running", flush=True)
        await asyncio.sleep(0.3)
