import asyncio
import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import asyncjobs
from tests.support.queues import advance, is_postgres
from tests.support.store_machine import LATER, WAITS, Call, Pair
from tests.support.store_model import OPTIONS, WITH_HANDLER

# For a long search, with new examples each time.
EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "0"))

PRIORITIES = st.integers(0, 1)
DELAYS = st.sampled_from([0, 0, LATER])
CUSTOMERS = st.sampled_from(["ada", "ada", "bob"])
PICKS = st.integers(0, 20)
# An example uses only two tasks, so that its jobs get in each other's way. A call picks one.
TASKS = st.lists(st.sampled_from(list(OPTIONS)), min_size=2, max_size=2)
TASK = st.integers(0, 1)
CALLS = st.builds(
    Call,
    TASK,
    PRIORITIES,
    st.sampled_from([None, "a", "a", "b"]),
    DELAYS,
    CUSTOMERS,
    st.sampled_from([None, None, None, "debounce", "expires", "idempotency_key"]),
)
FAMILIES = st.lists(CALLS, min_size=2, max_size=4)
ENDINGS = st.sampled_from(
    ["done", "error"] * 2 + ["failed", "snoozed", "group snoozed", "interrupted", "cancelled"]
)
REPORTS = st.lists(st.tuples(ENDINGS, DELAYS), min_size=2, max_size=5)
SIGNALS = st.sampled_from(["x", "y"])
WAIT_NAMES = st.lists(st.sampled_from(list(WAITS)), min_size=1, max_size=2, unique=True)

with_jobs = precondition(lambda self: self.model.jobs)
with_claims = precondition(lambda self: self.pair.claims)


class StoreAgainstModel(RuleBasedStateMachine):
    def __init__(self, jobs, wait):
        super().__init__()
        self.pair = Pair(jobs, wait)
        self.jobs, self.model, self.do = jobs, self.pair.model, self.pair.do

    def teardown(self):
        self.pair.close()

    def pick(self, index):
        return list(self.model.jobs.values())[index % len(self.model.jobs)]

    def recent_claim(self, index):
        recent = self.pair.claims[-4:]
        return recent[index % len(recent)]

    def named(self, calls):
        return [call._replace(task=self.tasks[call.task]) for call in calls]

    @initialize(tasks=TASKS, calls=st.lists(CALLS, min_size=3, max_size=6), family=FAMILIES)
    def begin_with_work(self, tasks, calls, family):
        self.tasks = tasks
        self.enqueue_family(family)
        self.enqueue(calls)
        self.claim(0, 4)

    @rule(calls=st.lists(CALLS, min_size=1, max_size=3))
    def enqueue(self, calls):
        for call in self.named(calls):
            self.pair.enqueue(call)

    @rule(calls=FAMILIES)
    def enqueue_one_key_repeatedly(self, calls):
        self.enqueue([call._replace(task=calls[0].task, key="a") for call in calls])

    @rule(family=FAMILIES)
    def enqueue_family(self, family):
        self.pair.enqueue_batch(*self.named(family))

    @rule(runner=st.integers(0, 1), count=st.sampled_from([1, 2, 3, 50]))
    def claim(self, runner, count):
        self.pair.claim(runner, count)

    @rule(reports=REPORTS)
    def work(self, reports):
        """Report on the latest claims, whether or not they still hold, and claim some more."""
        for row, (ending, delay) in zip(self.pair.claims[::-1], reports, strict=False):
            self.pair.report(row, ending, delay)
        self.claim(0, 4)

    @rule(reports=REPORTS)
    def report_after_claiming_the_same_jobs_again(self, reports):
        earlier = self.pair.claims[::-1]
        self.do(self.jobs.reenable, "stomp")
        self.model.reenable(OPTIONS, force=True)
        self.claim(0, 4)
        for row, (ending, delay) in zip(earlier, reports, strict=False):
            self.pair.report(row, ending, delay)

    @rule(customer=CUSTOMERS)
    def snooze_a_group(self, customer):
        self.pair.enqueue(Call("grouped", customer=customer))
        self.claim(0, 50)
        for row in [row for row in self.pair.claims if row.group_key][-1:]:
            self.pair.report(row, "group snoozed", LATER)
        self.claim(0, 50)

    @with_claims
    @rule(index=PICKS)
    def take_a_step(self, index):
        self.pair.take_step(self.recent_claim(index))

    @with_claims
    @rule(index=PICKS, names=WAIT_NAMES, calls=FAMILIES, signal=st.none() | SIGNALS)
    def wait(self, index, names, calls, signal):
        row = self.recent_claim(index)

        def meanwhile():
            if signal:
                self.pair.signal(self.model.jobs[row.id], signal)

        self.pair.wait_for(row, names, self.named(calls), meanwhile)
        self.claim(0, 4)

    @rule()
    def resume_workflows(self):
        self.claim(0, 50)
        for row in self.pair.claims:
            if job := self.model.holder(row.id, row.claim):
                self.pair.wait_for(row, [name for name in WAITS if name in job.steps], [], list)

    @with_jobs
    @rule(index=PICKS, names=st.lists(SIGNALS, min_size=1, max_size=3))
    def signal(self, index, names):
        sleeping = [job for job in self.model.jobs.values() if job.sleeps_on and job.steps]
        for name in names:
            self.pair.signal(sleeping[0] if sleeping else self.pick(index), name)

    @rule(runner=st.integers(0, 1))
    def crash(self, runner):
        self.pair.crash(runner)

    @rule()
    def sweep(self):
        self.do(self.jobs.reenable)
        self.model.sweep()

    @rule(times=st.integers(1, 4))
    def crash_again_and_again(self, times):
        for _ in range(times):
            self.claim(0, 3)
            self.crash(0)
            self.sweep()

    @rule(task=TASK, force=st.booleans())
    def reenable(self, task, force):
        self.do(self.jobs.reenable, "+" * force + self.tasks[task])
        self.model.reenable([self.tasks[task]], force)

    @rule(task=TASK, group=CUSTOMERS)
    def disable_or_enable(self, task, group):
        task = self.tasks[task]
        if "group_by" in OPTIONS[task]:
            self.pair.toggle_group(task, group)
        else:
            assert self.do(
                self.jobs.enable if task in self.model.disabled else self.jobs.disable, task
            )
            self.model.disabled ^= {task}

    @with_jobs
    @rule(index=PICKS, action=st.sampled_from(["cancel", "retry"]))
    def cancel_or_retry(self, index, action):
        self.change(self.pick(index), action)

    @precondition(lambda self: self.model.find(has_children=True))
    @rule(index=PICKS, actions=st.sampled_from(["cancel", "retry", "cancel retry"]))
    def cancel_or_retry_a_parent(self, index, actions):
        parents = self.model.find(has_children=True)
        for action in actions.split():
            self.change(parents[index % len(parents)], action)

    def change(self, job, action):
        self.do(getattr(self.jobs, action), job.id)
        getattr(self.model, action)(job)

    @with_jobs
    @rule(index=PICKS)
    def purge(self, index):
        task, state = self.pick(index).task, self.model.state(self.pick(index))
        assert self.do(self.jobs.purge, task=task, state=state) == self.model.purge(task, state)

    @rule(family=FAMILIES)
    def purge_an_only_child(self, family):
        self.enqueue_family(family[:2])
        self.purge(-1)

    @rule()
    def let_time_pass(self):
        advance(self.jobs, LATER)
        self.model.now += LATER + 0.001

    @invariant()
    def agrees_with_the_model(self):
        self.pair.compare()


def test_the_store_behaves_as_a_plain_model_of_its_rules(database, monkeypatch):
    # The pauses after crashes are random, and have tests of their own.
    monkeypatch.setattr("asyncjobs.core.blame._pause", lambda job, variation: 0)
    jobs = asyncjobs.JobQueue(database, reenable="all,-protected", durability="normal")
    tasks = {
        name: jobs.task(name=name, timeout=None, **options)(lambda number, customer, endpoint: None)
        for name, options in OPTIONS.items()
    }

    async def handler(job):
        pass

    jobs.on_failure(*map(tasks.get, WITH_HANDLER))(handler)
    seeded = settings(
        max_examples=EXAMPLES or (10 if is_postgres(database) else 30),
        stateful_step_count=30,
        derandomize=not EXAMPLES,
        deadline=None,
        database=None,
        # Shrinking a failure would take minutes, and end as a timeout that hides it.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with asyncio.Runner() as loop:
        loop.run(jobs.__aenter__())
        try:
            run_state_machine_as_test(lambda: StoreAgainstModel(jobs, loop.run), settings=seeded)
        finally:
            loop.run(jobs.__aexit__())
