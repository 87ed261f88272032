"""A job that returns to the queue while another with its key waits."""

from asyncjobs.store.operations.recovery import runners
from tests.support.queues import store_of
from tests.support.recovery import claim


async def test_rescuing_a_job_whose_twin_waits_reports_only_that_job(jobs, work):
    keyed = work.using(unique_key="key")
    job = await keyed.enqueue()
    await store_of(jobs).write(runners.report, 1, "a host that crashed", 0, "", "{}")
    await claim(jobs, runner=1)
    twin = await keyed.enqueue()
    [task] = (await jobs.reenable()).changed
    assert [(rescued.id, rescued.state) for rescued in task.jobs] == [(job.id, "cancelled")]
    assert (await jobs.get(twin.id)).state == "queued"
