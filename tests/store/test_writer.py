"""The group commit outlives the faults of those who take part in it or listen to it."""

import asyncio

import pytest

import asyncjobs
from asyncjobs.store.sql import Query
from tests.support.queues import eventually, store_of


class Faulty:
    """Takes part in one commit, and raises in one of its callbacks."""

    def __init__(self, where, error):
        self._where, self._error = where, error
        self.due = True

    def raise_in(self, where):
        if where == self._where:
            raise self._error("injected")

    def prepare(self):
        if not self.due:
            return None
        self.due = False
        self.raise_in("prepare")
        return self._work

    def _work(self, tx):
        yield Query("SELECT no_such_column" if self._where == "failed" else "SELECT 1")

    def committed(self, result):
        self.raise_in("committed")

    def failed(self, error):
        self.raise_in("failed")


@pytest.mark.parametrize("where", ["prepare", "committed", "failed"])
@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError])
async def test_a_participant_that_raises_strands_no_caller(jobs, work, caplog, where, error):
    await work.enqueue()
    writer = store_of(jobs).writer
    writer.add_participant(Faulty(where, error))
    async with asyncio.timeout(10):
        await asyncio.gather(work.enqueue(), work.enqueue(), jobs.disable(work))
        await writer.flush()
    assert len(await jobs.list()) == 3
    assert [str(record.exc_info[1]) for record in caplog.records] == ["injected"]


@pytest.mark.parametrize("listeners", ["on_commit", "on_change"])
async def test_a_listener_that_raises_keeps_nothing_from_the_others(jobs, work, caplog, listeners):
    heard, store = [], store_of(jobs)
    for listener in (lambda: 1 / 0, lambda: heard.append(True)):
        getattr(store, listeners).add(listener)
    store.listen_for_changes()
    # Only other connections' commits count as changes, so it takes a second queue.
    async with asyncjobs.JobQueue(jobs.database) as other:

        @other.task
        async def elsewhere(): ...

        async def is_heard_twice():
            await asyncio.gather(work.enqueue(), elsewhere.enqueue())
            return len(heard) > 1

        await eventually(is_heard_twice, timeout=10)
    assert "ZeroDivisionError" in caplog.text
