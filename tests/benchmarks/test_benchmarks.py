import asyncio
import json
import time
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from aiohttp import ClientSession, web

from benchmarks.harness import Case, Refused, interleave
from benchmarks.load import GENERATOR_LATE, UNANSWERED, Load, generate
from benchmarks.options import choose
from benchmarks.pages import serve
from benchmarks.relay import distant
from benchmarks.report import Target, cell

# It ends as soon as that is answered, however long the machine takes.
ONE_REQUEST = Load(32, rate=1 / 32, connections=1)

# `python -m benchmarks`. Its usual backlog is for rates far above those tested, and slow to store.
WITH_A_SMALL_BACKLOG = """
import sys
from benchmarks import __main__, sweep
sweep.BACKLOG_PER_SECOND = 15_000
sys.exit(__main__.main(sys.argv[1:]))
"""

OWN_APP = """
from aiohttp import web
import asyncjobs

jobs = asyncjobs.JobQueue("own.db")

@jobs.task
async def record_visit() -> None: ...

async def page(request):
    await record_visit.enqueue()
    return web.Response(text="hello")

def create(run_rate, mode):
    app = web.Application()
    app.router.add_get("/page", page)
    asyncjobs.setup(app, jobs, run_rate=run_rate, mode=mode)
    return app
"""


@asynccontextmanager
async def serving(handler):
    app = web.Application()
    app.router.add_get("/", handler)
    async with serve(app) as port:
        yield port


async def measure(handler, load):
    async with serving(handler) as port:
        return await generate(port, load, time.monotonic())


async def test_a_stall_is_charged_to_every_request_that_was_due_during_it():
    stalls = [0.45]

    async def stall_once(request):
        await asyncio.sleep(stalls.pop() if stalls else 0)
        return web.Response()

    sample = await measure(stall_once, Load(0.6, rate=100, connections=1))

    # Only one request was in flight during the stall, but 45 of the 60 were due. The 31 earliest
    # waited 150 ms or more; timed from when they were sent, all but one would look instant.
    assert sample["p50 ms"] >= 140
    assert sample["p99 ms"] >= 440


async def test_requests_that_are_never_answered_still_count_towards_latency():
    release = asyncio.Event()

    async def stuck(request):
        await release.wait()
        return web.Response()

    async with serving(stuck) as port:
        sample = await generate(port, Load(0.1, rate=100, connections=2), time.monotonic())
        release.set()

    assert sample["p99 ms"] >= 150
    assert UNANSWERED in sample.values()


async def test_the_generator_says_when_it_was_late_itself():
    async def block_the_shared_loop(request):
        time.sleep(blocks.pop() if blocks else 0)
        return web.Response()

    blocks = [0.4]
    sample = await measure(block_the_shared_loop, Load(0.3, rate=50))

    assert GENERATOR_LATE in sample.values()


@pytest.mark.parametrize("chunked", [True, False])
async def test_a_page_that_arrives_in_pieces_counts_once_and_only_when_whole(chunked):
    pieces = [b"x" * 100_000, b"0\r\n\r\n", b"end"]

    async def in_pieces(request):
        response = web.StreamResponse()
        response.content_length = None if chunked else sum(map(len, pieces))
        await response.prepare(request)
        for piece in pieces:
            await asyncio.sleep(0.02)
            await response.write(piece)
        return response

    sample = await measure(in_pieces, ONE_REQUEST)

    assert sample["p50 ms"] >= 55
    assert UNANSWERED not in sample.values()


@pytest.mark.parametrize(("status", "error"), [(404, Refused), (500, RuntimeError)])
async def test_error_pages_are_not_counted_as_throughput(status, error):
    async def failing(request):
        return web.Response(status=status)

    with pytest.raises(error, match=f"status {status}"):
        await measure(failing, ONE_REQUEST)


async def test_the_relay_delays_each_answer_and_keeps_its_bytes():
    body = bytes(range(256)) * 8000

    async def echo(request):
        return web.Response(body=body)

    async with serving(echo) as port, ClientSession() as client:
        with distant(f"http://127.0.0.1:{port}/", 50) as url:
            for _ in range(2):
                began = time.monotonic()
                async with client.get(url) as response:
                    assert time.monotonic() - began > 0.049
                    assert await response.read() == body


def test_a_url_is_refused_where_a_path_belongs():
    with pytest.raises(Refused, match="only to a loopback server that the benchmark starts"):
        Load(1, path="http://elsewhere.invalid/")


def test_cases_lock_queues_and_a_broken_one_does_not_stop_the_rest():
    order, values = [], [10, 30, 11]

    def steady():
        order.append("steady")
        return {"rate": values.pop(0)}

    def broken():
        order.append("broken")
        raise OSError("no disk")

    def other():
        order.append("other")
        return {"remark": "noted once"}

    rows = interleave([Case(case.__name__, case) for case in (steady, broken, other)], repeats=3)

    assert order == ["steady", "broken", "other", "other", "steady", "steady", "other"]
    assert cell(rows["steady"], "rate") == "11.0 ±91%"
    assert rows["broken"].remarks() == "FAILED: OSError: no disk"
    assert rows["other"].remarks() == "noted once"


def test_only_narrows_the_dimensions_that_it_mentions():
    assert choose(["LOOP, s*"], ["loop", "internal", "sync"], ["1", "2"]) == [
        ["loop", "sync"],
        ["1", "2"],
    ]
    with pytest.raises(Refused, match=r"lop matches nothing\. Choose from: loop"):
        choose(["lop"], ["loop"])


@pytest.mark.parametrize(
    ("measured", "at_most", "verdict"),
    [(3, False, "met"), (1, False, "MISSED"), (3, True, "MISSED"), (None, True, "not measured")],
)
def test_a_target_is_met_only_by_a_measurement_on_its_side(measured, at_most, verdict):
    assert Target("ratio", measured, 2, at_most).cells()[-1] == verdict


@pytest.fixture
def run(spawn):
    """Runs the command. Gives its exit status, its output and its errors."""

    def run(words):
        env = {"PYTHONPATH": str(Path(__file__).parents[2])}
        options = {"env": env, "stdout": PIPE, "stderr": PIPE, "forked": True}
        process = spawn("-c", WITH_A_SMALL_BACKLOG, *words.split(), **options)
        out, err = process.communicate()
        return process.returncode, out, err

    return run


@pytest.fixture
def medians(run, tmp_path):
    def medians(words):
        status, out, err = run(words)
        assert status == 0, err
        (path,) = (tmp_path / "benchmark-results").glob("*.json")
        assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
        document = json.loads(path.read_text())
        assert document["machine"]["cores"] and document["versions"]["aiohttp"]
        assert all(f"| {name} " in out for name in document["rows"])
        return {name: row["medians"] for name, row in document["rows"].items()}

    return medians


def all_positive(measure, scale):
    """On a busy machine, a short measurement can end before anything has happened in it."""
    return any(min(measure(scale * times)) > 0 for times in (1, 3, 9))


def test_the_sweep_runs_jobs_only_at_a_rate_above_zero(medians):
    def measure(scale):
        rows = medians(f"--only noop loop 0 2 --scale {scale}")
        assert list(rows) == ["noop bare", "noop loop 0", "noop loop 2"]
        assert rows["noop loop 0"]["jobs/s"] == 0
        pages = [row[figure] for row in rows.values() for figure in ("pages/s", "p99 ms")]
        return [*pages, rows["noop loop 2"]["jobs/s"]]

    assert all_positive(measure, scale=0.4)


def test_the_sweep_measures_a_page_of_the_users_own_app(medians, tmp_path):
    (tmp_path / "own.py").write_text(OWN_APP)

    def measure(scale):
        rows = medians(f"--app own:create --path /page --only loop auto --scale {scale}")
        return [rows["app loop auto"]["jobs/s"]]

    assert all_positive(measure, scale=0.2)


def test_an_app_that_does_not_import_gets_one_message(run):
    status, _, err = run("--app nowhere:create")

    assert status == 2
    assert "No module named 'nowhere'" in err
    assert "Traceback" not in err


def test_the_comparison_puts_us_through_every_trial(medians):
    rows = medians("peers --only asyncjobs-sqlite --repeats 1 --scale 0.15")

    ours = rows["asyncjobs-sqlite"]
    rates = ["1 caller/s", "64 callers/s", "bulk/s", "drain/s", "def drain/s", "pages/s"]
    assert set(ours) == {*rates, "page p50 ms", "page p99 ms", "kill -9 s"}
    assert min(ours.values()) > 0


def test_workflows_are_measured_at_each_number_of_callers(medians):
    ours = medians("workflows --only asyncjobs-sqlite --repeats 1 --scale 0.05")["asyncjobs-sqlite"]

    assert ours.pop("best/s") == max(ours.values())
    assert len(ours) == 3 and min(ours.values()) > 0


def test_a_feature_brings_its_baseline_along(medians):
    rows = medians("features --only million-paused keys --repeats 1 --scale 0.01")

    assert set(rows) == {"plain", "keys", "million-paused"}
    assert all(row["jobs/s"] > 0 for row in rows.values())


def test_every_job_of_the_mixed_app_ends_as_it_should(medians):
    rows = medians("features --only mixed-steady --repeats 1 --scale 0.1")

    assert rows["mixed-steady"]["pages/s"] > 0


def test_the_soak_reports_each_interval(medians):
    rows = medians("soak --minutes 0.02 --intervals 2")

    assert list(rows) == ["0.6", "1.2"]
    assert min(rows["1.2"].values()) > 0
