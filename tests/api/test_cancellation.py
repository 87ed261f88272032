"""Every public call is cancelled at each of its awaits, and leaves everything in order.

The seed chooses how each cancellation is delivered. `CANCELLATION_SEED` tries another.
"""

import asyncio
import gc
import inspect
import itertools
import os
import random
import threading
import types
from collections import Counter
from contextlib import asynccontextmanager

import aiosqlite
import anyio
import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession

import asyncjobs
from tests.api.test_transactions import engine_for
from tests.support.postgres import connected
from tests.support.queues import (
    advance,
    eventually,
    is_postgres,
    on_sqlite,
    runners_of,
    store_of,
    total,
)

SEED = os.environ.get("CANCELLATION_SEED", "1")
MANNERS = ("once", "repeatedly", "by scope")


@types.coroutine
def watched(call, on_await):
    """Await `call`, and tell `on_await` what it waits for each time that it is suspended."""
    resume, value = call.send, None
    while True:
        try:
            awaited = resume(value)
        except StopIteration as finished:
            return finished.value
        on_await(awaited)
        try:
            resume, value = call.send, (yield awaited)
        except BaseException as error:
            resume, value = call.throw, error


class Cancellation:
    """Cancels a call at its await of this number: as that begins, during it, or as it ends."""

    def __init__(self, number, moment, manner, passes):
        self._number, self._moment, self._manner, self._passes = number, moment, manner, passes
        self.reached = False

    def __repr__(self):
        return f"seed {SEED}: {self._manner}, at the {self._moment} of await {self._number}"

    async def of(self, call):
        """Returns whether the call ran to its end all the same."""
        loop, awaits, scope = asyncio.get_running_loop(), itertools.count(), anyio.CancelScope()

        def cancel(passes=0):
            if passes:
                loop.call_soon(cancel, passes - 1)
            elif self._manner == "by scope":
                scope.cancel()
            elif task.cancel() and self._manner == "repeatedly":
                loop.call_later(0.0002, cancel)

        def on_await(awaited):
            if next(awaits) == self._number:
                self.reached = True
                if self._moment == "end" and awaited is not None:
                    awaited.add_done_callback(lambda _: cancel())
                else:
                    loop.call_soon(cancel, self._passes if self._moment == "middle" else 0)

        async def caller():
            with scope:
                await watched(call, on_await)
                return True

        task = asyncio.create_task(caller())
        await asyncio.wait([task], timeout=30)
        assert task.done(), self
        return not task.cancelled() and bool(task.result())


@pytest.fixture
def cancellations(request):
    """Each await in turn, until a call has had no more."""
    seeded = random.Random(f"{SEED} {request.node.name}")

    def each():
        for number in itertools.count():
            trio = [
                Cancellation(number, moment, manner, seeded.randrange(1, 40))
                for moment, manner in zip(
                    ("start", "middle", "end"), seeded.sample(MANNERS, 3), strict=True
                )
            ]
            for cancellation in trio:
                print(cancellation)
                yield cancellation
            if not any(cancellation.reached for cancellation in trio):
                assert number > 0
                return

    return each


@pytest.fixture(autouse=True)
async def nothing_is_left_behind(database):
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
    threads = set(threading.enumerate())
    yield
    await eventually(lambda: asyncio.all_tasks() == {asyncio.current_task()}, timeout=5)
    await eventually(
        lambda: not any(each.daemon for each in set(threading.enumerate()) - threads), timeout=5
    )
    gc.collect(1)
    assert complaints == []


async def echo(text: str = "") -> str:
    return text


async def in_order(jobs):
    """Check the queue once what was under way is written. Returns its jobs."""
    await store_of(jobs).flush()
    found = await jobs.list(limit=10_000)
    counts = (await jobs.counts()).items()
    assert Counter((job.task, job.state) for job in found) == Counter(
        {(task, state): count for task, states in counts for state, count in states.items()}
    )
    assert "running" not in {job.state for job in found}
    return found


# Each way to enqueue, with how many jobs it stores. Long arguments take a statement of their own.
ENQUEUES = {
    "enqueue": (1, lambda jobs, task, using: task.using(**using).enqueue("x" * 2000)),
    "enqueue_many": (3, lambda jobs, task, using: task.using(**using).enqueue_many([{}] * 3)),
    "by handle": (1, lambda jobs, task, using: jobs.enqueue("echo", unique_key="key", **using)),
    "batch": (3, lambda jobs, task, using: task.using(after=[task.call()] * 2, **using).enqueue()),
}


async def test_a_cancelled_enqueue_stores_all_or_nothing(jobs, cancellations):
    task = jobs.task(echo)
    for size, enqueue in ENQUEUES.values():
        for cancellation in cancellations():
            finished = await cancellation.of(enqueue(jobs, task, {}))
            assert len(await in_order(jobs)) in ({size} if finished else {0, size})
            await jobs.purge(state=["queued", "delayed"])


class App:
    """The app's side of a connection, whichever its kind."""

    def __init__(self, connection):
        self.connection = connection

    async def execute(self, sql):
        in_session = isinstance(self.connection, AsyncSession)
        await self.connection.execute(text(sql) if in_session else sql)

    @property
    def in_transaction(self):
        if isinstance(self.connection, aiosqlite.Connection):
            return self.connection.in_transaction
        return isinstance(self.connection, AsyncSession) or self.connection.is_in_transaction()

    async def commit(self):
        commit = getattr(self.connection, "commit", lambda: self.execute("COMMIT"))
        await commit()


@asynccontextmanager
async def app_on(database, kind):
    if "session" in kind:
        async with engine_for(database) as engine, AsyncSession(engine) as session:
            yield App(session)
    elif is_postgres(database):
        async with connected(database) as connection:
            yield App(connection)
    else:
        level = None if kind == "autocommit" else "DEFERRED"
        async with aiosqlite.connect(database, isolation_level=level) as connection:
            yield App(connection)


@pytest.mark.parametrize("kind", ["idle", "autocommit", "begun", "idle session", "begun session"])
async def test_a_cancelled_enqueue_leaves_the_apps_connection_as_it_was(jobs, cancellations, kind):
    task, written = jobs.task(echo), 0
    async with app_on(jobs.database, kind) as app, app_on(jobs.database, "idle") as other:
        await app.execute("CREATE TABLE pages (id INTEGER)")
        await app.commit()
        for size, enqueue in ENQUEUES.values():
            for cancellation in cancellations():
                if kind == "begun":
                    await app.execute("BEGIN")
                if "begun" in kind:
                    await app.execute("INSERT INTO pages VALUES (1)")
                before = app.in_transaction
                finished = await cancellation.of(
                    enqueue(jobs, task, {"connection": app.connection})
                )
                begins = kind == "idle" and not is_postgres(jobs.database)
                assert app.in_transaction == (before or (finished and begins))
                await app.execute("INSERT INTO pages VALUES (2)")
                await app.commit()
                written += 1 + ("begun" in kind)
                assert len(await in_order(jobs)) in ({size} if finished else {0, size})
                await jobs.purge(state=["queued", "delayed"])
        fetch = getattr(other.connection, "fetch", None) or other.connection.execute_fetchall
        assert len(await fetch("SELECT * FROM pages")) == written


# Each is given a queue with a done job, and a delayed parent of two delayed children.
CALLS = {
    "JobQueue.get": lambda jobs, done, parent: jobs.get(done.id),
    "JobQueue.list": lambda jobs, done, parent: jobs.list(task="echo"),
    "JobQueue.counts": lambda jobs, done, parent: jobs.counts(),
    "JobQueue.tasks": lambda jobs, done, parent: jobs.tasks(),
    "JobQueue.stats": lambda jobs, done, parent: jobs.stats("echo"),
    "JobQueue.doctor": lambda jobs, done, parent: jobs.doctor(),
    "JobQueue.disable": lambda jobs, done, parent: jobs.disable("echo"),
    "JobQueue.enable": lambda jobs, done, parent: jobs.enable("echo"),
    "JobQueue.reenable": lambda jobs, done, parent: jobs.reenable("+echo"),
    "JobQueue.retry": lambda jobs, done, parent: jobs.retry([done.id]),
    "JobQueue.cancel": lambda jobs, done, parent: jobs.cancel([parent.id]),
    "JobQueue.purge": lambda jobs, done, parent: jobs.purge(state="done"),
    "Job.result": lambda jobs, done, parent: done.result(),
    "Job.cancel": lambda jobs, done, parent: parent.cancel(),
    "JobQueue.groups": lambda jobs, done, parent: jobs.groups("echo"),
    "Job.signal": lambda jobs, done, parent: parent.signal("go"),
    "JobQueue.schedules": lambda jobs, done, parent: jobs.schedules(),
    "Task.schedule": lambda jobs, done, parent: jobs._tasks["echo"].schedule("k", every=9000),
    "Task.unschedule": lambda jobs, done, parent: jobs._tasks["echo"].unschedule("k"),
    "Job.steps": lambda jobs, done, parent: parent.steps(),
    "Job.children": lambda jobs, done, parent: parent.children(),
}


async def test_a_cancelled_call_changes_all_or_nothing(jobs, cancellations):
    task = jobs.task(echo)
    children, found = [task.using(delay=3600).call()] * 2, []
    as_given = ["done", "delayed", "delayed", "delayed"]
    for name, call in CALLS.items():
        print(name)
        outcomes = []
        for cancellation in cancellations():
            await jobs.enable(task)
            if [job.state for job in found] != as_given:
                await jobs.purge(state=["queued", "delayed", "done", "cancelled"])
                done = await task.enqueue()
                await jobs.run()
                parent = await task.using(after=children).enqueue()
            await cancellation.of(call(jobs, done, parent))
            found = await in_order(jobs)
            outcomes.append([job.state for job in found])
        # The last call was not cancelled.
        assert [each for each in outcomes if each not in (as_given, outcomes[-1])] == []


@on_sqlite
async def test_a_cancelled_forgetting_can_be_finished(jobs, cancellations):
    for cancellation in cancellations():
        async with asyncjobs.JobQueue(jobs.database) as older:
            await (await older.task(echo).enqueue()).cancel()
        await cancellation.of(jobs.forget("echo"))
        await in_order(jobs)
        if await jobs.tasks():
            await jobs.forget("echo")
        assert (await jobs.tasks(), await in_order(jobs)) == ([], [])


async def test_a_cancelled_checkpoint_is_saved_whole_or_not_and_its_job_goes_on(
    jobs, cancellations
):
    seen = []

    @jobs.task(max_attempts=1)
    async def save():
        job = asyncjobs.current_job()
        seen.append(job.checkpoint)
        for cancellation in cancellations() if job.checkpoint is None else ():
            await cancellation.of(job.save_checkpoint("cancelled"))
        if len(seen) == 1:
            await job.save_checkpoint("last")
            raise asyncjobs.Snooze(0)

    await save.enqueue()
    await jobs.run()
    assert seen == [None, "last"]
    assert [job.state for job in await in_order(jobs)] == ["done"]


async def test_a_cancelled_opening_or_closing_leaves_the_queue_closed(database, cancellations):
    jobs = asyncjobs.JobQueue(database)
    task = jobs.task(echo)

    async def open_and_close():
        async with jobs:
            pass

    for cancellation in cancellations():
        await cancellation.of(open_and_close())
        with pytest.raises(asyncjobs.UsageError, match="not open"):
            await task.enqueue()
    async with jobs:
        await task.enqueue()
    assert (await jobs.run()).done == 1


async def test_a_cancelled_run_leaves_no_job_running(jobs, cancellations):
    @jobs.task
    async def pause():
        await asyncio.sleep(0.001)

    async def drained():
        await jobs.run()
        advance(jobs, 10)
        return await total(jobs, "done") == 2

    for cancellation in cancellations():
        await pause.enqueue_many([{}] * 2)
        await cancellation.of(jobs.run())
        await eventually(drained, timeout=10)
        assert not any(runner.alive for runner in await runners_of(jobs))
        assert len(await in_order(jobs)) == await jobs.purge(state="done")


async def test_every_public_call_is_among_these():
    elsewhere = "JobQueue.enqueue JobQueue.forget JobQueue.run Task.enqueue Task.enqueue_many"
    public = {
        method.__qualname__
        for kind in (asyncjobs.JobQueue, asyncjobs.Task, asyncjobs.RunningJob)
        for name, method in inspect.getmembers(kind, inspect.iscoroutinefunction)
        if not name.startswith("_")
    }
    # Those of workflows are in tests/workflow/.
    in_a_job = ["save_checkpoint", "step", "run", "run_all", "sleep", "wait_for", "once"]
    assert public == {*CALLS, *elsewhere.split(), *(f"RunningJob.{name}" for name in in_a_job)}
