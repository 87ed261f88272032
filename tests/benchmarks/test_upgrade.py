import json
import subprocess
from pathlib import Path

import pytest

from benchmarks.upgrade.audit import violations


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_previous_release_works_on_through_a_migration(store, spawn, tmp_path):
    process = spawn(
        *("-m", "benchmarks", "upgrade", "--store", store, "--jobs", 3000, "--seconds", 0.5),
        *("--output", tmp_path),
        env={"PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        forked=True,
    )
    printed = process.communicate()[0]
    assert process.returncode == 0, printed
    row = json.loads((tmp_path / f"upgrade-{store}.json").read_text())["rows"]["upgrade"]
    totals = dict(note.split(": ") for note in row["notes"])
    assert int(totals["old jobs run by new processes"]) > 0
    assert int(totals["new jobs run by old processes"]) > 0


def test_the_audit_of_an_upgrade_finds_each_violation():
    events = [
        *[("acknowledged", job, 7) for job in (1, 2, 3, 4)],
        *[("ran", job, 7) for job in (1, 2, 2)],
        ("ran", 3, 8),
        ("refused", None, None),
    ]
    records = [
        {"event": event, "release": "old", "job": job, "checksum": checksum}
        for event, job, checksum in events
    ]
    assert violations(records) == {"enqueues refused": 1, "lost": 1, "doubled": 1, "corrupted": 1}
