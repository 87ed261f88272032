"""What a workflow records: its steps, its children and its waits, each under a name."""

import json
from enum import StrEnum
from typing import Final, NamedTuple

MOST_STEPS: Final = 10_000
MOST_SIGNALS: Final = 10_000
MOST_LEVELS: Final = 20


class Kind(StrEnum):
    """The method of `RunningJob` that made a record."""

    STEP = "step"
    RUN = "run"
    RUN_ALL = "run_all"
    SLEEP = "sleep"
    WAIT_FOR = "wait_for"
    ONCE = "once"


class Status(StrEnum):
    """What became of a step."""

    WAITING = "waiting"
    DONE = "done"
    TIMED_OUT = "timed-out"
    # These two are recorded only if the job went on afterwards.
    FAILED = "failed"
    CANCELLED = "cancelled"


class StepRow(NamedTuple):
    """One record of a job. Every text is JSON, spelled as `json_text.py` says."""

    job: int
    # A string. The names of waits and of `once` are lists, so that they clash with no step's.
    name: str
    kind: str
    status: str
    started_at: int
    finished_at: int | None = None
    # A step's or a child's result, the name and value of a signal, an error, or for
    # `run_all` pairs of an id and a state.
    result: str | None = None
    due_at: int | None = None
    # Its children are those of its job with ids in this range.
    first_child: int | None = None
    last_child: int | None = None

    @property
    def label(self) -> str:
        """The name as its job gave it."""
        name = json.loads(self.name)
        return str(name if isinstance(name, str) else name[0])

    @property
    def unsuccessful_children(self) -> dict[int, str]:
        """Of a `run_all` that its job has gone on from: the state of each, by id."""
        is_recorded = self.kind == Kind.RUN_ALL and self.status == Status.DONE and self.result
        return dict(json.loads(self.result or "")) if is_recorded else {}

    def has_child(self, job: int) -> bool:
        return (self.first_child or 1) <= job <= (self.last_child or 0)

    def reopened(self) -> "StepRow":
        return self._replace(status=Status.WAITING, finished_at=None, result=None)
