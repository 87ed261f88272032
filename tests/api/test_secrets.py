import asyncio
import json
import logging
from urllib.parse import quote

import pydantic
import pytest
import yarl

import asyncjobs
from asyncjobs.engine.secret_arguments import scrubbed
from asyncjobs.store.sql import Query
from tests.support import cli
from tests.support.admin import operating
from tests.support.queues import advance, on_sqlite, store_of

site = cli.site

MARK = "hunter"
PASSWORD = f"{MARK}2 'é\\/"
HIDDEN, ERASED = {"$secret": "hidden"}, {"$secret": "erased"}


class Card(pydantic.BaseModel):
    number: int


async def log_in(user: str, password: str, tries: int = 1, card: Card | None = None):
    if user == "wrong":
        cause = KeyError(password.encode())
        raise ValueError(f"{user}: {password} {password!r} ?p={quote(password)}") from cause
    return password == PASSWORD


async def stored_texts(jobs):
    def read(tx):
        large = yield Query("SELECT arguments FROM asyncjobs_arguments")
        return [*large, *(yield Query("SELECT arguments, unique_key, history FROM asyncjobs_jobs"))]

    return str(await store_of(jobs).read(read))


@on_sqlite
async def test_no_command_route_or_log_shows_a_secret(site, caplog):
    caplog.set_level(logging.DEBUG)
    jobs, database = site.jobs, site.jobs.database
    # Its routes are up, and know the task, before any release calls the argument secret.
    earlier = asyncjobs.JobQueue(database)
    earlier.task(log_in)
    async with operating(earlier) as operator:
        task = jobs.task(log_in, secret=["password", "card"], max_attempts=2, backoff=0)
        failed = await task.enqueue("wrong", PASSWORD)
        card = {"user": "bo", "password": PASSWORD, "card": {"number": MARK}}
        unfit = await asyncjobs.JobQueue.existing(database).enqueue("log_in", card)
        await jobs.run()
        await task.enqueue("ada", PASSWORD)
        shown = [await task.schedule("k", {"user": "cy", "password": PASSWORD}, every=60)]
        for path in ("/api/jobs", f"/api/jobs/{failed.id}", f"/api/jobs/{unfit.id}"):
            shown.append(await operator.get(path))
    for command in ("show --list", "show --list --json", "tasks --schedules --json", "doctor"):
        shown.append(await site.call(*command.split()))
    wrong = f'{{"user": "ada", "password": ["{MARK}"]}}'
    shown.append(await site.call("enqueue", "--db", database, "log_in", wrong))
    assert shown[-1].refused("secret password")
    assert (
        await site.call("enqueue", "log_in", "user=a", "password=b", "tries=x", "--db", database)
    ).refused("tries must be")
    assert MARK not in f"{shown} {caplog.text}"
    assert all("wrong" in str(each) for each in (shown[1], shown[2], shown[4], shown[5]))
    assert "ValueError: wrong: [secret]" in caplog.text
    # An error tracker would read the variables of its frames.
    assert not any(each.exc_info[2] for each in caplog.records if each.exc_info)


async def test_a_secret_is_erased_when_its_job_is_done_and_kept_for_a_retry_until_then(jobs):
    task = jobs.task(log_in, secret="password", unique=True, max_attempts=1)
    small, large = await task.enqueue("ada", PASSWORD), await task.enqueue("x" * 2000, PASSWORD)
    await task.enqueue("bo", MARK * 1000)
    assert small.arguments == {"user": "ada", "password": HIDDEN}
    await jobs.run()
    assert await small.result() and await large.result()
    assert (await jobs.get(large.id)).arguments == {"user": "x" * 2000, "password": ERASED}
    stored = await stored_texts(jobs)
    assert MARK not in stored and "hmac" not in stored

    await jobs.retry(small.id)
    failed = await task.enqueue("wrong", PASSWORD)
    await jobs.run()
    with pytest.raises(asyncjobs.JobFailed, match="secret password was erased"):
        await small.result()
    await jobs.retry(failed.id)
    await jobs.run()
    assert (await jobs.get(failed.id)).error.startswith("ValueError: wrong: [secret]")


@pytest.mark.parametrize(
    ("secret", "spelled"),
    [
        (f"BEGIN\n{MARK}-one\n{MARK}-two\n", str),
        (f"{MARK}/a+b=@!", lambda secret: yarl.URL("/").with_query(key=secret)),
        (f"{MARK}'é", lambda secret: repr(f'"{secret}"')),
        (f'{MARK}"é', lambda secret: json.dumps(secret, ensure_ascii=False)),
        (f"sk_{MARK}{'a1' * 40}{MARK}", lambda secret: Card(number=secret)),
    ],
)
async def test_no_usual_spelling_of_a_secret_stays_in_an_error(sqlite_file, secret, spelled):
    async def refuse(key):
        raise ValueError(f"before {spelled(key)} after")

    async with asyncjobs.JobQueue(sqlite_file) as jobs:

        @jobs.task(secret="key", max_attempts=1)
        async def in_a_group(key):
            async with asyncio.TaskGroup() as group:
                group.create_task(refuse(key))

        job = await in_a_group.enqueue(secret)
        await jobs.run()
        [event] = (await jobs.get(job.id)).history
    assert MARK not in event.traceback
    assert "[secret]" in event.traceback


def test_text_that_only_resembles_a_secret_stays():
    text = "/app/users/views.py: fetching https://example.org/feed... failed"
    stored = json.dumps({"url": "https://hooks.example.org/0123456789", "login": "user\n12345678"})
    assert scrubbed([text], stored, {"url", "login"}) == [text]


async def test_a_step_error_that_quotes_a_secret_is_replayed_and_then_erased(jobs):
    @jobs.task(secret="password")
    async def try_logging_in(password: str):
        job = asyncjobs.current_job()
        try:
            await job.step("log in", log_in, "wrong", password)
        except ValueError as error:
            await job.sleep("cool off", 3600)
            return password in str(error)

    def results(tx):
        return (yield Query("SELECT result FROM asyncjobs_steps"))

    job = await try_logging_in.enqueue(PASSWORD)
    await jobs.run()
    advance(jobs, 3600)
    await jobs.run()
    assert await job.result(0)
    assert (await job.steps())[0].error.startswith("ValueError: wrong: [secret]")
    assert MARK not in str(await store_of(jobs).read(results))


@on_sqlite
async def test_a_key_tells_secrets_apart_without_holding_them(jobs):
    task = jobs.task(log_in, secret="password", unique=True)
    job = await task.enqueue("ada", PASSWORD)
    assert await task.enqueue("ada", "another") != job
    twin = {"password": PASSWORD, "user": "ada"}
    assert await asyncjobs.JobQueue.existing(jobs.database).enqueue("log_in", twin) == job
    assert MARK not in job.row.unique_key


@on_sqlite
async def test_a_release_that_drops_the_option_does_not_reveal_stored_secrets(jobs):
    @jobs.task(secret=["token"], unique=True)
    async def call(token=MARK): ...

    await call.using(delay=60).enqueue(token=MARK)
    async with asyncjobs.JobQueue(jobs.database) as later:
        later.task(name="call")(lambda token: None)
        assert MARK not in str(await later.engine.session.catalog.load())
        await later.run()
        assert MARK not in str([job.arguments for job in await later.list()])


@on_sqlite
async def test_a_scheduled_job_gets_the_secret_every_time(jobs):
    task = jobs.task(log_in, secret="password")
    await task.schedule("k", {"user": "ada", "password": PASSWORD}, every=60)
    for _ in range(2):
        advance(jobs, 60)
        await jobs.run()
    assert [await job.result() for job in await jobs.list()] == [True, True]


@pytest.mark.parametrize(
    ("function", "secret", "message"),
    [
        (log_in, ["pasword"], "did you mean 'password'"),
        (log_in, "user,password", "no such argument"),
        (log_in, True, "a list of names"),
        (lambda **options: None, "options", "name each keyword"),
    ],
)
def test_a_name_that_would_protect_nothing_is_refused(function, secret, message):
    with pytest.raises(asyncjobs.Error, match=message):
        asyncjobs.JobQueue().task(function, name="task", secret=secret)
