import json
import subprocess
from pathlib import Path

import pytest

from benchmarks.chaos import group_audit, workflow_audit
from benchmarks.chaos.audit import VIOLATIONS, Audit, Failure
from benchmarks.chaos.ledger import Event
from benchmarks.chaos.mix import GROUP_LIMIT, JOBS_PER_PAGE, LIMIT, MIX, numbers_of

STARTED, FINISHED, RAN, KILLED = Event.STARTED, Event.FINISHED, Event.RAN, Event.KILLED
JOB, PARENT, CHILD, KEYED, ONCE = (
    numbers_of(0, kind)[0] for kind in ("waiting", "parent", "child", "keyed", "once")
)


@pytest.fixture
def chaos(spawn, tmp_path):
    """Runs the command. Gives its exit status, each figure by name, and what it printed."""

    def run(*words):
        process = spawn(
            *("-m", "benchmarks", "chaos", "--output", tmp_path, "--jobs", 10_000, *words),
            env={"PYTHONPATH": str(Path(__file__).parents[2])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            forked=True,
        )
        printed = process.communicate()[0]
        assert "Wrote" in printed, printed
        [path] = tmp_path.glob("chaos-*.json")
        document = json.loads(path.read_text())
        totals = dict(note.split(": ") for note in document["rows"]["chaos"]["notes"])
        figures = {target["name"]: target["measured"] for target in document["targets"]}
        return process.returncode, figures | {name: int(n) for name, n in totals.items()}, printed

    return run


@pytest.mark.parametrize(("store", "kills", "poison"), [("sqlite", 12, 1), ("postgres", 4, 0)])
@pytest.mark.slow
def test_a_short_chaos_run_loses_nothing(chaos, store, kills, poison):
    words = ("--store", store, "--kills", kills, "--poison", poison, "--seed", 7)
    status, figures, printed = chaos(*words)
    assert status == 0, printed
    assert not any(figures[name] for name in VIOLATIONS)
    assert figures["acknowledged"] >= 10_000
    assert (figures["kills"], figures["poison jobs failed"]) == (kills, poison)
    assert figures["SIGSTOPs"] and figures["SIGTERMs"] and figures["re-run"]
    assert figures["workflows"] == figures["acknowledged"] // JOBS_PER_PAGE
    assert figures["failures handled"] >= figures["workflows"]
    assert figures.get("database restarts", 0) == (store == "postgres")


@pytest.mark.parametrize(
    ("broken", "kills", "symptoms"),
    [
        # Whether a job that is taken from a live runner also overlaps is a matter of timing.
        ("liveness", 2, ("overlapping", "re-run without a fault")),
        ("commit", 3, ("lost",)),
    ],
)
@pytest.mark.slow
def test_the_chaos_run_fails_when_the_queue_is_broken(chaos, broken, kills, symptoms):
    status, figures, printed = chaos("--sabotage", broken, "--kills", kills, "--poison", 0)
    assert status == 1, printed
    assert any(figures[symptom] for symptom in symptoms), printed


@pytest.mark.slow
def test_each_check_of_workflows_and_groups_fails_when_they_are_broken(chaos):
    words = ("--sabotage", "workflows", "groups", "--jobs", 5000, "--kills", 1, "--poison", 0)
    status, figures, printed = chaos(*words)
    assert status == 1, printed
    for symptom in (*workflow_audit.VIOLATIONS, *group_audit.VIOLATIONS):
        assert figures[symptom], printed


def found(*events, failed=(), poison=0):
    """The violations in a ledger, each event of which is its kind, its member and its number."""
    handled = [("handler", job.id) for job in failed]
    counts = Audit([(*event, 0.0) for event in events], failed, poison, handled).counts
    return {name: counts[name] for name in VIOLATIONS if counts[name]}


def test_the_audit_tells_a_rescue_from_a_theft():
    assert found((STARTED, 1, JOB), (KILLED, 1, 0), (STARTED, 2, JOB)) == {}
    theft = found((STARTED, 1, JOB), (STARTED, 2, JOB))
    assert theft == {"overlapping": 1, "re-run without a fault": 1}
    assert found((STARTED, 1, KEYED), (STARTED, 2, KEYED + 2)) == {"overlapping": 1}


def test_the_audit_finds_a_limit_exceeded_and_a_once_only_job_started_twice():
    starts = [(STARTED, 1, *numbers_of(page, "limited")) for page in range(LIMIT + 1)]
    assert found(*starts[:LIMIT]) == {}
    assert found(*starts) == {"limit violations": 1}
    twice = found((STARTED, 1, ONCE), (KILLED, 1, 0), (STARTED, 2, ONCE))
    assert twice == {"once-only jobs started twice": 1}


def test_the_audit_finds_a_group_over_its_limit_and_an_order_that_is_broken():
    starts = [(STARTED, 1, number) for number in numbers_of(0, "grouped")]
    assert found(*starts[: 2 * GROUP_LIMIT]) == {}
    assert found(*starts[: 2 * GROUP_LIMIT + 1]) == {"group limit violations": 1}
    first, _, second, _ = numbers_of(0, "ordered")
    later = numbers_of(3, "ordered")[0]
    assert found((RAN, 1, first), (RAN, 1, second)) == {}
    assert found((RAN, 1, second), (RAN, 1, first)) == {"out of order": 1}
    assert found((STARTED, 1, first), (RAN, 2, second)) == {"out of order": 1}
    pages, runs = [(Event.ASKED, 0, 0), (Event.ASKED, 0, 3)], [(RAN, 1, later), (RAN, 1, first)]
    assert found(*pages, *runs) == {}
    assert found(pages[0], (Event.ACKNOWLEDGED, 0, 0), pages[1], *runs)["out of order"] == 1
    snoozed = (STARTED, 1, later), (Event.CUT_SHORT, 1, later)
    assert found(*pages, *snoozed, *runs[::-1]) == {"out of order": 1}


def test_the_audit_accepts_no_failure_but_of_poison_and_interrupted_once_only_jobs():
    poison, once = Failure("poison", 0, True, 1), Failure("once", ONCE, True, 2)
    assert found(failed=[poison, once], poison=1) == {}
    assert found(failed=[poison], poison=2) == {"poison jobs not failed": 1}
    innocent = [Failure("long", JOB, True, 1), Failure("once", ONCE, False, 2)]
    assert found(failed=innocent) == {"other jobs failed": 2}


def test_the_audit_finds_a_parent_that_fires_twice_or_early():
    assert found((RAN, 1, CHILD), (RAN, 1, PARENT), (RAN, 2, PARENT))["parents fired twice"] == 1
    assert found((STARTED, 1, CHILD), (RAN, 2, PARENT)) == {"parents fired early": 1}
    assert found((RAN, 2, PARENT), (RAN, 1, CHILD)) == {"parents fired early": 1}


def test_the_audit_counts_as_lost_what_never_finished_and_an_edit_that_was_swallowed():
    page = [(Event.ASKED, 0, 0), (Event.ACKNOWLEDGED, 0, 0)]
    assert found(
        *page, (STARTED, 1, JOB), (RAN, 1, JOB + 1), failed=[Failure("once", ONCE, True, 1)]
    ) == {"lost": JOBS_PER_PAGE - 2}
    began, finished = ((event, 1, numbers_of(1, "keyed")[0]) for event in (STARTED, FINISHED))
    assert found(began, *page, finished) == {"lost": JOBS_PER_PAGE}
    assert found(*page, began, finished) == {"lost": JOBS_PER_PAGE - MIX["keyed"] // 2}
