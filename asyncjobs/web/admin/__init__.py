"""The routes that exist only when there is an `admin_token`."""

from ...queue import JobQueue
from ..messages import NOT_FOUND, Reply, Request


class Admin:
    def __init__(self, jobs: JobQueue, token: str) -> None: ...

    async def handle(self, request: Request) -> Reply:
        return NOT_FOUND
