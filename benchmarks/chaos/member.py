"""One process under test: a web app that enqueues and runs jobs, or a plain runner."""

import asyncio
import logging
import os
import signal
import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web

import asyncjobs
from asyncjobs.store.operations.lines import lines

from ..processes import Child
from ..work import in_background
from .ledger import Event, Ledger
from .sabotage import SABOTAGE
from .workload import Workload

# Shorter than the slowest job, so that a shutdown has some to hand back.
_GRACE = 0.1


@dataclass(frozen=True)
class Stage:
    """What all members share."""

    database: str
    ledger: Path
    sabotage: Sequence[str]


class Member(Child):
    """Serves pages on `socket`, or without one only runs jobs. It exits after SIGTERM."""

    def __init__(self, number: int, stage: Stage, socket: Path | None) -> None:
        super().__init__()
        self.number = number
        self.socket = socket
        self.begin(_live, number, stage, socket)

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode  # type: ignore[no-any-return]

    def signal(self, number: signal.Signals) -> None:
        if self.exit_code is None:
            os.kill(self._process.pid, number)


class _Alarms(logging.StreamHandler):  # type: ignore[type-arg]
    """Trouble with the store is expected, and comes without a traceback. `Fail` is planned."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[0] is not asyncjobs.Fail:
            self._ledger.write(Event.BROKE)
            super().emit(record)


def _note_unblocking(store: Any, ledger: Ledger) -> None:
    """Only the check for stalled keys and groups advances them in a write of its own."""
    really_write = store.write

    def write(work: object, *arguments: Any) -> Any:
        if work in (lines.advance_keys, lines.advance_groups):
            for _ in arguments[0]:
                ledger.write(Event.UNBLOCKED)
        return really_write(work, *arguments)

    store.write = write


async def _live(number: int, stage: Stage, socket: Path | None) -> None:
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    ledger = Ledger(stage.ledger, number)
    logging.basicConfig(level=logging.ERROR, handlers=[_Alarms(ledger)], force=True)
    jobs = asyncjobs.JobQueue(stage.database, grace=_GRACE, keep_done=2)
    workload = Workload(jobs, ledger)
    status = 0
    try:
        async with jobs:
            store = jobs.engine.current().store
            _note_unblocking(store, ledger)
            for name in stage.sabotage:
                SABOTAGE[name](store)
            if socket is None:
                work = in_background(jobs.run(wait=True))
            else:
                work = _serving(jobs, workload, socket)
            async with work:
                await terminated.wait()
    except* asyncjobs.StoreError:
        # It began while the database was away, and is replaced as a supervisor would do it.
        pass
    except* Exception:
        traceback.print_exc()
        status = 1
    os._exit(status)


@asynccontextmanager
async def _serving(
    jobs: asyncjobs.JobQueue, workload: Workload, socket: Path
) -> AsyncIterator[None]:
    async def page(request: web.Request) -> web.Response:
        try:
            await workload.enqueue(int(request.match_info["page"]))
        except asyncjobs.StoreError:
            raise web.HTTPServiceUnavailable from None
        return web.Response()

    app = web.Application()
    app.router.add_post("/{page}", page)
    asyncjobs.setup(app, jobs)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.UnixSite(runner, socket).start()
    yield
    await runner.cleanup()
