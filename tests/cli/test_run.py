import asyncio
import json
import os
import pty
import signal
from contextlib import suppress

import pytest

import asyncjobs
from tests.support import cli
from tests.support.cli import finished
from tests.support.queues import counted, eventually, on_sqlite, reaches, runners_of, total

site = cli.site


async def test_json_result_has_each_attempt_and_nothing_that_jobs_print(site):
    await site.jobs.enqueue("greet", {"name": "loud"})
    await site.jobs.enqueue("explode", {"message": "red \x1b[31m\nERROR forged"})
    status, out, err = await site.run("run", "--result", "JSON")
    report = json.loads(out)
    assert sorted((job["type"], job["status"], job["error"]) for job in report["jobs"]) == [
        ("explode", "failed", "ValueError: red \x1b[31m\nERROR forged"),
        ("greet", "ok", None),
    ]
    assert report["reached"] == "none-ready"
    assert report["elapsed"] >= max(job["time"] for job in report["jobs"])
    assert status == 1
    assert "printed by a job\nand by its process" in err
    assert "ValueError: red \\x1b[31m\n  ERROR forged" in err
    assert "\x1b" not in out + err


@on_sqlite
async def test_limits_and_types_bound_a_run(site):
    await site.add("greet", 3)
    await site.add("explode")
    result = await site.run("run", "--maxjobs", 2, "--type", " Greet ")
    assert result.status == 0
    assert "2 jobs done" in result.out and "--maxjobs" in result.out
    assert "1 job done" in (await site.run("run", "--type=greet", "--maxtime=1h")).out
    result = await site.run("run", "--type=greet", "--wait", "--maxtime=200 ms", "--result=json")
    assert json.loads(result.out)["reached"] == "time-limit"
    assert await total(site.jobs, "done") == 3
    assert await total(site.jobs, "queued") == 1


@on_sqlite
async def test_a_run_that_runs_nothing_says_why(site):
    await site.add("rated", 2)
    await site.jobs.run()
    await site.add("greet")
    await site.jobs.disable("greet")
    await site.add("encode")
    await site.add("explode", delay=3600)
    status, out, err = await site.run("run")
    reasons = dict(line.strip().split(": ", 1) for line in err.splitlines()[1:])
    assert (status, out) == (0, "")
    assert "disabled" in reasons["greet"]
    assert "manual" in reasons["encode"]
    assert "delayed" in reasons["explode"]
    assert "--nothrottle" in reasons["rated"]
    assert "1 job done" in (await site.run("run", "--nothrottle")).out


@on_sqlite
@pytest.mark.parametrize("app", ["nested_app", "starlette_app", "wrapped_app"])
async def test_jobs_run_between_the_apps_start_up_and_cleanup_and_only_as_asked(site, app):
    await site.add("which_app", 2)
    assert (await site.run("run", "--app", f"mysite:{app}", "--maxjobs", 1)).status == 0
    assert site.events() == ["start-up", "job in the app", "cleanup"]


@on_sqlite
@pytest.mark.parametrize("procs", [1, 2])
async def test_a_failed_start_up_is_one_line_and_runs_nothing(site, procs):
    await site.add("greet")
    command = "run", "--app", "mysite:starlette_app", "--procs", procs
    result = await site.run(*command, env={"SITE_BROKEN": "1"})
    assert result.refused("start-up failed at mysite.py:", "the cache is away"), result
    assert await total(site.jobs, "queued") == 1


async def test_processes_share_maxjobs_exactly(site):
    await site.add("encode", 12)
    result = await site.run("run", "--type=encode", "--procs=3", "--maxjobs=7", "--result=json")
    report = json.loads(result.out)
    assert (len(report["jobs"]), report["reached"]) == (7, "job-limit")
    assert await total(site.jobs, "done") == 7
    assert len(set(site.events())) == 3


@on_sqlite
async def test_long_jobs_spread_over_the_processes(site):
    await site.add("hang", 4)
    runner = site.start("run", "--procs=2")
    await eventually(lambda: len(site.events()) == 4)
    (site.folder / "release").touch()
    assert "4 jobs done" in (await finished(runner)).out
    assert len(set(site.events())) == 2


@on_sqlite
async def test_options_replace_the_queues_concurrency_and_threads(site):
    await site.add("hang", 3)
    site.start("run", "--concurrency=2", "--threads=7")
    await site.pid_running("hang")
    await counted(site.jobs, running=2, queued=1)
    [runner] = await runners_of(site.jobs)
    assert (runner.report.concurrency, runner.report.threads) == (2, 7)


@on_sqlite
async def test_a_share_that_one_process_could_not_use_goes_to_another(site):
    await site.add("single", 8)
    assert "6 jobs done" in (await site.run("run", "--procs=2", "--maxjobs=6")).out
    assert await total(site.jobs, "done") == 6


@on_sqlite
@pytest.mark.parametrize(("procs", "number"), [(1, signal.SIGTERM), (2, signal.SIGINT)])
async def test_a_signal_hands_jobs_back_and_cleans_up(site, procs, number):
    [job] = await site.add("hang")
    runner = site.start(
        "run", "--app=mysite:aiohttp_app", "--wait", "--procs", procs, "--result=json"
    )
    await site.pid_running("hang")
    os.killpg(runner.pid, number)
    status, out, err = await finished(runner)
    assert (status, json.loads(out)["reached"]) == (0, "signal")
    assert "Traceback" not in err
    job = await site.jobs.get(job.id)
    assert (job.state, job.attempt) == ("queued", 0)
    assert site.events().count("cleanup") == site.events().count("start-up") > 0


@on_sqlite
async def test_a_second_signal_ends_a_blocked_runner_and_loses_nothing(site):
    [job] = await site.add("block")
    runner = site.start("run")
    await site.pid_running("block")
    runner.send_signal(signal.SIGINT)
    runner.send_signal(signal.SIGTERM)
    assert (await finished(runner)).status in (130, 143)
    await site.jobs.reenable()
    await reaches(site.jobs, job, "queued")


@on_sqlite
async def test_children_end_with_a_killed_parent_even_when_blocked(site):
    await site.add("block")
    parent = site.start("run", "--procs=2", "--wait")
    await site.pid_running("block")
    parent.kill()
    # The children share these pipes, which end only when all of them have.
    await finished(parent)
    assert [task.handle for task in (await site.jobs.reenable()).changed] == ["block"]


@on_sqlite
async def test_a_child_that_dies_ends_the_run_with_status_1(site):
    await site.add("crash")
    result = await site.run("run", "--procs=2", "--wait")
    assert result.status == 1
    assert "died with status 9" in result.err


@on_sqlite
async def test_a_closed_pipe_ends_a_run_quietly(site):
    await site.jobs._tasks["encode"].enqueue_many([{}] * 2000)
    runner = site.start("run", "--type=encode", "--wait", "--result=json")
    runner.stdout.close()
    assert await asyncio.to_thread(runner.stderr.read) == ""
    assert runner.wait() == 128 + signal.SIGPIPE
    await counted(site.jobs, running=0, failed=0)


@on_sqlite
async def test_a_terminal_gets_a_progress_line(site):
    await site.add("greet", 2)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    runner = site.start("run", "--wait", stderr=terminal)
    seen = bytearray()

    def shows_progress():
        with suppress(BlockingIOError):
            seen.extend(os.read(screen, 4096))
        return b"\r\x1b[K2 jobs done in " in seen

    try:
        await eventually(shows_progress)
        runner.terminate()
        assert "\x1b" not in (await finished(runner)).out
    finally:
        os.close(screen)
        os.close(terminal)


@on_sqlite
async def test_each_run_says_why_a_job_that_does_not_fit_stays_queued(site, database):
    newer = asyncjobs.JobQueue(database)
    greet = newer.task(name="greet")(lambda surname: None)
    async with newer:
        job = await greet.enqueue("Lovelace")
    for procs in (1, 2):
        status, out, err = await site.run("run", "--procs", procs)
        assert status == 0 and out.startswith("0 jobs done")
        assert "did not fit this code" in err
        assert "has no argument 'surname'" in err.partition("The first:")[2]
    job = await site.jobs.get(job.id)
    assert (job.state, job.attempt) == ("queued", 0)
