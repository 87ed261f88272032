"""The rules of blame, tried on simulated crash loops that would take hours in real processes."""

import json
import random

import pytest

from asyncjobs.core import blame, transitions
from asyncjobs.core.model import FAILED, ITS_RESTART, RUNNING, SECOND, JobRow, RunnerRow, micros

RESTART = 0.5


class CrashLoop:
    """One process that is restarted after each crash. No job ever finishes."""

    def __init__(self, seed, poisons, innocents, lag=0):
        self.lag = lag
        self.random = random.Random(seed)
        ids = range(1000 * seed, 1000 * seed + len(poisons) + innocents)
        self.jobs = {each: JobRow(each, 1, 0, 0, 0, 0, 10, "{}") for each in ids}
        # By job: the shortest and longest time that it takes to kill its process.
        self.poisons = dict(zip(ids, poisons, strict=False))
        self.failed, self.crashes, self.now = set(), 0, 0

    def crash(self, killed_after=None):
        born_at = self.now
        starts = {job.id: max(job.run_at, born_at) for job in self.jobs.values()}
        if every := micros(self.lag):
            # An overloaded runner commits only now and then, and claims all that has come due.
            starts = {job: at + (born_at - at) % every for job, at in starts.items()}
        ends = [
            starts[job] + micros(self.random.uniform(*seconds))
            for job, seconds in self.poisons.items()
            if job in starts
        ]
        died_at = min([*ends, born_at + micros(killed_after)] if killed_after else ends)
        self.now, self.crashes = died_at + micros(RESTART), self.crashes + 1
        running = [
            job._replace(state=RUNNING, started_at=starts[job.id], claim=self.crashes)
            for job in self.jobs.values()
            if starts[job.id] <= died_at
        ]
        seen_at = died_at - micros(self.random.uniform(0, 0.03))
        runner = RunnerRow(1, "", 0, "", born_at, seen_at, 0, json.dumps({"lag": self.lag}))
        records = blame.judge(running, runner) if running else []
        for job in list(self.jobs.values()):
            if job.awaits == ITS_RESTART and starts[job.id] > died_at:
                end_long_pause = blame.ends_long_pauses(records)
                self.jobs[job.id] = transitions.after_other_crash(
                    job, self.now, end_long_pause=end_long_pause
                )
        for job, record in zip(running, records, strict=True):
            self.jobs[job.id] = transitions.lost(job, "it died", self.now, record)
            if self.jobs[job.id].state == FAILED:
                self.failed.add(self.jobs.pop(job.id).id)

    @property
    def longest_pause(self):
        return max((job.run_at - self.now for job in self.jobs.values()), default=0) / SECOND


@pytest.mark.parametrize(
    ("poisons", "innocents", "most_crashes"),
    [
        ([(0, 0)], 0, 5),
        ([(0.1, 0.1)], 99, 7),
        ([(60, 60.1)], 99, 9),
        ([(0, 0), (3, 3), (60, 60)], 20, 25),
        ([(60, 60)] * 3, 20, 30),
        ([(50, 70)], 20, 22),
        ([(1, 10)] * 2, 5, 50),
    ],
)
def test_only_the_jobs_that_kill_fail_and_the_rest_are_then_back(poisons, innocents, most_crashes):
    for seed in range(10):
        loop = CrashLoop(seed, poisons, innocents)
        while not loop.failed >= loop.poisons.keys():
            loop.crash()
            assert loop.crashes <= most_crashes
        assert loop.failed == loop.poisons.keys()
        assert loop.longest_pause <= blame.LONGEST_PAUSE


@pytest.mark.parametrize("jobs", [1, 20])
@pytest.mark.parametrize("lifetime", [0.5, 2, 10, 3600])
@pytest.mark.parametrize("regular", [False, True])
def test_kills_from_outside_fail_no_job(jobs, lifetime, regular):
    for seed in range(60 // jobs):
        loop = CrashLoop(seed, [], jobs)
        for crash in range(1, 31):
            loop.crash(lifetime if regular else loop.random.expovariate(1 / lifetime))
            if crash < blame.UNDECIDED_CRASHES:
                assert loop.longest_pause <= 10
        assert not loop.failed


def test_a_first_crash_delays_nothing():
    loop = CrashLoop(0, [(0, 0)], 5)
    loop.crash()
    assert loop.longest_pause <= 0


@pytest.mark.parametrize(("checkpoints", "fails"), [(lambda n: "1", True), (str, False)])
def test_only_a_new_checkpoint_is_progress(checkpoints, fails):
    loop = CrashLoop(0, [(0, 0)], 0)
    while loop.jobs and loop.crashes < 20:
        loop.jobs[0] = loop.jobs[0]._replace(checkpoint=checkpoints(loop.crashes))
        loop.crash()
    assert bool(loop.failed) == fails


def test_an_overloaded_runner_does_not_take_a_shared_claim_for_evidence():
    for seed in range(100):
        loop = CrashLoop(seed, [(0, 0)], innocents=5, lag=2)
        while not loop.failed:
            loop.crash()
        assert loop.failed == loop.poisons.keys() and loop.crashes < 40
