"""Which job, if any, killed its process.

A crash leaves no culprit, only the jobs that were running. So a job that was in two crashes starts
again after a pause of random length. If it is the cause, the crashes follow it: they keep coming at
the same point of its run, and never during the pause before it. For any other job that would be a
coincidence, and a job is blamed only when the chance of one is very small.

For example, four crashes come between 2.00 and 2.03 s into a job's runs, which with `PRECISION` is
a spread of 0.08 s. Before the last three, its process lived through pauses of 4 s. A crash at a
random time is 50 times less likely to fall into that spread than into such a pause, so the chance
of three is 1 in 125,000, and the job is blamed.

Durations here are in seconds. Moments, such as `now`, are in the store's microseconds.
"""

import json
import math
import random
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from .model import QUEUED, SECOND, JobRow, RunnerRow

# A job is blamed when the chance of a coincidence is below this.
COINCIDENCE = 1e-4
# How well the moment of a crash is known, unless the runner's reports lag by more.
PRECISION = 0.05
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 7.0
# Such pauses tell nothing about a job whose crashes are spread over more than that. So after this
# many crashes that point at no job, the pauses grow with that spread, up to a limit.
UNDECIDED_CRASHES = 8
_LONGEST_GROWN_PAUSE = 3600.0
# With a chance below this, the crashes point at a job, though not yet enough to blame it.
_LIKELY = 0.02
_KEPT_CRASHES = 24


class Crash(NamedTuple):
    """One crash as a job met it."""

    # How long the job had run.
    ran: float
    # How much of the pause before that run its process had lived through.
    pause_survived: float
    # By how much more than `PRECISION` it may have run longer than `ran` says.
    doubt: float = 0.0


class CrashRecord(NamedTuple):
    """The crashes that a job was in since it last made progress, as kept in `JobRow.crashes`."""

    # A new checkpoint is progress.
    checkpoint_crc: int
    crashes: Sequence[Crash] = ()
    # The pause before its next start, or before the current one.
    pause: float = 0.0
    # How many crashes in a row pointed at no job.
    undecided: int = 0
    blamed: bool = False

    @classmethod
    def of(cls, job: JobRow) -> "CrashRecord":
        stored = cls(*json.loads(job.crashes or "[0]"))
        return stored._replace(crashes=[Crash(*crash) for crash in stored.crashes])

    @property
    def longest_run(self) -> float:
        """When the next crash would come, if this job is the cause."""
        return max((crash.ran for crash in self.crashes), default=0.0)

    def as_text(self) -> str:
        return json.dumps(self)


def judge(jobs: Sequence[JobRow], runner: RunnerRow) -> list[CrashRecord]:
    """The new record of each job that `runner` held when it crashed. At most one is blamed."""
    died_at = max(runner.seen_at, *(job.started_at or 0 for job in jobs))
    doubt = round(max(runner.parsed_report().lag - PRECISION, 0), 3)
    records = [_with_crash(job, runner.started_at, died_at, doubt) for job in jobs]
    clusters = [_tightest_cluster(record.crashes) for record in records]
    # Among many jobs, some coincidence is that much more likely.
    suspects = max(sum(len(record.crashes) > 1 for record in records), 1)
    chance, spread = min(clusters)
    likeliest = clusters.index((chance, spread)) if chance * suspects < _LIKELY else None
    is_solved = chance * suspects < COINCIDENCE
    judged = []
    for position, (job, record) in enumerate(zip(jobs, records, strict=True)):
        undecided, pause_scale = record.undecided + 1, 1.0
        if undecided >= UNDECIDED_CRASHES and not is_solved:
            # The spread of all but its shortest runs, which other jobs may have cut short. The
            # pauses go on growing, so that several such jobs come to crash far apart.
            runs = sorted(crash.ran for crash in record.crashes)
            pause_scale = (runs[-1] - runs[len(runs) // 4]) * (undecided / UNDECIDED_CRASHES) ** 2
        elif likeliest is not None:
            undecided, pause_scale = 0, 2 * spread if position == likeliest else 1
        pause = _pause(job, pause_scale) if len(record.crashes) > 1 else 0.0
        blamed = is_solved and position == likeliest
        judged.append(record._replace(pause=pause, undecided=undecided, blamed=blamed))
    return judged


def ends_long_pauses(records: Sequence[CrashRecord]) -> bool:
    """Whether a crash, which left these records, shows that the pausing jobs need no long pause.

    It does if a job was blamed for it, or if it hit no job that had met a crash before, so that
    something else is killing processes.
    """
    return any(each.blamed for each in records) or all(len(each.crashes) == 1 for each in records)


def after_other_crash(job: JobRow, now: int, *, end_long_pause: bool) -> CrashRecord:
    """The new record of a job that was in its pause during a crash."""
    record, left = CrashRecord.of(job), (job.run_at - now) / SECOND
    # A pause that ran out with no runner there is no evidence, so it begins again.
    if job.state == QUEUED or left <= 0 or (end_long_pause and left > LONGEST_PAUSE):
        record = record._replace(pause=_pause(job, 1))
    return record._replace(undecided=0) if end_long_pause else record


def _with_crash(job: JobRow, born_at: int, died_at: int, doubt: float) -> CrashRecord:
    record, started_at = CrashRecord.of(job), job.started_at or died_at
    if record.checkpoint_crc != (crc := zlib.crc32((job.checkpoint or "").encode())):
        record = CrashRecord(crc)
    ran = max(died_at - started_at, 0) / SECOND
    survived = min(max(started_at - born_at, 0) / SECOND, record.pause)
    crash = Crash(round(ran, 3), round(survived, 3), doubt)
    return record._replace(crashes=[*record.crashes, crash][-_KEPT_CRASHES:])


def _tightest_cluster(crashes: Sequence[Crash]) -> tuple[float, float]:
    """The chance that random crashes would fall as close together as these, and their spread.

    A cluster holds the latest crash and all longer runs. Another job may have cut the rest short.
    """
    longest_first = sorted(crashes, reverse=True)
    found = (1.0, 0.0)
    for size in range(max(longest_first.index(crashes[-1]) + 1, 2), len(crashes) + 1):
        cluster = longest_first[:size]
        spread = cluster[0].ran - cluster[-1].ran + PRECISION
        widths = [(spread + crash.doubt, crash.pause_survived) for crash in cluster]
        # One crash only says where the cluster lies, so it is no evidence by itself.
        chance = math.prod(sorted(width / max(pause, width) for width, pause in widths)[:-1])
        # The more ways there are to choose such a cluster, the likelier it is by chance.
        found = min(found, (chance * math.comb(len(crashes) - 1, size - 1), spread))
    return found


def _pause(job: JobRow, scale: float) -> float:
    # Seeded, so that a dry run says what the real one does.
    seeded = random.Random(f"{job.id} {job.claim} {job.run_at}")
    pause = seeded.uniform(SHORTEST_PAUSE, LONGEST_PAUSE) * max(scale, 1)
    return round(min(pause, _LONGEST_GROWN_PAUSE), 3)
