"""The metrics, as Prometheus's own client reads them."""

import time
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import asyncjobs
from asyncjobs.admin import metrics
from tests.support.admin import BEARER, leave_stuck, operating
from tests.support.queues import advance, eventually, store_of


def samples(text):
    """Each value by its name, without the prefix, and the values of its labels."""
    return {
        (sample.name.removeprefix("asyncjobs_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_metrics_tell_the_state_of_the_queue(database, jobs):
    @jobs.task
    async def mail(fails=False):
        if fails:
            raise asyncjobs.Fail("no")

    await mail.enqueue_many([{}, {}, {"fails": True}])
    await jobs.run()
    await jobs.purge(state="done")
    await leave_stuck(database)
    await mail.enqueue()
    advance(jobs, 100)
    await mail.using(priority=5).enqueue()
    await jobs.disable(mail)

    async with operating(jobs) as admin:
        found = samples(await admin.get("/metrics"))
    assert 100 <= found.pop(("oldest_queued_seconds", "mail")) < 160
    assert found.pop(("last_run_timestamp_seconds", "mail")) == pytest.approx(time.time(), abs=60)
    for name in ("wait_seconds", "duration_seconds"):
        assert found[f"{name}_count", "mail"] == found[f"{name}_bucket", "mail", "+Inf"] == 3
    plain = {key: value for key, value in found.items() if "_seconds_" not in key[0]}
    assert {key: value for key, value in plain.items() if value} == {
        ("jobs", "mail", "queued"): 2,
        ("jobs", "mail", "failed"): 1,
        ("jobs", "backup", "running"): 1,
        ("jobs_ended_total", "mail", "done"): 2,
        ("jobs_ended_total", "mail", "failed"): 1,
        ("stuck_jobs", "backup"): 1,
        ("task_disabled", "mail"): 1,
    }
    assert found["jobs", "mail", "done"] == found["runners",] == 0


async def test_a_queue_without_tasks_is_scraped_with_its_runner(adapter, sqlite_file):
    async with operating(asyncjobs.JobQueue(sqlite_file), adapter, run_rate="auto") as admin:

        async def scrape():
            async with admin.client.get(f"{admin.url}/metrics", headers=BEARER) as response:
                assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
                text = await response.text()
            return samples(text)["runners",] == 1 and text

        families = text_string_to_metric_families(await eventually(scrape))
    assert {each.name: each.type for each in families if each.type != "gauge"} == {
        "asyncjobs_jobs_ended": "counter",
        "asyncjobs_wait_seconds": "histogram",
        "asyncjobs_duration_seconds": "histogram",
    }


async def test_histograms_count_up_to_each_bound_and_outlive_the_statistics(jobs, work):
    for seconds in (3, 30, 40 * 86400):
        await work.enqueue()
        advance(jobs, seconds)
        await jobs.run()
    found = samples(metrics.exposition(await metrics.read(store_of(jobs))))
    bounds = ("2.5", "25", "100", "25000", "+Inf")
    assert [found["wait_seconds_bucket", "work", each] for each in bounds] == [0, 1, 2, 2, 3]
    assert found["wait_seconds_sum", "work"] == pytest.approx(33 + 40 * 86400, abs=20)


async def test_a_label_stays_text_whatever_it_holds(sqlite_file):
    async with asyncjobs.JobQueue(sqlite_file) as jobs:
        jobs.task(name="plain")(lambda: None)
        reading = await metrics.read((await jobs.engine.opened()).store)
    handle = 'é"} 1\nasyncjobs_runners 9\\'
    reading.status.tasks[0] = replace(reading.status.tasks[0], handle=handle)
    found = samples(metrics.exposition(reading))
    assert found["task_disabled", handle] == found["runners",] == 0
    assert found["wait_seconds_bucket", handle, "+Inf"] == 0
