"""The rules of the queue, said plainly and with none of its code, to check the store against."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

OPTIONS = {
    "plain": {"max_attempts": 2},
    "limited": {"max_attempts": 3, "concurrency": 2},
    "once": {"max_attempts": 1},
    "protected": {"max_attempts": 2},
    "grouped": {"max_attempts": 2, "group_by": "customer", "group_concurrency": 2},
    "rated": {"max_attempts": 2, "group_by": "customer", "group_rate_limit": (2, 700)},
    "ordered": {"max_attempts": 2, "in_order_by": "endpoint"},
    "webhook": {
        "max_attempts": 3,
        "group_by": "customer",
        "group_concurrency": 1,
        "in_order_by": "endpoint",
    },
}
WITH_HANDLER = ("plain", "once", "grouped")
ENDED = ("done", "failed", "cancelled")
CHILDREN_STOP_WITHIN = 30
DEFAULT_DEADLINE = 86400


@dataclass
class Step:
    """What a job has recorded. One that is "waiting" ends by time, by signal or by children."""

    status: str = "waiting"
    until: float = math.inf
    signal: str | None = None
    children: list[int] | None = None
    value: int | None = None


@dataclass
class Job:
    id: int
    task: str
    argument: int
    priority: int
    due: float
    key: str | None = None
    parent: int | None = None
    group: str | None = None
    idempotency_key: str | None = None
    enqueued: float = 0
    expires: float = math.inf
    # "waiting", "running" or how it ended.
    phase: str = "waiting"
    ended: float | None = None
    unwanted: bool = False
    attempt: int = 0
    rescues: int = 0
    claims: int = 0
    runner: int | None = None
    has_children: bool = False
    has_begun: bool = False
    keeps_key: bool = False
    steps: dict[str, Step] = field(default_factory=dict)
    signals: list[tuple[str, int, float]] = field(default_factory=list)
    # While it sleeps: any of these wakes it, and so does `due`.
    sleeps_on: list[Step] = field(default_factory=list)
    # What becomes of its live children when it is due: "cancel" or "abandon".
    at_deadline: str | None = None
    failed_by: int | None = None

    @property
    def is_in_order(self):
        return "in_order_by" in OPTIONS[self.task]

    @property
    def may_merge(self):
        stands_alone = self.parent or self.has_children or self.has_begun or self.idempotency_key
        return self.key is not None and not (stands_alone or self.is_in_order)

    @property
    def place(self):
        return -self.priority, self.due, self.id


class Model:
    def __init__(self):
        self.jobs = {}
        self.now = 0
        self.alive = set()
        self.disabled = set()
        # How often the failure handler was called for each job.
        self.handled = Counter()
        # These three are by task and group.
        self.paused = set()
        self.snoozed = defaultdict(int)
        self.starts = defaultdict(list)

    def state(self, job):
        if job.phase != "waiting":
            return job.phase
        return "queued" if job.due <= self.now else "delayed"

    def find(self, **fields):
        return [job for job in self.jobs.values() if fields.items() <= vars(job).items()]

    def enqueue(self, job, longest_debounce=None):
        """Returns the id of the job that now stands for this one."""
        if job.idempotency_key:
            for earlier in self.find(task=job.task, idempotency_key=job.idempotency_key):
                return earlier.id
        twin = self._twin(job)
        if twin is None:
            assert job.id not in self.jobs, "it was merged with a job that is not its twin"
            self.jobs[job.id], job.enqueued = job, self.now
            return job.id
        twin.argument, twin.group = job.argument, job.group
        twin.attempt, twin.priority = 0, max(twin.priority, job.priority)
        latest = twin.due if longest_debounce is None else twin.enqueued + longest_debounce
        twin.due = min(job.due, latest)
        twin.expires = max(twin.expires, job.expires)
        return twin.id

    def enqueue_batch(self, parent, children, deadline):
        parent.has_children = True
        for job in (parent, *children):
            self.enqueue(job)
        self._sleep(parent, [Step(until=self.now + deadline, children=[c.id for c in children])])
        parent.at_deadline = "cancel"

    def catch_up(self):
        """Do what time has brought. Returns whether any job expired."""
        for job in self.find(phase="waiting"):
            if job.due <= self.now and job.sleeps_on:
                self._time_is_up(job)
        expired = [job for job in self.find(phase="waiting") if job.expires < self.now]
        for job in expired:
            self.cancel(job)
        return bool(expired)

    def check_claim(self, runner, count, ids, *, check_order=True):
        """Start the jobs that the store has chosen, and raise unless the rules allow its choice.

        They leave open whose turn it is among groups, and among the children that share a key.
        """
        ready = [job for job in self.jobs.values() if self.may_start(job)]
        keys = Counter((job.task, job.key) for job in ready)
        ranked = [job for job in ready if job.key is None or keys[job.task, job.key] == 1]
        for job in map(self.jobs.get, ids):
            assert self.may_start(job), f"it must not start: {job}"
            job.phase, job.runner, job.expires = "running", runner, math.inf
            job.attempt += 1
            job.claims += 1
            self.starts[job.task, job.group].append(self.now)
        left = [job for job in ready if self.may_start(job) and not self._may_defer(job)]
        assert len(ids) == count or not left, f"it was left waiting: {left[0]}"
        for taken in (job for job in ranked if job.id in ids and check_order):
            for job in (job for job in left if job in ranked):
                if job.group is None and taken.group is None:
                    assert taken.place < job.place, f"{taken} overtook {job}"
                # A group may lose one claim to jobs that turn out to wait for their keys.
                elif not any(each.key for each in self.find(task=job.task, group=job.group)):
                    assert taken.priority >= job.priority, f"{taken} overtook {job}"

    def may_start(self, job):
        options, group = OPTIONS[job.task], (job.task, job.group)
        running = self.find(task=job.task, phase="running")
        most_starts, window = options.get("group_rate_limit", (math.inf, 0))
        return (
            self.state(job) == "queued"
            and job.task not in self.disabled
            and len(running) < options.get("concurrency", math.inf)
            and self._has_its_key(job)
            and group not in self.paused
            and self.snoozed[group] <= self.now
            and sum(other.group == job.group for other in running)
            < options.get("group_concurrency", math.inf)
            and sum(start > self.now - window for start in self.starts[group]) < most_starts
        )

    def holder(self, job_id, claim):
        """The job, if this claim of it still holds."""
        job = self.jobs.get(job_id)
        return job if job and job.claims == claim and job.runner is not None else None

    def report(self, job, ending, delay=0, *, waits=(), failed_by=None):
        if ending == "group snoozed" and job.group:
            group = (job.task, job.group)
            self.snoozed[group] = max(self.snoozed[group], self.now + delay)
        if ending == "done":
            self._end(job, "done")
        elif job.unwanted:
            self._end(job, "cancelled")
        elif ending == "group snoozed" and job.group:
            self._refund(job, job.due)
        elif ending in ("snoozed", "group snoozed"):
            self._refund(job, self.now + delay)
        elif ending == "waiting":
            self._refund(job, self.now)
            self._sleep(job, [job.steps[name] for name in waits])
        elif ending == "interrupted" and job.task == "protected":
            job.runner = None
        elif ending in ("interrupted", "cancelled") and job.task != "once":
            self._refund(job, job.due)
        elif ending == "error" and job.attempt < OPTIONS[job.task]["max_attempts"]:
            self._wait(job, self.now + delay)
        else:
            self._end(job, "failed")
            job.failed_by = failed_by

    def record(self, job, name, step):
        job.steps[name] = step
        job.has_children |= bool(step.children)
        if step.status != "waiting":
            job.attempt, job.rescues = 1, 0

    def settle(self, job, name):
        """End a wait if its time, its signal or its children allow. Says if its child failed."""
        step = job.steps[name]
        sent = [each for each in job.signals if each[0] == step.signal and each[2] <= step.until]
        if sent:
            job.signals.remove(sent[0])
            step.status, step.value = "done", sent[0][1]
        elif step.children and not self._live(step.children):
            if name == "run" and not self.find(id=step.children[0], phase="done"):
                return True
            step.status = "done"
        elif step.until <= self.now:
            step.status = "timed-out" if step.signal else "done"
        self.record(job, name, step)
        return False

    def signal(self, job, name, value):
        if job.phase in ENDED:
            return False
        job.signals.append((name, value, self.now))
        self._wake()
        return True

    def sweep(self):
        for job in self.find(phase="running")[::-1]:
            if job.runner not in self.alive and job.task != "protected":
                self._lose(job, fails=job.task == "once")

    def reenable(self, tasks, force):
        if force:
            self.disabled.difference_update(tasks)
        for job in self.find(phase="running")[::-1]:
            if job.task in tasks and (force or job.runner not in self.alive):
                self._lose(job, fails=False)

    def cancel(self, job, *, even_if_stuck=True):
        if job.phase == "running" and (job.runner in self.alive or not even_if_stuck):
            job.unwanted = True
        elif job.phase not in ENDED:
            self._end(job, "cancelled")

    def retry(self, job):
        if job.phase not in ENDED:
            if self.state(job) == "delayed" and not job.sleeps_on:
                job.due = self.now
            return
        for child in self.find(parent=job.id):
            if job.phase == "cancelled":
                if child.phase == "cancelled" and child.ended >= job.ended:
                    self.retry(child)
                child.unwanted = False
            elif child.id == job.failed_by and child.phase in ("failed", "cancelled"):
                self.retry(child)
        if job.phase == "done":
            job.steps, job.signals = {}, []
        job.attempt, job.rescues, job.expires, job.failed_by = 0, 0, math.inf, None
        self._wait(job, self.now)
        if job.has_children:
            # Its code waits for the children of its steps. The queue waits for the others.
            own = {child for step in job.steps.values() for child in step.children or ()}
            others = [child.id for child in self.find(parent=job.id) if child.id not in own]
            job.at_deadline = "cancel"
            self._sleep(job, [Step(until=self.now + DEFAULT_DEADLINE, children=others)])

    def purge(self, task, state):
        wanted = {job.id for job in self.find(task=task) if self.state(job) == state}

        def is_needed(job):
            parent = self.jobs.get(job.parent)
            may_read = state in ENDED and parent and parent.phase != "done"
            return may_read and (parent.id not in wanted or is_needed(parent))

        gone = [job_id for job_id in wanted if not is_needed(self.jobs[job_id])]
        for job_id in gone:
            self._delete(job_id, state)
        self._wake()
        return len(gone)

    def _delete(self, job_id, state):
        self.jobs.pop(job_id, None)
        for child in self.find(parent=job_id):
            if child.phase in ("done", "cancelled") or child.phase == state == "failed":
                self._delete(child.id, state)

    def _has_its_key(self, job):
        if job.key is None:
            return True
        line = [each for each in self.find(task=job.task, key=job.key) if each.phase not in ENDED]
        holders = [each for each in line if each.phase == "running" or each.keeps_key]
        return (holders or (line if job.is_in_order else [job]))[0] is job

    def _may_defer(self, job):
        """Whether an older job of its key is ready, and waits for its own group."""
        line = self.find(task=job.task, key=job.key, phase="waiting") if job.key else []
        return any(
            each.id < job.id and each.group != job.group and each.due <= self.now for each in line
        )

    def _twin(self, job):
        waiting = self.find(task=job.task, key=job.key, phase="waiting") if job.may_merge else []
        return next((twin for twin in waiting if twin.may_merge), None)

    def _lose(self, job, fails):
        if job.unwanted:
            return self._end(job, "cancelled")
        job.rescues += 1
        return self._end(job, "failed") if fails else self._refund(job, job.due)

    def _refund(self, job, due):
        job.attempt -= 1
        self._wait(job, due)

    def _wait(self, job, due):
        if job.steps or job.has_children or job.is_in_order:
            job.has_begun, job.keeps_key = True, job.phase == "running"
        if self._twin(job):
            self._end(job, "cancelled")
        else:
            job.phase, job.due, job.runner = "waiting", due, None

    def _end(self, job, phase):
        job.phase, job.ended, job.runner = phase, self.now, None
        job.unwanted, job.keeps_key, job.sleeps_on, job.at_deadline = False, False, [], None
        if phase == "cancelled":
            self._cancel_children(job)
        if phase == "failed" and job.task in WITH_HANDLER:
            self.handled[job.id] += 1
        self._wake()

    def _cancel_children(self, parent):
        for child in self.find(parent=parent.id):
            self.cancel(child, even_if_stuck=False)

    def _live(self, ids):
        return [job for job in map(self.jobs.get, ids) if job and job.phase not in ENDED]

    def _sleep(self, job, steps):
        job.sleeps_on, job.due = steps, min(step.until for step in steps)
        self._wake()

    def _wake(self):
        for job in self.jobs.values():
            sent = {name for name, _, _ in job.signals}
            if any(
                step.signal in sent or (step.children is not None and not self._live(step.children))
                for step in job.sleeps_on
            ):
                job.due, job.sleeps_on, job.at_deadline = min(job.due, self.now), [], None

    def _time_is_up(self, job):
        if job.at_deadline:
            self._cancel_children(job)
        if job.at_deadline == "cancel":
            job.due, job.at_deadline = self.now + CHILDREN_STOP_WITHIN, "abandon"
            return
        for child in self.find(parent=job.id, phase="running") if job.at_deadline else ():
            self._end(child, "cancelled")
        job.sleeps_on, job.at_deadline = [], None
