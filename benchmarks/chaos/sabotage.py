"""Faults planted in a member's open store, to show that the audit finds them."""

import asyncio
import itertools
import os
import random
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

from asyncjobs.core import transitions
from asyncjobs.core.model import JobRow, NewJob, RunnerRow
from asyncjobs.core.steps import Kind
from asyncjobs.store.operations import failures, outcomes, signals, steps
from asyncjobs.store.sql import Operation, nothing

# Only at first, or long jobs would never finish and the run would never end.
_FOR_SECONDS = 2.0
_STALLS = _NEVER_STORED = 10


def _take_others_for_dead(store: Any) -> None:
    really_dead, until = store.dead_runners, time.monotonic() + _FOR_SECONDS

    async def dead_runners(runners: Sequence[RunnerRow], silences: object) -> Any:
        if time.monotonic() > until:
            return await really_dead(runners, silences)
        return [runner.id for runner in runners if runner.pid != os.getpid()]

    store.dead_runners = dead_runners


def _acknowledge_before_the_commit(store: Any) -> None:
    really_enqueue, enqueues = store.writer.enqueue, itertools.count()

    async def enqueue(calls: Sequence[NewJob]) -> list[JobRow]:
        # The first are lost in any case, since a few kills may all miss the moment.
        if next(enqueues) >= _NEVER_STORED:
            asyncio.get_running_loop().call_later(0.5, really_enqueue, calls)
        return [transitions.created(call, store.clock()) for call in calls]

    store.writer.enqueue = enqueue


def _forget_what_workflows_did(store: Any) -> None:
    load, receive, enqueue_handlers = steps.load, signals.receive, failures.enqueue_handlers

    def load_only_waits(*arguments: Any) -> Operation[Any]:
        found = yield from load(*arguments)
        return {job: [step for step in found[job] if step.kind != Kind.STEP] for job in found}

    def always_new(tx: Any, **given: Any) -> Operation[bool]:
        yield from nothing(tx)
        return True

    def receive_and_keep(*arguments: Any) -> Operation[Any]:
        received = yield from receive(*arguments)
        for signal in received.values():
            yield from signals.put_back(signal)
        return received

    mock.patch.multiple(steps, load=load_only_waits, record_once=always_new).start()
    mock.patch.object(signals, "receive", receive_and_keep).start()
    mock.patch.object(
        failures, "enqueue_handlers", lambda tx, failed: enqueue_handlers(tx, [*failed, *failed])
    ).start()


def _neglect_groups(store: Any) -> None:
    created, advance = transitions.created, outcomes._advance_lines  # noqa: SLF001
    calls = itertools.count()

    def some_in_no_line(*arguments: Any) -> JobRow:
        job = created(*arguments)
        is_left_out = job.group_key and random.random() < 0.5
        return job._replace(group_key=None, unique_key=None) if is_left_out else job

    def stall_at_first(tx: Any, *arguments: Any) -> Operation[None]:
        return nothing(tx) if next(calls) < _STALLS else advance(tx, *arguments)

    mock.patch.object(transitions, "created", some_in_no_line).start()
    mock.patch.object(outcomes, "_advance_lines", stall_at_first).start()


SABOTAGE: dict[str, Callable[[Any], None]] = {
    "liveness": _take_others_for_dead,
    "commit": _acknowledge_before_the_commit,
    "workflows": _forget_what_workflows_did,
    "groups": _neglect_groups,
}
