"""Scenarios of one shape: 64 callers enqueue a backlog, and then one runner drains it."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import harmonic_mean
from typing import Any

import asyncjobs

from ..harness import Sample
from ..work import (
    CALLERS,
    call_rate,
    count_in_parent,
    noop,
    plain_compute,
    plain_noop,
    plain_wait,
    tally,
)
from .scenario import Bench, Scenario, variants

MEGABYTE = 1_000_000  # With its JSON, this is just under the limit of 1 MiB.


@dataclass(frozen=True)
class Flow:
    """How a scenario differs from the plain one."""

    jobs: int = 20_000
    job: Callable[..., Any] = noop
    argument: Callable[[], object] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    using: Callable[[int], dict[str, Any]] | None = None
    tasks: int = 1
    due_after: float = 0
    behind: str | None = None
    modules: tuple[str, ...] = ()
    baseline: str = "plain"
    # The argument is a pydantic model, which the app itself turns into JSON and back.
    by_hand: bool = False


@dataclass
class Line:
    """One line of an `Order`."""

    product: str
    quantity: int
    price: float


@dataclass
class Order:
    """A nested argument, for measuring what storing classes costs."""

    customer: str
    lines: list[Line]


def _lines(size: int) -> list[dict[str, Any]]:
    """Records that take up to that many bytes of JSON, with the tags of their classes."""
    return [
        {"product": f"p{n:06}", "quantity": n % 9, "price": 9.5} for n in range(max(1, size // 70))
    ]


def _nested(size: int) -> dict[str, Any]:
    return {"customer": "ada", "lines": _lines(size)}


def _mapping(size: int) -> dict[str, float]:
    return {f"p{n:06}": 9.5 for n in range(size // 15)}


def _dataclass(size: int) -> Order:
    return Order("ada", [Line(**line) for line in _lines(size)])


def _model(size: int) -> object:
    from pydantic import create_model

    line: Any = create_model("Line", product=str, quantity=int, price=float)
    return create_model("Order", customer=str, lines=list[line])(**_nested(size))


def _taking(kind: type) -> Callable[..., Any]:
    async def job(argument: object) -> None:
        tally.mark()

    job.__annotations__["argument"] = kind
    return job


def _validating(model: Any) -> Callable[..., Any]:
    async def job(argument: str) -> None:
        model.model_validate_json(argument)
        tally.mark()

    return job


def _returning(size: int) -> Callable[..., Any]:
    async def job(number: int) -> str:
        tally.mark()
        return "x" * size

    return job


async def _failing(number: int) -> None:
    tally.mark()
    raise RuntimeError("this job always fails")


async def _parked(number: int) -> None:
    """The million's own task, which must not add to the count."""


# Bytes, then how many jobs make a short run when they are flat text and when they are nested.
SIZES = {"100b": (100, 10_000, 10_000), "10kb": (10_000, 3000, 500), "1mb": (MEGABYTE, 40, 8)}

FLOWS = {"plain": Flow()}
for label, (size, flat, nested) in SIZES.items():
    FLOWS |= {
        f"args-text-{label}": Flow(flat, argument=partial("x".__mul__, size)),
        f"args-nested-{label}": Flow(nested, argument=partial(_nested, size)),
        f"args-dict-{label}": Flow(nested, argument=partial(_mapping, size)),
        f"args-dataclass-{label}": Flow(nested, argument=partial(_dataclass, size)),
        f"args-pydantic-{label}": Flow(
            nested, argument=partial(_model, size), modules=("pydantic",)
        ),
        f"result-{label}": Flow(flat, _returning(size)),
    }
for script, letter in {"cyrillic": "ж", "emoji": "🙂"}.items():
    text = partial(letter.__mul__, 10_000 // len(letter.encode()))
    FLOWS[f"args-{script}-10kb"] = replace(
        FLOWS["args-text-10kb"], argument=text, baseline="args-text-10kb"
    )
_TWO_KB = Flow(5000, argument=partial("x".__mul__, 2000))
_NINE_KB = Flow(2000, argument=partial(_model, 13_500), modules=("pydantic",))
FLOWS |= {
    "model-by-hand": replace(_NINE_KB, by_hand=True),
    "model": replace(_NINE_KB, baseline="model-by-hand"),
    "threads": Flow(job=plain_noop),
    "args-text-2kb": _TWO_KB,
    "threads-2kb": replace(_TWO_KB, job=plain_noop, baseline="args-text-2kb"),
    "threads-waiting": Flow(1000, plain_wait),
    "processes": Flow(5000, plain_noop, options={"process": True}),
    "processes-computing": Flow(200, plain_compute, options={"process": True}),
    "keys": Flow(options={"unique": True}),
    "concurrency-limit": Flow(10_000, options={"concurrency": 50}),
    "rate-limit": Flow(10_000, options={"rate_limit": (100_000, 1)}),
    "priorities": Flow(10_000, using=lambda number: {"priority": number % 10}),
    "delays": Flow(10_000, using=lambda number: {"delay": (1 + number % 100) / 500}, due_after=0.2),
    "all-failing": Flow(3000, _failing, options={"max_attempts": 1}),
    "all-retrying": Flow(3000, _failing, options={"backoff": 60}),
    "tasks-100": Flow(tasks=100),
    "tasks-1000": Flow(tasks=1000),
    **{f"million-{why}": Flow(behind=why) for why in ("paused", "limited", "delayed")},
}


async def _run(database: str, name: str, count: int, seconds: float) -> Sample:
    flow = FLOWS[name]
    logging.basicConfig(filename=os.devnull)  # Tracebacks are formatted, as they are in real use.
    jobs = asyncjobs.JobQueue(database, middlewares=[count_in_parent] * ("process" in flow.options))
    argument: Any = flow.argument() if flow.argument else None
    job_for = _validating if flow.by_hand else _taking
    job = flow.job if argument is None or flow.job is not noop else job_for(type(argument))
    tasks = [jobs.task(name=f"flow_{n}", **flow.options)(job) for n in range(flow.tasks)]
    if flow.behind:
        jobs.task(name="work", rate_limit=(1, 3600) if flow.behind == "limited" else None)(_parked)

    def enqueue(number: int) -> Any:
        task = tasks[number % flow.tasks]
        if flow.using:
            task = task.using(**flow.using(number))
        if flow.by_hand:
            return task.enqueue(argument.model_dump_json())
        return task.enqueue(number if argument is None else argument)

    async with jobs:
        if flow.behind == "paused":
            await jobs.disable("work")
        enqueue_rate = await call_rate(enqueue, CALLERS, seconds, count)
        await asyncio.sleep(flow.due_after)
        began = time.monotonic()
        await jobs.run(max_jobs=tally.enqueued, max_time=seconds, wait=True)
        drain_rate = tally.ran / (time.monotonic() - began)
        if flow.behind == "paused":
            await jobs.reenable("+work")
    both = {} if argument is None else {"both/s": harmonic_mean([enqueue_rate, drain_rate]) / 2}
    return {"enqueued/s": enqueue_rate, "jobs/s": drain_rate, **both}


def _measure(name: str, bench: Bench) -> Sample:
    flow = FLOWS[name]
    # The time is only a cap, so a small run keeps it: on a busy machine it could run no job.
    sizes = bench.size(flow.jobs), 1.5 * max(1, bench.scale)
    if not flow.behind:
        return bench.alone(_run, name, *sizes)
    database = bench.million(delay=86400 if flow.behind == "delayed" else 0)
    with bench.child() as child:
        return child.call(_run, database, name, *sizes)


SCENARIOS = {
    name: Scenario(
        partial(_measure, name), None if name == "plain" else flow.baseline, flow.modules
    )
    for name, flow in FLOWS.items()
} | variants("plain", partial(_measure, "plain"))
