"""Scenarios in which an app serves pages, with and without jobs behind them."""

import asyncio
import time
from functools import partial

from ..harness import Sample
from ..load import Load
from ..pages import Site, completed_pages, over_backlog
from ..stores import Backlog
from ..work import COMPUTE_SECONDS, compute, noop, plain_compute, plain_noop
from .scenario import Bench, Scenario, variants

RUN_RATES = (1, 4, 16, 64)
STEADY_PAGES = 300
# One size for the scenarios that drain fast, so that it is stored once and copied.
LONG_BACKLOG = 150_000


def _pages(site: Site, bench: Bench, connections: int = 32) -> Sample:
    with bench.stores.fresh() as database, bench.child() as server:
        port = server.enter(site.serve, database)
        return completed_pages(server, server, port, Load(0.8 * bench.scale, None, connections))


def _run_rate(rate: int, bench: Bench) -> Sample:
    backlog = bench.size(LONG_BACKLOG)
    with bench.stores.fresh(Backlog(backlog)) as database:
        site = Site({"run_rate": rate, "max_wait": None})
        return over_backlog(site, database, backlog, Load(0.7 * bench.scale))


def _latency(site: Site, jobs: int, bench: Bench) -> Sample:
    backlog = bench.size(jobs) if jobs else 0
    with bench.stores.fresh(Backlog(backlog)) as database:
        load = Load(2 * bench.scale, STEADY_PAGES)
        sample = over_backlog(site, database, backlog, load)
    if site.job is not compute:
        return sample
    rate = sample.pop("jobs/s")
    return sample | ({"% of loop in jobs": 100 * rate * COMPUTE_SECONDS} if jobs else {})


async def idle(database: str, seconds: float) -> Sample:
    async with Site().serve(database):
        await asyncio.sleep(0.2)
        before = time.process_time()
        await asyncio.sleep(seconds)
        return {"% of a core": 100 * (time.process_time() - before) / seconds}


def _asgi(site: Site, baseline: str | None) -> Scenario:
    return Scenario(partial(_pages, site), baseline, ("uvicorn",))


_with_jobs = partial(_pages, Site(enqueues=True))

SCENARIOS = {
    "pages-bare": Scenario(partial(_pages, Site(None))),
    "pages-no-jobs": Scenario(partial(_pages, Site()), "pages-bare"),
    "pages": Scenario(_with_jobs, "pages-bare"),
    "pages-256-connections": Scenario(partial(_with_jobs, connections=256), "pages"),
    **variants("pages", _with_jobs),
    **{
        f"pages-{mode}": Scenario(
            partial(_pages, Site({"mode": mode, "run_rate": 1}, enqueues=True)), baseline
        )
        for mode, baseline in (
            ("loop", "pages"),
            ("internal", "pages-loop"),
            ("sync", "pages-loop"),
        )
    },
    "asgi-bare": _asgi(Site(None, asgi=True), None),
    "asgi-no-jobs": _asgi(Site(asgi=True), "asgi-bare"),
    "asgi": _asgi(Site(enqueues=True, asgi=True), "asgi-bare"),
    **{f"run-rate-{rate}": Scenario(partial(_run_rate, rate), "plain") for rate in RUN_RATES},
    "latency-idle": Scenario(partial(_latency, Site(job=compute), 0)),
    "latency-busy": Scenario(partial(_latency, Site(job=compute), 20_000), "latency-idle"),
    **{
        f"latency-{name}": Scenario(partial(_latency, Site(job=job), LONG_BACKLOG), "latency-idle")
        for name, job in {"empty": noop, "threads": plain_noop}.items()
    },
    "latency-threads-computing": Scenario(
        partial(_latency, Site(job=plain_compute), 20_000), "latency-idle"
    ),
    "latency-processes": Scenario(
        partial(_latency, Site(job=plain_compute, process=True), 20_000), "latency-idle"
    ),
    "idle-cpu": Scenario(lambda bench: bench.alone(idle, 2 * bench.scale)),
}
