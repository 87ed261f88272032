"""What workflows hand to users: recorded steps and received signals."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ..codec import decode_value
from ..core.model import optional_datetime, to_datetime
from ..core.steps import Kind, Status, StepRow
from ..workflow import step_errors


class Signal(NamedTuple):
    """What `job.wait_for` returns."""

    name: str
    value: Any


@dataclass(frozen=True)
class Step:
    """One entry of `job.steps()`.

    `kind` is the method that made it, such as `step` or `wait_for`, and a wait is named after its
    first signal. `status` is `waiting`, `done`, `timed-out`, or, if the job went on after that,
    `failed` or `cancelled`. `result` is plain data, and a `Signal` for a wait. Its children are
    those of its job with ids from `first_child` to `last_child`.
    """

    name: str
    kind: str
    status: str
    started_at: datetime
    finished_at: datetime | None
    due_at: datetime | None
    result: Any
    error: str | None
    first_child: int | None
    last_child: int | None


def signal_of(step: StepRow) -> Signal:
    return Signal(*decode_value(step.result or ""))


def in_order(recorded: list[StepRow]) -> list[StepRow]:
    return sorted(recorded, key=lambda step: step.started_at)


def shown(step: StepRow) -> Step:
    result = error = None
    if step.status == Status.FAILED:
        error = step_errors.summary(step.result or "")
    elif step.status == Status.DONE and step.result is not None and step.kind != Kind.RUN_ALL:
        result = signal_of(step) if step.kind == Kind.WAIT_FOR else decode_value(step.result)
    return Step(
        name=step.label,
        kind=str(step.kind),
        status=str(step.status),
        started_at=to_datetime(step.started_at),
        finished_at=optional_datetime(step.finished_at),
        due_at=optional_datetime(step.due_at),
        result=result,
        error=error,
        first_child=step.first_child,
        last_child=step.last_child,
    )
