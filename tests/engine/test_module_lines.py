"""A module that is run twice defines its tasks once."""

import runpy

import pytest

import asyncjobs

MODULE = """
@jobs.task
async def where():
    return __name__

nightly = jobs.sequence("nightly", [where])
"""


@pytest.fixture
def jobs(sqlite_file):
    return asyncjobs.JobQueue(sqlite_file)


@pytest.fixture
def run_as(jobs, tmp_path):
    def run(name, file="main.py"):
        (tmp_path / file).write_text(MODULE)
        return runpy.run_path(str(tmp_path / file), {"jobs": jobs}, name)["where"]

    return run


async def test_jobs_run_the_copy_that_was_the_latest_when_the_queue_opened(jobs, run_as):
    copies = [run_as("__mp_main__"), run_as("main")]
    async with jobs:
        copies.append(run_as("shop.main"))
        stored = [await copy.enqueue() for copy in copies]
        await jobs.run()
        assert [await job.result() for job in stored] == ["main"] * 3


@pytest.mark.parametrize(("name", "file"), [("main", "main.py"), ("other", "other.py")])
def test_a_name_that_is_used_twice_is_still_refused(run_as, name, file):
    run_as("main")
    with pytest.raises(asyncjobs.InvalidValue, match="defined twice"):
        run_as(name, file)
