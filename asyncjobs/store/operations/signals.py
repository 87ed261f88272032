"""Signals: each is kept, in the order of sending, until a wait of its job receives it.

Senders and receivers lock the job's row first, and so does the commit that puts it to sleep.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from ...core.model import DONE
from ...core.steps import MOST_SIGNALS
from .. import inserts
from ..sql import Change, Operation, Query, Rows, Transaction
from . import rows, waking

_END = "(SELECT number FROM asyncjobs_signals WHERE job = given.id ORDER BY number {} LIMIT 1)"
_ENDS = f"SELECT id, {_END.format('')}, {_END.format('DESC')} FROM :given AS given"
_FIRSTS = "name = line.name AND job = line.job ORDER BY number LIMIT :most"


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


def receive(
    tx: Transaction, waits: Sequence[tuple[int, Sequence[str], int]]
) -> Operation[dict[int, SignalRow]]:
    """Take a signal for each wait that has one. Returns them by the wait's position.

    A wait is a locked job, the names that it accepts, and by when the signal must have been sent.
    """
    stored = yield from _firsts(
        tx, Counter((job, name) for job, names, _ in waits for name in names)
    )
    received: dict[int, SignalRow] = {}
    for at, (job, accepted, sent_by) in enumerate(waits):
        ready = [its[-1] for name in accepted if (its := stored.get((job, name)))]
        first = min(ready, key=attrgetter("number"), default=None)
        if first is not None and first.sent_at <= sent_by:
            received[at] = stored[job, first.name].pop()
    if taken := received.values():
        yield Change(
            "DELETE FROM asyncjobs_signals "
            "WHERE (job, number) IN (SELECT job, number FROM :taken AS taken)",
            taken=Rows(job=[each.job for each in taken], number=[each.number for each in taken]),
        )
    return received


def _firsts(
    tx: Transaction, wanted: Counter[tuple[int, str]]
) -> Operation[dict[tuple[int, str], list[SignalRow]]]:
    """So many of the first signals of each job and name, with the very first at the end."""
    columns = ", ".join(f"found.{name}" for name in SignalRow._fields)
    sql = f"SELECT {columns} {tx.for_each_line(_FIRSTS, 'asyncjobs_signals')}"
    found: list[SignalRow] = []
    for most in set(wanted.values()):
        jobs, names = zip(*(line for line in wanted if wanted[line] == most), strict=True)
        lines = Rows(job=jobs, name=names)
        found += map(SignalRow._make, (yield Query(sql, lines=lines, most=most, bulky=True)))
    stored: dict[tuple[int, str], list[SignalRow]] = {}
    for signal in sorted(found, key=attrgetter("number"), reverse=True):
        stored.setdefault((signal.job, signal.name), []).append(signal)
    return stored


def put_back(signal: SignalRow) -> Operation[None]:
    """Make a signal the first of its locked job again. Its wait was cancelled as it arrived."""
    [[_, first, _]] = yield Query(_ENDS, given=Rows(id=[signal.job]))
    yield from _insert([signal._replace(number=(first or 0) - 1)])


def _insert(signals: Sequence[SignalRow]) -> Operation[None]:
    if signals:
        yield Change(inserts.insert("asyncjobs_signals", SignalRow._fields), fresh=Rows.of(signals))
