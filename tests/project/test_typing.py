import re
import subprocess
import sys
from pathlib import Path

import asyncjobs

# No type in the program comes from another library, and reading those takes mypy much longer.
OPTIONS = "--strict --follow-imports=silent --no-site-packages --cache-dir=/dev/null"

PROGRAM = """
from typing import assert_type
import asyncjobs

jobs = asyncjobs.JobQueue()

@jobs.task
async def count(page: str, limit: int = 1) -> int: return limit

@jobs.task(max_attempts=3)
def render(page: str) -> bytes: return b""

async def main() -> None:
    assert_type(await (await count.enqueue("A")).result(), int)
    assert_type(await (await render.using(delay=1).enqueue(page="A")).result(), bytes)
    assert_type(await count("A"), int)
    assert_type(render("A"), bytes)
    await count.enqueue(page=1)  # wrong
    await count.using(priority=1).enqueue("A", limt=2)  # wrong
    render.enqueue_sync()  # wrong
    render.call(3)  # wrong
    count.using(dely=1)  # wrong

async def charge(order: int, *, retry: bool = False) -> float: return 1.0
def label(order: int) -> str: return ""

async def flow() -> None:
    job = asyncjobs.current_job()
    assert_type(await job.step("a", charge, 7, retry=True), float)
    assert_type(await job.step("b", label, order=7), str)
    assert_type(await job.step("c", count, "A"), int)
    assert_type(await job.run("d", render.call("A")), bytes)
    children = await job.run_all("e", [count.call(page) for page in "AB"])
    assert_type(await children[0].result(), int)
    assert_type(await job.wait_for("f", timeout=None), asyncjobs.Signal)
    async for snapshot in children[0].watch():
        assert_type(snapshot, asyncjobs.Job[int])
    await job.step("g", charge, "7")  # wrong
    await job.step("h", label)  # wrong
    await job.run("i", count)  # wrong
    await job.wait_for("j")  # wrong
"""


def test_mypy_checks_arguments_and_knows_results(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *OPTIONS.split(), tmp_path / "program.py"],
        cwd=Path(asyncjobs.__file__).parent.parent,
        capture_output=True,
        text=True,
    )
    rejected = set(map(int, re.findall(r"program\.py:(\d+): error", checked.stdout)))
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line}
    assert rejected == wrong, checked.stdout
