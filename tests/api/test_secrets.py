import logging
from urllib.parse import quote

import pydantic
import pytest

import asyncjobs
from tests.support import cli
from tests.support.admin import operating
from tests.support.queues import advance, on_sqlite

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


@on_sqlite
async def test_a_key_tells_secrets_apart_without_holding_them(jobs):
    task = jobs.task(log_in, secret="password", unique=True)
    job = await task.enqueue("ada", PASSWORD)
    assert await task.enqueue("ada", "another") != job
    twin = {"password": PASSWORD, "user": "ada"}
    assert await asyncjobs.JobQueue.existing(jobs.database).enqueue("log_in", twin) == job
    assert MARK not in job.row.unique_key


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
