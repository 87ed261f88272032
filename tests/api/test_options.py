from datetime import UTC, datetime
from fractions import Fraction

import pytest
from aiohttp import web

import asyncjobs
from asyncjobs.web import settings


async def nothing(): ...


def refused(cause):
    return pytest.raises(asyncjobs.Error, match=cause)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"database": "mysql://root:secret@host/db"}, "^(?!.*secret).*unknown scheme 'mysql'"),
        ({"database": "postgress://host/db"}, "did you mean 'postgres'"),
        ({"database": "postgresql:/host/db"}, "two slashes"),
        ({"database": ":memory:"}, "outlive the process"),
        ({"database": 5}, "file name or a URL"),
        ({"concurrency": 0}, "concurrency must be from 1"),
        ({"threads": "4"}, "threads must be a whole number, not '4'"),
        ({"processes": 0}, "processes must be from 1"),
        ({"durability": "ful"}, "did you mean 'full'"),
        ({"keep_done": -1}, "keep_done"),
        ({"grace": float("nan")}, "grace"),
        ({"reenable": "log"}, "names no task"),
        ({"reenable": "all,++x"}, r"reenable: .*\+\+x"),
        ({"middlewares": nothing}, "list of functions"),
        ({"metadata": {}}, "function"),
    ],
)
def test_a_wrong_queue_option_is_named(options, cause):
    with refused(cause):
        asyncjobs.JobQueue(**options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_attemps": 3}, "did you mean 'max_attempts'"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"timeout": 0}, "timeout must be above 0"),
        ({"backoff": "1s"}, "backoff"),
        ({"priority": 2**40}, "priority"),
        ({"process": "yes"}, "True or False"),
        ({"unique": "false"}, "True or False"),
        ({"concurrency": 0}, "concurrency"),
        ({"rate_limit": "10/s"}, "a pair"),
        ({"rate_limit": (10, 0)}, "window"),
        ({"cron": "0 0 30 2 *"}, "never"),
        ({"cron": "@daily", "every": 5}, "not both"),
        ({"timezone": "UTC"}, "cron="),
        ({"name": "all"}, "name="),
        ({"name": "12"}, "name="),
    ],
)
def test_a_wrong_task_option_is_named(options, cause):
    with refused(cause):
        asyncjobs.JobQueue().task(**options)(nothing)


def test_what_cannot_be_a_task_is_refused():
    jobs = asyncjobs.JobQueue()
    jobs.task(nothing)
    with refused(r"twice, in tests\.api\.test_options and in tests\.api\.test_options"):
        jobs.task(nothing)
    with refused("name="):
        jobs.task("send")
    with refused("generator"):
        jobs.task(name="lazy")(lambda: (yield))
    with refused(r"without arguments.*page"):
        jobs.task(name="tick", every=5)(lambda page: None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dely": 1}, "did you mean 'delay'"),
        ({"delay": -1}, "delay"),
        ({"run_at": datetime(2030, 1, 1)}, "no time zone"),
        ({"run_at": 5}, "datetime"),
        ({"delay": 1, "run_at": datetime(2030, 1, 1, tzinfo=UTC)}, "not two"),
        ({"unique_key": ("a", 1)}, "a string, an integer"),
        ({"deadline": 5}, "after="),
    ],
)
def test_a_wrong_call_option_is_named(options, cause):
    with refused(cause):
        asyncjobs.JobQueue().task(nothing).using(**options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"runrate": 1}, "did you mean 'run_rate'"),
        ({"run_rate": -1}, "run_rate"),
        ({"run_rate": True}, "run_rate"),
        ({"run_rate": "1e999999999"}, "run_rate"),
        ({"run_rate": "0,5"}, "such as 0.5"),
        ({"run_rate": "auto", "mode": "sync"}, "needs mode"),
        ({"mode": "synch"}, "did you mean 'sync'"),
        ({"max_wait": "60"}, "max_wait"),
        ({"prefix": "/"}, "prefix"),
        ({"prefix": "/a/../b"}, "prefix"),
        ({"internal_url": "http://localhost"}, 'mode="internal"'),
        ({"internal_url": "localhost:8080", "mode": "internal"}, "http://host:port"),
        ({"admin_token": ""}, "at least 16"),
        ({"admin_token": "secret"}, "^(?!.*'secret').*at least 16"),
    ],
)
def test_a_wrong_web_option_is_named(options, cause):
    with refused(cause):
        asyncjobs.setup(web.Application(), asyncjobs.JobQueue(), **options)
    with refused(cause):
        asyncjobs.asgi.JobsMiddleware(nothing, asyncjobs.JobQueue(), **options)


def test_web_options_are_read_as_people_type_them():
    def read(**options):
        return settings.check("setup()", options)

    rates = [read(run_rate=rate).run_rate for rate in (" AUTO ", None, "0.1", 0.1, 1 / 3, "1/3", 0)]
    assert rates == [
        None,
        None,
        Fraction(1, 10),
        Fraction(1, 10),
        Fraction(1, 3),
        Fraction(1, 3),
        0,
    ]
    assert (read(mode=" Sync").mode, read(mode="internal").run_rate) == ("sync", 1)
    assert read(prefix="admin/jobs/").prefix == "/admin/jobs"
    for url in ("HTTP://runner:1", "http://runner:1/_asyncjobs/", "http://runner:1/_asyncjobs/run"):
        assert (
            str(read(mode="internal", internal_url=url).target) == "http://runner:1/_asyncjobs/run"
        )
    assert read(mode="internal", internal_url="unix:///run/a.sock").target.socket == "/run/a.sock"
