import json
from datetime import date

import asyncjobs
from tests.support import cli
from tests.support.queues import on_sqlite

site = cli.site


async def waiting_job(jobs):
    @jobs.task
    async def label():
        return "printed"

    @jobs.task
    async def flow(order):
        job = asyncjobs.current_job()
        await job.step("charge \x1b[2J", lambda: date(2027, 1, 31))
        try:
            await job.step("check", lambda: 1 / 0)
        except ZeroDivisionError:
            await job.run("label", label.call())
        return (await job.wait_for("approved", timeout=None)).value

    job = await flow.enqueue(7)
    await jobs.run()
    return job


async def test_a_job_is_shown_with_its_steps_and_signalled(site):
    job = await waiting_job(site.jobs)
    misspelt = await site.call("signal", job.id, "Aproved")
    assert misspelt.status == 0 and "did you mean 'approved'" in misspelt.err.lower()
    shown = (await site.call("show", f"#{job.id}")).out
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert {"waits for: the signal 'approved'", "not received: 'Aproved' (1)"} <= set(lines)
    assert "\x1b" not in shown
    results = ['{"$date": "2027-01-31"}', "division by zero", f'job {job.id + 1}: "printed"', "-"]
    assert all(map(str.endswith, lines[-4:], results))
    sent = await site.call("signal", job.id, "approved", '{"by": "ada", "$gt": null}')
    assert (sent.status, sent.err) == (0, "")
    await site.jobs.run()
    assert await job.result(0) == {"by": "ada", "$gt": None}
    data = json.loads((await site.call("show", job.id, "--json")).out)
    assert [step["status"] for step in data["steps"]] == ["done", "failed", "done", "done"]
    assert (data["state"], data["unreceived_signals"]) == ("done", {"Aproved": 1})
    late = await site.call("signal", job.id, "approved")
    assert late.status == 1 and "has ended" in late.err


@on_sqlite
async def test_wrong_use_sends_nothing(site):
    job = await waiting_job(site.jobs)
    for words, phrase in [
        (("signal", job.id, "approved", "ada"), """'"some text"'"""),
        (("signal", job.id, "approved", '{"by": 1, "by": 2}'), "by"),
        (("signal", job.id, ""), "the name of a signal"),
        (("signal", "1,000", "approved"), "there is no job 1000"),
        (("signal", "1,2", "approved"), "the id of one job"),
        (("signal", "approved", job.id), "a number"),
        (("show", 99), "there is no job 99"),
        (("show", job.id, "--list"), "only --json"),
    ]:
        assert (await site.call(*words)).refused(phrase), words
    assert json.loads((await site.call("show", job.id, "--json")).out)["unreceived_signals"] == {}
