"""Doing the same thing to a store and to its model, and comparing them."""

import itertools
import json
import math
from collections import Counter
from typing import NamedTuple

import pytest

import asyncjobs
from asyncjobs.core.model import STATES, Ending, Outcome, micros
from asyncjobs.core.steps import StepRow
from asyncjobs.core.waits import Waits
from asyncjobs.engine.calls import new_job
from asyncjobs.store.operations import children, expiry, outcomes, steps, waits
from asyncjobs.store.operations.recovery import runners
from tests.support.queues import advance, store_of
from tests.support.recovery import whole_claim
from tests.support.store_model import OPTIONS, Job, Model, Step

# So long that the time which the test really takes does not count.
LATER = 1000
DEADLINE = 1.5 * LATER
DEBOUNCE = (0.6 * LATER, 1.3 * LATER)
EXPIRES = 0.8 * LATER
HANDLER = "handler"
# Each wait by its name: its kind, how long it may take, and its signal.
WAITS = {
    "sleep": ("sleep", LATER, None),
    "x": ("wait_for", None, "x"),
    "x again": ("wait_for", LATER, "x"),
    "y": ("wait_for", LATER, "y"),
    "run": ("run", None, None),
    "run_all": ("run_all", None, None),
}

numbers = itertools.count(1)


class Call(NamedTuple):
    task: str
    priority: int = 0
    key: str | None = None
    delay: float = 0
    customer: str = "ada"
    # "debounce", "expires" or "idempotency_key".
    option: str | None = None


class Pair:
    """A queue that starts empty, with two runners that do only what they are told, and a model."""

    def __init__(self, jobs, wait):
        self.jobs, self.wait, self.model = jobs, wait, Model()
        self.store = store_of(jobs)
        self.runners = [wait(self._join()), wait(self._join())]
        # Claims stay here when they are taken away, to be reported too late.
        self.claims = []

    def close(self):
        for runner in self.runners:
            self.wait(self.store.leave(runner))
        for task, group in list(self.model.paused):
            self.toggle_group(task, group)
        self.wait(self.jobs.purge(state=STATES))
        self.wait(self.jobs.reenable("+all"))
        advance(self.jobs, 2 * LATER)

    def do(self, function, *arguments, **keywords):
        async def awaited():
            return await function(*arguments, **keywords)

        self.model.now += 0.001
        return self.wait(awaited())

    def enqueue(self, call):
        using, arguments, job = self._prepared(call)
        found = self.do(using.enqueue, *arguments).id
        longest = DEBOUNCE[1] if call.option == "debounce" and job.may_merge else None
        assert self.model.enqueue(self._stored_as(found, job), longest) == found

    def enqueue_batch(self, first, *others):
        using, arguments, parent = self._prepared(first._replace(delay=0, option=None))
        calls, expected = self._children(others)
        enqueue = using.using(after=calls, deadline=DEADLINE).enqueue
        if parent.is_in_order and (parent.task, parent.key) in {(c.task, c.key) for c in expected}:
            with pytest.raises(asyncjobs.InvalidValue, match="each would wait for the other"):
                self.do(enqueue, *arguments)
            return
        found = self.do(enqueue, *arguments)
        ids = [child.id for child in self.wait(found.children())]
        stored = [self._stored_as(*each, found.id) for each in zip(ids, expected, strict=True)]
        self.model.enqueue_batch(self._stored_as(found.id, parent), stored, DEADLINE)

    def claim(self, runner, count):
        """Claim for as long as the store says that there may be more, as a runner does."""
        runner, rows = self.runners[runner], []

        async def claim():
            while len(rows) < count:
                found = await whole_claim(self.jobs, runner, count - len(rows), [HANDLER])
                rows.extend(found.jobs)
                if not found.more:
                    break

        self.do(claim)
        # A claim cancels only the expired jobs that it meets, and only a level of children.
        any_expired = self.model.catch_up()
        self.wait(children.finish_cancelling(self.store))
        if any_expired:
            self.wait(expiry.expire_all(self.store))
            self.wait(claim())
        ids = [row.id for row in rows]
        self.model.check_claim(runner, count, ids, check_order=not any_expired)
        self.claims += rows

    def report(self, row, ending, delay=0, told=None, **more):
        whole_group = ending == "group snoozed"
        outcome = Outcome(row, Ending(ending.split()[-1]), error="as planned", delay=micros(delay))
        outcome = outcome._replace(whole_group=whole_group, waits=told)
        self.do(self.store.write, outcomes.record, row.runner, [outcome])
        if job := self.model.holder(row.id, row.claim):
            self.model.report(job, ending, delay, **more)
        self.compare()

    def take_step(self, row):
        name = f"step {next(numbers)}"
        step = StepRow(row.id, json.dumps(name), "step", "done", 0, 0, "null")
        [was_recorded] = self.do(self.store.write, steps.record, [steps.Record(row.claim, step)])
        job = self.model.holder(row.id, row.claim)
        assert was_recorded == (job is not None)
        if job:
            self.model.record(job, name, Step("done"))

    def wait_for(self, row, names, calls, meanwhile):
        """Reach these waits as a workflow does, and after `meanwhile()` sleep on the open ones."""
        open_steps = {}
        for name in names:
            settled = self._settle(row, name, calls[:1] if name == "run" else calls)
            if settled and settled.has_failed:
                child = settled.step.first_child
                told = Waits(children=[(child, child)])
                return self.report(row, "failed", told=told, failed_by=child)
            if settled and settled.step.status == "waiting":
                open_steps[name] = settled.step
        if open_steps:
            meanwhile()
            found = open_steps.values()
            told = Waits(
                until=min((step.due_at for step in found if step.due_at), default=None),
                signals=[json.dumps(WAITS[name][2]) for name in open_steps if WAITS[name][2]],
                children=[
                    (step.first_child, step.last_child) for step in found if step.first_child
                ],
            )
            self.report(row, "waiting", told=told, waits=list(open_steps))
        return None

    def signal(self, job, name):
        value, found = next(numbers), self.wait(self.jobs.get(job.id))
        assert self.do(found.signal, name, value) == self.model.signal(job, name, value)

    def toggle_group(self, task, group):
        change = self.jobs.enable if (task, group) in self.model.paused else self.jobs.disable
        assert self.do(change, task, group=group)
        self.model.paused ^= {(task, group)}
        if (task, group) not in self.model.paused:
            self.model.snoozed[task, group] = 0

    def crash(self, runner):
        self.wait(self.store.leave(self.runners[runner]))
        self.model.alive.remove(self.runners[runner])
        self.runners[runner] = self.wait(self._join())

    def compare(self):
        everything, model = self.wait(self.jobs.list(limit=1000)), self.model
        stored = {
            job.id: (
                *(job.task, job.state, job.attempt, job.rescues, job.priority),
                *(job.arguments["number"], job.group),
            )
            for job in everything
            if job.task != HANDLER
        }
        expected = {
            job.id: (
                *(job.task, model.state(job), job.attempt, job.rescues, job.priority),
                *(job.argument, job.group),
            )
            for job in model.jobs.values()
        }
        assert stored == expected, (
            stored.items() - expected.items(),
            expected.items() - stored.items(),
        )
        handled = [job.arguments["job"] for job in everything if job.task == HANDLER]
        assert Counter(handled) == model.handled
        counts = self.wait(self.jobs.counts())
        tallied = {(task, state): counts[task][state] for task in counts for state in STATES}
        assert Counter(tallied) == Counter((job.task, job.state) for job in everything)

    async def _join(self):
        runner = next(numbers)
        await self.store.join(runner, lambda is_cut_off: None)
        await self.store.write(
            runners.report, runner, "", 0, await self.store.liveness_token(runner), "{}"
        )
        self.model.alive.add(runner)
        return runner

    def _prepared(self, call):
        """The task with its options, its arguments, and the model's job with times from now."""
        number, options = next(numbers), OPTIONS[call.task]
        job = Job(0, call.task, number, call.priority, call.delay, call.key)
        using = {"priority": call.priority, "delay": call.delay}
        if "group_by" in options:
            job.group = call.customer
        if job.is_in_order:
            job.key = call.key or "c"
        else:
            using["unique_key"] = call.key
        if call.option == "debounce" and job.may_merge:
            using |= {"delay": None, "debounce": DEBOUNCE}
            job.due = DEBOUNCE[0]
        elif call.option == "expires":
            using["expires"], job.expires = EXPIRES, job.due + EXPIRES
        elif call.option == "idempotency_key":
            using["idempotency_key"] = job.idempotency_key = call.customer
        return self.jobs._tasks[call.task].using(**using), (number, call.customer, job.key), job

    def _children(self, calls):
        prepared = [
            self._prepared(call if call.option == "expires" else call._replace(option=None))
            for call in calls
        ]
        return [using.call(*values) for using, values, _ in prepared], [job for *_, job in prepared]

    def _stored_as(self, job_id, job, parent=None):
        job.id, job.parent = job_id, parent
        job.due, job.expires = self.model.now + job.due, self.model.now + job.expires
        return job

    def _settle(self, row, name, calls):
        kind, timeout, signal = WAITS[name]
        recorded = self.wait(self.store.read(steps.load, [row.id]))[row.id]
        step = next((step for step in recorded if step.label == name), None)
        job = self.model.holder(row.id, row.claim)
        if job:
            statuses = {name: step.status for name, step in job.steps.items()}
            assert {step.label: step.status for step in recorded} == statuses
        if step and step.status != "waiting":
            return None
        calls, expected = self._children(calls if kind.startswith("run") and not step else ())
        catalog = self.jobs.engine.session.catalog
        wait = waits.Wait(
            row.claim,
            step or StepRow(row.id, json.dumps(name), kind, "waiting", 0),
            [json.dumps(signal)] if signal else [],
            step is None,
            timeout and micros(timeout),
            [
                new_job(catalog, each.definition, each.arguments, each.options, None)
                for each in calls
            ],
        )
        [settled] = self.do(self.store.write, waits.settle, [wait])
        assert (settled is None) == (job is None)
        if job is None:
            return None
        if step is None:
            ids = [settled.step.first_child + at for at in range(len(calls))]
            for child in zip(ids, expected, strict=True):
                self.model.enqueue(self._stored_as(*child, job.id))
            until = self.model.now + (timeout or math.inf)
            self.model.record(job, name, Step(until=until, signal=signal, children=ids or None))
        assert settled.has_failed == self.model.settle(job, name)
        assert settled.step.status == job.steps[name].status
        if signal and settled.step.status == "done":
            assert json.loads(settled.step.result) == [signal, job.steps[name].value]
        return settled
