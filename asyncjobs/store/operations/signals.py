"""Signals: each is kept, in the order of sending, until a wait of its job receives it.

Senders and receivers lock the job's row first, and so does the commit that puts it to sleep.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from ...core.model import DONE
from ...core.steps import MOST_SIGNALS
from .. import inserts
from ..sql import Change, Operation, Query, Rows, Transaction
from . import rows, waking

_END = "(SELECT number FROM asyncjobs_signals WHERE job = given.id ORDER BY number {} LIMIT 1)"
_ENDS = f"SELECT id, {_END.format('')}, {_END.format('DESC')} FROM :given AS given"
_FIRSTS = """SELECT signal.job, signal.name, signal.payload, signal.number, signal.sent_at
FROM :wanted AS wanted CROSS JOIN asyncjobs_signals AS signal
WHERE signal.job = wanted.job AND signal.number = (
    SELECT number FROM asyncjobs_signals WHERE name = wanted.name AND job = wanted.job
    ORDER BY number LIMIT 1
)"""


class SignalRow(NamedTuple):
    """A signal for a job. Its texts are JSON, and the store fills in the rest."""

    job: int
    name: str
    payload: str
    number: int = 0
    sent_at: int = 0


class Delivery(Enum):
    """What became of a signal."""

    STORED = auto()
    JOB_HAS_ENDED = auto()
    JOB_IS_GONE = auto()
    TOO_MANY = auto()


def send(tx: Transaction, signals: Sequence[SignalRow]) -> Operation[list[Delivery]]:
    """Store signals, and wake the jobs that wait for them."""
    yield from tx.wait_briefly()
    sent = Counter(signal.job for signal in signals)
    found = yield from rows.select(
        "id IN :ids ORDER BY id FOR UPDATE", rows.BRIEF_COLUMNS, ids=list(sent)
    )
    jobs = {job.id: job for job in found}
    numbers, counts = {}, {}
    for job, first, last in (yield Query(_ENDS, given=Rows(id=list(sent)))):
        numbers[job], counts[job] = last or 0, 0 if last is None else last - first + 1
        if counts[job] + sent[job] > MOST_SIGNALS:
            # Some in between may have been received.
            sql = "SELECT count(*) FROM asyncjobs_signals WHERE job = :job"
            [[counts[job]]] = yield Query(sql, job=job)
    deliveries, stored = [], []
    for signal in signals:
        if (job := signal.job) not in jobs:
            deliveries.append(Delivery.JOB_IS_GONE)
        elif jobs[job].state >= DONE:
            deliveries.append(Delivery.JOB_HAS_ENDED)
        elif counts[job] >= MOST_SIGNALS:
            deliveries.append(Delivery.TOO_MANY)
        else:
            deliveries.append(Delivery.STORED)
            counts[job], numbers[job] = counts[job] + 1, numbers[job] + 1
            stored.append(signal._replace(number=numbers[job], sent_at=tx.now))
    yield from _insert(stored)
    yield from waking.wake_if_ready(tx, found)
    return deliveries


def receive(waits: Sequence[tuple[int, Sequence[str], int]]) -> Operation[dict[int, SignalRow]]:
    """Take a signal for each wait that has one. Returns them by the wait's position.

    A wait is a locked job, the names that it accepts, and by when the signal must have been sent.
    """
    received: dict[int, SignalRow] = {}
    unanswered = list(range(len(waits)))
    while wanted := {(waits[at][0], name) for at in unanswered for name in waits[at][1]}:
        jobs, names = zip(*wanted, strict=True)
        found = yield Query(_FIRSTS, wanted=Rows(job=jobs, name=names), bulky=True)
        firsts = {(each.job, each.name): each for each in map(SignalRow._make, found)}
        taken: set[tuple[int, int]] = set()
        asking, unanswered = unanswered, []
        for at in asking:
            job, accepted, sent_by = waits[at]
            ready = [firsts[job, name] for name in accepted if (job, name) in firsts]
            first = min(ready, key=lambda signal: signal.number, default=None)
            if first is not None and (job, first.number) in taken:
                # Another wait of its job has that one, and there may be more.
                unanswered.append(at)
            elif first is not None and first.sent_at <= sent_by:
                taken.add((job, first.number))
                received[at] = first
        if taken:
            jobs, numbers = zip(*taken, strict=True)
            yield Change(
                "DELETE FROM asyncjobs_signals "
                "WHERE (job, number) IN (SELECT job, number FROM :taken AS taken)",
                taken=Rows(job=jobs, number=numbers),
            )
    return received


def put_back(signal: SignalRow) -> Operation[None]:
    """Make a signal the first of its locked job again. Its wait was cancelled as it arrived."""
    [[_, first, _]] = yield Query(_ENDS, given=Rows(id=[signal.job]))
    yield from _insert([signal._replace(number=(first or 0) - 1)])


def _insert(signals: Sequence[SignalRow]) -> Operation[None]:
    if signals:
        yield Change(inserts.insert("asyncjobs_signals", SignalRow._fields), fresh=Rows.of(signals))
