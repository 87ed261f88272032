"""Keeps the members loaded, does them harm, and replaces those that end."""

import asyncio
import itertools
import math
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiohttp

import asyncjobs

from ..harness import progress
from . import tenants, workflows
from .audit import Failure
from .insisting import insist
from .ledger import Event, Ledger
from .member import Member, Stage
from .mix import JOBS_PER_PAGE
from .workload import POISON_SECONDS, POISONED, Workload

_WEB_PROCESSES = 2
_RUNNERS = 2
_CLIENTS_EACH = 2
_LONGEST_BACKLOG = 3000
_SECONDS_BETWEEN_KILLS = (0.05, 0.45)
_KILLS_PER_TERMINATION = 4
# A member that is stopped while it holds SQLite's write lock holds up all the others, so stops
# are few. They outlast a sweep, which must leave the member's jobs alone.
_KILLS_PER_STOP = 10
_STOP_SECONDS = (0.6, 1.2)
_KILLS_PER_RESTART = 50
# How long the run may go without the number of unfinished jobs changing.
_STALL = 45.0
_POLL = 0.01


class Stalled(Exception):
    """The queue stopped making progress."""


class Director:
    """`restart` restarts the database's server, if it has one, in the mode that it is given."""

    def __init__(
        self,
        stage: Stage,
        jobs: int,
        kills: int,
        poison: int,
        seed: int,
        restart: Callable[[str], None] | None,
    ) -> None:
        self._stage = stage
        self._jobs = jobs
        self._kills = kills
        self._poison = poison
        self._random = random.Random(seed)
        self._restart = restart
        self._ledger = Ledger(stage.ledger, 0)
        self._members: list[Member] = []
        self._numbers = itertools.count(1)
        self._pages = itertools.count()
        self._harmed: set[int] = set()
        self._terminated_at: dict[int, float] = {}
        self._victims = self._places_in_turn()
        self._acknowledged = 0
        self._backlog = 0
        self._loading = True
        self.faults: Counter[str] = Counter()
        self.problems: set[str] = set()

    async def run(self) -> list[Failure]:
        """Go on until the queue is empty or stalls. Returns the jobs that ended `failed`."""
        folder = self._stage.ledger.parent
        sockets = [folder / f"web-{place}" for place in range(_WEB_PROCESSES)]
        queue = asyncjobs.JobQueue(self._stage.database)
        workload = Workload(queue, self._ledger)
        await workflows.create_effects(self._stage.database)
        async with queue:
            try:
                for socket in [*sockets, *[None] * _RUNNERS]:
                    self._members.append(self._new_member(socket))
                async with asyncio.TaskGroup() as group:
                    clients = [self._load(each, workload) for each in sockets * _CLIENTS_EACH]
                    load = list(map(group.create_task, clients))
                    load.append(group.create_task(self._meddle(queue)))
                    group.create_task(self._do_harm())
                    load.append(group.create_task(self._enqueue_poison(workload)))
                    group.create_task(self._supervise(queue, load))
            except* Stalled:
                self.problems.add(f"nothing moved for {_STALL:g} s")
            finally:
                for member in self._members:
                    self._kill(member)
            return [
                Failure(
                    job.task,
                    job.arguments.get("number", 0),
                    job.history[-1].outcome in ("lost", "interrupted"),
                    job.id,
                    job.error,
                )
                for job in await queue.list(state="failed", limit=self._jobs)
            ]

    def _new_member(self, socket: Path | None) -> Member:
        return Member(next(self._numbers), self._stage, socket)

    def _replace(self, place: int) -> None:
        self._kill(self._members[place])
        self._members[place] = self._new_member(self._members[place].socket)

    def _kill(self, member: Member) -> None:
        self._ledger.write(Event.KILLED, member=member.number)
        member.kill()

    async def _load(self, socket: Path, workload: Workload) -> None:
        connector = aiohttp.UnixConnector(str(socket))
        async with (
            aiohttp.ClientSession(connector=connector) as client,
            asyncio.TaskGroup() as group,
        ):
            while self._loading:
                if self._backlog < _LONGEST_BACKLOG:
                    with suppress(aiohttp.ClientError):
                        await self._ask(client, page := next(self._pages))
                        group.create_task(workflows.start_and_signal(workload.workflow, page))
                        continue
                await asyncio.sleep(_POLL)

    async def _ask(self, client: aiohttp.ClientSession, page: int) -> None:
        self._ledger.write(Event.ASKED, page)
        async with client.post(f"http://localhost/{page}", raise_for_status=True):
            self._ledger.write(Event.ACKNOWLEDGED, page)
        self._acknowledged += JOBS_PER_PAGE
        self._backlog += JOBS_PER_PAGE

    async def _meddle(self, queue: asyncjobs.JobQueue) -> None:
        while self._loading:
            await asyncio.sleep(5 * _POLL)
            with suppress(asyncjobs.StoreError):
                self.faults.update(await tenants.meddle(queue, self._ledger, self._random))

    async def _enqueue_poison(self, workload: Workload) -> None:
        """Spread the poison jobs over the kills."""
        for number in range(self._poison):
            while self.faults["kills"] < number * self._kills / self._poison:
                await asyncio.sleep(_POLL)
            seconds = POISON_SECONDS[number % len(POISON_SECONDS)]
            await insist(partial(workload.poison.using(idempotency_key=number).enqueue, seconds))

    async def _supervise(self, queue: asyncjobs.JobQueue, load: list[asyncio.Task[None]]) -> None:
        last_counts, moved_at, shown_at = None, time.monotonic(), time.monotonic()
        while time.monotonic() < moved_at + _STALL:
            await asyncio.sleep(5 * _POLL)
            self._replace_ended()
            all_asked = all(client.done() for client in load)
            with suppress(asyncjobs.StoreError):
                counts = sum(map(Counter, (await queue.counts()).values()), Counter[str]())
                self._backlog = counts["queued"]
                unfinished = counts["queued"], counts["delayed"], counts["running"]
                if all_asked and not any(unfinished):
                    return
                if unfinished != last_counts:
                    last_counts, moved_at = unfinished, time.monotonic()
            if time.monotonic() > shown_at + 5:
                shown_at = time.monotonic()
                progress(f"{self._acknowledged:,} jobs, {self.faults['kills']} kills")
        raise Stalled

    def _replace_ended(self) -> None:
        for place, member in enumerate(self._members):
            if member.exit_code is None:
                if time.monotonic() < self._terminated_at.get(member.number, math.inf) + _STALL:
                    continue
                self.problems.add(f"a member was still there {_STALL:g} s after SIGTERM")
            elif member.exit_code == POISONED:
                self.faults["deaths by poison"] += 1
            # SIGTERM ends a member that has not set its handler yet.
            elif member.exit_code not in (0, -signal.SIGTERM):
                self.problems.add(f"a member ended with status {member.exit_code}")
            self._replace(place)

    async def _do_harm(self) -> None:
        """Spread the faults over the load, which goes on until all of them are done."""
        async with asyncio.TaskGroup() as group:
            for kill in range(self._kills):
                await asyncio.sleep(self._random.uniform(*_SECONDS_BETWEEN_KILLS))
                await self._reach((kill + self._random.random()) / self._kills)
                self._replace(await self._victim())
                self.faults["kills"] += 1
                if kill % _KILLS_PER_STOP == 0:
                    seconds = self._random.uniform(*_STOP_SECONDS)
                    group.create_task(self._stop(self._members[await self._victim()], seconds))
                if kill % _KILLS_PER_TERMINATION == 1:
                    self._terminate(self._members[await self._victim()])
                if self._restart and kill % _KILLS_PER_RESTART == 2:
                    mode = ("immediate", "fast")[self.faults["database restarts"] % 2]
                    await asyncio.to_thread(self._restart, mode)
                    self.faults["database restarts"] += 1
        await self._reach(1)
        self._loading = False

    async def _reach(self, share: float) -> None:
        """Wait for this share of the jobs, and for a page more than there is now."""
        wanted = max(share * self._jobs, self._acknowledged + 1)
        while self._acknowledged < wanted:
            await asyncio.sleep(_POLL)

    def _places_in_turn(self) -> Iterator[int]:
        while True:
            yield from self._random.sample(range(len(self._members)), len(self._members))

    async def _victim(self) -> int:
        """The place of a member that is neither stopped nor shutting down."""
        while True:
            await asyncio.sleep(self._random.uniform(0, 5 * _POLL))
            place = next(self._victims)
            if self._members[place].number not in self._harmed:
                self._harmed.add(self._members[place].number)
                return place

    def _terminate(self, member: Member) -> None:
        self._ledger.write(Event.TERMINATED, member=member.number)
        member.signal(signal.SIGTERM)
        self._terminated_at[member.number] = time.monotonic()
        self.faults["SIGTERMs"] += 1

    async def _stop(self, member: Member, seconds: float) -> None:
        member.signal(signal.SIGSTOP)
        self.faults["SIGSTOPs"] += 1
        await asyncio.sleep(seconds)
        member.signal(signal.SIGCONT)
        self._harmed.remove(member.number)
