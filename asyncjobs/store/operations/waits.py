"""Beginning the waits of running jobs, and ending them by time, by signal or by children."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ...core.model import DONE, NEVER, JobRow, NewJob
from ...core.steps import Kind, Status, StepRow
from ..sql import Change, Operation, Rows, Transaction
from . import enqueueing, rows, signals, waking
from .steps import Claims, Record


class Wait(NamedTuple):
    """A wait of a job, with the number of the claim under which it asks."""

    claim: int
    step: StepRow
    signals: Sequence[str] = ()
    # The rest matters only until the step is stored.
    is_new: bool = False
    # From when it is stored until it is due.
    delay: int | None = None
    children: Sequence[NewJob] = ()


class Settled(NamedTuple):
    """A wait's step as it is stored now."""

    step: StepRow
    # A `run` whose child has ended badly, or is gone, stays waiting, for a retry to resume it.
    has_failed: bool = False
    child: JobRow | None = None


def settle(tx: Transaction, waits: Sequence[Wait]) -> Operation[list[Settled | None]]:
    """Bring each wait up to date. Its answer is `None` if its claim no longer holds."""
    claims = yield from Claims.lock({wait.step.job for wait in waits})
    held = [wait for wait in waits if claims.holds(wait.step.job, wait.claim)]
    steps = yield from _begun(tx, held)
    received = yield from signals.receive(
        tx,
        [
            (step.job, wait.signals, step.due_at or NEVER)
            for wait, step in zip(held, steps, strict=True)
        ],
    )
    ended = yield from waking.ended(
        [_children(wait.step) for wait in held if wait.step.first_child]
    )
    ran = [step.first_child for step in steps if step.kind == Kind.RUN and _children(step) in ended]
    found = (yield from rows.select("id IN :ids", ids=ran, bulky=True)) if ran else []
    children = {child.id: child for child in found}
    answers = []
    for at, step in enumerate(steps):
        done = step._replace(status=Status.DONE, finished_at=tx.now)
        if signal := received.get(at):
            answer = Settled(done._replace(result=f"[{signal.name},{signal.payload}]"))
        elif step.kind == Kind.RUN and _children(step) in ended:
            child = children.get(step.first_child or 0)
            if child is not None and child.state == DONE:
                answer = Settled(done._replace(result=child.result))
            else:
                # An operator may have retried it just now.
                answer = Settled(step, child is None or child.state > DONE, child)
        elif step.kind == Kind.RUN_ALL:
            answer = Settled(done if not step.first_child or _children(step) in ended else step)
        elif step.due_at is not None and step.due_at <= tx.now:
            status = Status.DONE if step.kind == Kind.SLEEP else Status.TIMED_OUT
            answer = Settled(done._replace(status=status))
        else:
            answer = Settled(step)
        answers.append(answer)
    yield from claims.save(
        [
            new.step
            for wait, new in zip(held, answers, strict=True)
            if wait.is_new or new.step != wait.step
        ]
    )
    in_order = iter(answers)
    return [next(in_order) if claims.holds(wait.step.job, wait.claim) else None for wait in waits]


def return_signal(tx: Transaction, record: Record, signal: signals.SignalRow) -> Operation[None]:
    """Undo the end of a wait that was cancelled while it received `signal`."""
    claims = yield from Claims.lock([signal.job])
    if claims.holds(signal.job, record.claim):
        yield from claims.save([record.step])
        yield from signals.put_back(signal)


def _begun(tx: Transaction, waits: Sequence[Wait]) -> Operation[list[StepRow]]:
    """The steps of these waits, with times and children for those that are new."""
    calls = [(wait.step.job, call) for wait in waits if wait.is_new for call in wait.children]
    children = iter((yield from enqueueing.add_children(tx, calls)))
    if counts := Counter(parent for parent, _ in calls):
        yield Change(
            "UPDATE asyncjobs_jobs AS job SET children = coalesce(job.children, 0) + more.children "
            "FROM :more AS more WHERE job.id = more.id",
            more=Rows(id=list(counts), children=list(counts.values())),
        )
    steps = []
    for wait in waits:
        step = wait.step
        if wait.is_new and wait.delay is not None:
            step = step._replace(due_at=tx.now + wait.delay)
        if wait.is_new and (own := list(islice(children, len(wait.children)))):
            step = step._replace(first_child=own[0].id, last_child=own[-1].id)
        steps.append(step)
    return steps


def _children(step: StepRow) -> waking.ChildSet:
    return step.job, step.first_child or 0, step.last_child or 0
