"""Enqueueing from a program that lacks the task's code."""

import enum
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from uuid import UUID, uuid4

import pydantic
import pytest

import asyncjobs
from asyncjobs.web.dashboard.urls import signed_url
from tests.support import cli
from tests.support.admin import TOKEN, operating
from tests.support.queues import on_sqlite

site = cli.site

Tree = "list[Tree] | int"


class Size(enum.Enum):
    LARGE = "large"


@dataclass
class Line:
    item: str
    due: date


class Buyer(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)


async def report(user: int, days: list[date], code: str = "007", note: str | None = None):
    return repr((user, days, code, note))


async def order(lines: list[Line], buyer: Buyer | None, size: Size, *more: UUID, **counts: int):
    return repr((lines, buyer, size, more, counts))


def enqueue(jobs, *arguments, **using):
    return asyncjobs.JobQueue.existing(jobs.database).enqueue(*arguments, **using)


async def test_a_job_has_the_owners_options_and_merges_with_its_twin(jobs):
    task = jobs.task(report, max_attempts=3, priority=5, unique=True)
    twin = await task.enqueue(7, [date(2027, 1, 31)])
    assert await enqueue(jobs, "Report", {"days": ["2027-01-31"], "user": 7, "code": "007"}) == twin
    job = await enqueue(jobs, "report", {"user": "8", "days": (date(2027, 2, 1),)})
    later = await enqueue(jobs, "report", {"user": 9, "days": []}, delay=60, priority=-1)
    assert (job.max_attempts, job.priority, later.state, later.priority) == (3, 5, "delayed", -1)
    await jobs.run()
    assert await (await jobs.get(job.id)).result() == await report(8, [date(2027, 2, 1)])


@on_sqlite
async def test_arguments_that_do_not_fit_are_refused_at_the_call(jobs):
    jobs.task(report)
    jobs.task(order)
    await jobs.counts()
    for name, arguments, message in [
        ("reprot", {}, "did you mean 'report'"),
        ("report", {"usr": 1, "days": []}, "no argument 'usr' .did you mean 'user'"),
        ("report", None, "needs the argument 'user'"),
        ("report", [1], "must be a mapping"),
        ("report", {"user": "ada", "days": []}, "user must be a whole number"),
        ("report", {"user": 1, "days": ["31/1"]}, r"days\[0\] must be a date"),
        ("order", {"lines": [Line("pen", date.min)], "buyer": None, "size": "large"}, "a dict"),
    ]:
        with pytest.raises(asyncjobs.Error, match=message):
            await enqueue(jobs, name, arguments)
    assert await jobs.list() == []


@on_sqlite
async def test_the_runner_makes_the_classes_that_only_it_has(jobs):
    jobs.task(order)
    await jobs.counts()
    lines, extra = [{"item": "pen", "due": date(2027, 1, 31)}], UUID(int=1)
    given = {"lines": lines, "buyer": {"age": 3}, "size": "large", "more": [str(extra)], "x": "2"}
    await enqueue(jobs, "order", given)
    await enqueue(jobs, "order", given | {"buyer": {"age": -3}})
    await jobs.run()
    good, bad = await jobs.list()
    expected = await order([Line(**lines[0])], Buyer(age=3), Size.LARGE, extra, x=2)
    assert await good.result(0) == expected
    assert (bad.state, bad.attempt, bad.arguments["buyer"]) == ("queued", 0, {"age": -3})
    assert "buyer does not make a Buyer" in bad.error
    # What `show --json` prints can be enqueued again.
    shown = json.loads(bad.row.arguments) | {"buyer": None}
    assert jobs.engine.definitions["order"].signature.converted(shown)["size"] is Size.LARGE


class Event(pydantic.BaseModel):
    text: str
    id: UUID = pydantic.Field(default_factory=uuid4)


@pytest.mark.parametrize("length", [1, 5000])
async def test_every_attempt_gets_the_same_converted_arguments(jobs, length):
    seen = []

    @jobs.task(backoff=0, max_attempts=2)
    async def send(event: Event):
        seen.append(event)
        raise OSError

    await jobs.counts()
    await enqueue(jobs, "send", {"event": {"text": "x" * length}})
    await jobs.run()
    assert seen == [(await jobs.list())[0].arguments["event"]] * 2


@on_sqlite
async def test_an_annotation_may_name_itself(jobs):
    @jobs.task
    async def walk(tree: Tree):
        return tree

    await jobs.counts()
    job = await enqueue(jobs, "walk", {"tree": ["1", [[2]]]})
    await jobs.run()
    assert await (await jobs.get(job.id)).result() == [1, [[2]]]


@on_sqlite
async def test_a_stub_takes_nothing_away_and_the_next_runner_does(jobs):
    jobs.task(report, max_attempts=3)
    await jobs.run()
    other = asyncjobs.JobQueue(jobs.database)
    other.task(name="report", priority=2)(lambda page: None)
    async with other:
        job = await enqueue(jobs, "report", {"user": 1, "days": []}, delay=60)
        assert (job.max_attempts, job.priority) == (3, 2)
        await other.run()
        assert (await enqueue(jobs, "report", {"page": 1})).max_attempts == 10


@on_sqlite
async def test_a_task_that_only_an_older_version_stored_says_what_to_do(jobs, work):
    await jobs.counts()
    with closing(sqlite3.connect(jobs.database, isolation_level=None)) as connection:
        connection.execute("UPDATE asyncjobs_tasks SET options = NULL")
    with pytest.raises(asyncjobs.TaskNotFound, match="start its own program once"):
        await enqueue(jobs, "work")


@on_sqlite
async def test_the_command_needs_only_the_database(site):
    site.jobs.task(report, priority=4)
    await site.jobs.counts()
    command = "enqueue", "--db", site.jobs.database, "report", 'days=["2027-01-31"]'
    first = await site.call(*command, "user=7", "--unique-key", "k", "--delay", "1h")
    assert await site.call(*command, "user=8", "code=12", "--unique-key", "k") == first
    job = await site.jobs.get(int(first.out))
    assert (job.priority, job.state) == (4, "queued")
    assert job.arguments == {"user": 8, "days": [date(2027, 1, 31)], "code": "12"}
    assert (await site.call(*command, "usr=7")).refused("did you mean 'user'")
    assert (await site.call(*command, "user=7", "--unique-key", "")).refused("is empty")
    assert (await site.run("run", "--db", site.jobs.database)).refused("give --app")


@on_sqlite
async def test_the_run_route_takes_options_and_the_tasks_of_other_programs(jobs):
    task = jobs.task(report)
    arguments = {"user": 7, "days": []}
    twin = await task.using(unique_key=7, delay=9000, priority=-9).enqueue(1, [])
    async with operating(asyncjobs.JobQueue(jobs.database)) as operator:
        path = "/tasks/report/run"
        await operator.post(path, arguments=arguments, delay=1800.5, priority=-2, unique_key=7)
        await operator.post(f"{path}?delay=1h&priority=3", arguments=arguments)
        for wrong in ({"delay": "soon"}, {"delay": -1}, {"priority": 2**40}, {"unique_key": " "}):
            status, text = await operator.send("POST", path, json={"arguments": arguments, **wrong})
            assert status == 400 and text.startswith(*wrong)
        signed = signed_url(TOKEN, path)
        for added in ("delay=1", "priority=1", "unique_key=1"):
            assert (await operator.send("GET", f"{signed}&{added}", headers={}))[0] == 403
    merged, later = await jobs.list()
    assert (merged, merged.priority, merged.arguments) == (twin, -2, arguments)
    assert 1800 < (merged.run_at - merged.enqueued_at).total_seconds() < 3000
    assert (later.priority, (later.run_at - later.enqueued_at).total_seconds()) == (3, 3600)
