import pytest

import asyncjobs


@pytest.fixture(autouse=True)
def short_margin(monkeypatch):
    monkeypatch.setattr("asyncjobs.workflow.workflow.CANCELLATION_MARGIN", 0.2)


@pytest.fixture
def calls():
    """The names of the effects that have happened, in order."""
    return []


@pytest.fixture
def effect(calls):
    """A step's function, which notes that it ran and then raises or returns `outcome`."""

    async def effect(name, outcome=None):
        calls.append(name)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return effect


@pytest.fixture
def start(jobs):
    """Enqueue a function of the running job as a task of its own."""

    async def start(function, **options):
        async def task():
            return await function(asyncjobs.current_job())

        return await jobs.task(name=function.__name__, **{"backoff": 0, **options})(task).enqueue()

    return start
