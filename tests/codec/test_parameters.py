"""A job reaches a decorated function as a direct call does."""

import asyncio
import functools
import inspect
from typing import Annotated

import fastapi
import litestar.params
import pydantic
import pytest
import tenacity
import wrapt

import asyncjobs
from asyncjobs.codec import Signature
from asyncjobs.codec.conversion import convert_arguments
from asyncjobs.core.errors import InvalidType


def by_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, session="db", **kwargs)

    return wrapper


def by_position(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("db", *args, **kwargs)

    return wrapper


def unless_given(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("session", "db")
        return function(*args, **kwargs)

    return wrapper


def transparent(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def spying(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return args, kwargs, function(*args, **kwargs)

    return wrapper


def without_keywords(function):
    @functools.wraps(function)
    def wrapper(first, *args):
        return function(first, *args)

    return wrapper


def without_positions(function):
    @functools.wraps(function)
    def wrapper(tenant, **kwargs):
        return function(tenant, **kwargs)

    return wrapper


def with_an_option(function):
    @functools.wraps(function)
    def wrapper(*args, dry_run=False, **kwargs):
        return "dry" if dry_run else function(*args, **kwargs)

    return wrapper


def loading(function):
    @functools.wraps(function)
    def wrapper(order_id):
        return function({"id": order_id}, "db")

    return wrapper


def declaring(function):
    wrapper = unless_given(function)
    wrapper.__signature__ = inspect.signature(lambda order: None)
    return wrapper


class AsAnObject:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__("db", *args, **kwargs)


@wrapt.decorator
def as_a_proxy(function, instance, args, kwargs):
    return function(*args, session="db", **kwargs)


def without_source(function):
    namespace = {"function": function}
    exec("def wrapper(*args, **kwargs): return function('db', *args, **kwargs)", namespace)
    return functools.wraps(function)(namespace["wrapper"])


def last(order: int, session, note="none"):
    return order, session, note


def first(session, order: int, note="none"):
    return order, session, note


class Billing:
    @by_keyword
    def bill(self, order, session):
        return order, session


def call(*args, **kwargs):
    return args, kwargs


CALLS = [call(7), call(order=7), call(7, note="x")]


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (by_keyword(last), CALLS),
        (unless_given(last), [*CALLS, call(7, session="mine")]),
        (as_a_proxy(last), CALLS),
        (by_position(first), [*CALLS, call(7, "x")]),
        (AsAnObject(first), [*CALLS, call(7, "x")]),
        (without_source(first), [*CALLS, call(7, "x")]),
        (spying(by_position(first)), [*CALLS, call(7, "x")]),
        (by_position(spying(first)), CALLS),
        (tenacity.retry(by_keyword(last)), CALLS),
        (functools.cache(by_position(first)), CALLS),
        (functools.partial(by_keyword(last), note="bound"), CALLS),
        (without_keywords(last), [call(7, "db"), call(7, "db", "x")]),
        (without_positions(first), [call("db", order=7), call(tenant="db", order=7)]),
        (with_an_option(by_keyword(last)), [*CALLS, call(7, dry_run=True)]),
        (loading(last), [call(7), call(order_id=7)]),
        (declaring(last), CALLS[:2]),
        (with_an_option(declaring(last)), [call(7, dry_run=True)]),
        (Billing().bill, CALLS[:2]),
    ],
)
def test_a_stored_call_has_the_effect_of_the_direct_one(function, calls):
    signature = Signature(function, "bill")
    for args, kwargs in calls:
        stored_args, stored_kwargs = signature.decode_call(signature.encode_call(args, kwargs))
        assert function(*stored_args, **stored_kwargs) == function(*args, **kwargs)


@pytest.mark.parametrize(
    "function", [by_keyword(last), unless_given(last), spying(by_position(first))]
)
def test_arguments_keep_their_names_keys_and_conversions(function):
    signature = Signature(function, "bill")
    text = signature.encode_call((7,), {})
    assert signature.decode_arguments(text) == {"order": 7}
    assert signature.key_of(text) == signature.key_of(signature.encode_named({"order": 7}))
    assert convert_arguments(function, signature, {"order": "7"}) == {"order": 7}


def test_positions_give_way_to_names_when_a_deploy_reorders_the_parameters():
    text = Signature(spying(last), "bill").encode_call((7, "db"), {})
    args, kwargs = Signature(spying(first), "bill").decode_call(text)
    assert first(*args, **kwargs) == (7, "db", "none")


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        (transparent(last), call(7), "needs the argument 'session'"),
        (functools.cache(last), call(7), "needs the argument 'session'"),
        (by_keyword(last), call(), "needs the argument 'order'"),
        (by_position(first), call(), "needs the argument 'order'"),
        (loading(last), call(order=7), "it takes order_id"),
        (unless_given(last), call(oder=7), "did you mean 'order'"),
        (unless_given(last), call(7, force=True), "among the parameters of the wrapper"),
    ],
)
def test_a_call_that_cannot_work_is_still_refused(function, given, message):
    with pytest.raises(InvalidType, match=message):
        Signature(function, "bill").encode_call(*given)


async def test_decorated_tasks_run_with_how_their_arguments_were_passed(jobs):
    def with_session(function):
        @functools.wraps(function)
        async def wrapper(*args, **kwargs):
            await asyncio.sleep(0)
            return len(args), await function("db", *args, **kwargs)

        return wrapper

    @jobs.task
    @with_session
    async def bill(session, order):
        return session, order

    jobs.task(name="nightly", cron="@daily")(by_keyword(lambda session: None))
    positional, named = await bill.enqueue(7), await bill.enqueue(order=7)
    await jobs.run()
    assert await positional.result() == await bill(7) == (1, ("db", 7))
    assert await named.result() == await bill(order=7) == (0, ("db", 7))
    assert positional.arguments == {"order": 7}


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (str, fastapi.Depends(print), r"async with Session\(\) as session"),
        (str, fastapi.Security(print), "resolved only for pages"),
        (Annotated[str, fastapi.Depends(print)], inspect.Parameter.empty, "only for pages"),
        (str, fastapi.Query("a"), "give it a plain default"),
        (str, pydantic.Field("a"), "give it a plain default"),
        (str, litestar.params.Parameter(default="a"), "give it a plain default"),
    ],
)
def test_a_frameworks_placeholder_never_reaches_a_job(annotation, default, message):
    def bill(order, session: annotation = default): ...

    for function in (bill, transparent(bill)):
        signature = Signature(function, "bill")
        with pytest.raises(InvalidType, match=f"needs the argument 'session'.*{message}"):
            signature.encode_call((7,), {})
        assert signature.encode_call((7, "db"), {}) == '{"order":7,"session":"db"}'
    assert Signature(by_keyword(bill), "bill").encode_call((7,), {}) == '{"order":7}'


def test_a_decorator_that_reads_placeholders_gets_to():
    @pydantic.validate_call
    def report(days: int = pydantic.Field(7, gt=0)):
        return days

    signature = Signature(report, "report")
    args, kwargs = signature.decode_call(signature.encode_call((), {}))
    assert report(*args, **kwargs) == 7


@pytest.mark.parametrize(
    ("decorate", "fix"),
    [
        (lambda method: method, r"send = jobs.task\(Mailer\(...\).send\)"),
        (unless_given, "a job has no self"),
        (classmethod, "is a method"),
    ],
)
def test_a_method_is_refused_where_it_is_defined(decorate, fix):
    jobs = asyncjobs.JobQueue()
    with pytest.raises(InvalidType, match=fix):

        class Mailer:
            @jobs.task
            @decorate
            async def send(self, event): ...


async def test_bound_and_static_methods_are_tasks(sqlite_file):
    jobs = asyncjobs.JobQueue(sqlite_file)

    class Mailer:
        async def send(self, event):
            return event

        @classmethod
        def check(cls, event):
            return event

        @jobs.task
        @staticmethod
        async def count(event):
            return event

    async with jobs:
        tasks = [jobs.task(Mailer().send), jobs.task(Mailer.check), Mailer().count]
        stored = [await task.enqueue(7) for task in tasks]
        await jobs.run()
        assert [await job.result() for job in stored] == [7, 7, 7]
