"""The tables, their format version, and the operation that creates or refuses them."""

import re

from ..errors import StoreError
from ..model import CANCELLED, DELAYED, DONE, FAILED, QUEUED, RUNNING
from .sql import Change, Operation, Query, Transaction

FORMAT = 1

WAITING_TWIN = (
    f"unique_key IS NOT NULL AND state < {RUNNING} AND parent IS NULL AND children IS NULL"
)
EXPIRING = f"state IN ({DONE}, {CANCELLED})"
UNSUCCESSFUL = f"state >= {FAILED}"

# Texts come last: a row is read only as far as the columns that a query needs.
_STATEMENTS = f"""
CREATE TABLE asyncjobs_format (version INTEGER NOT NULL, secret TEXT NOT NULL);

CREATE TABLE asyncjobs_tasks (
    id INTEGER PRIMARY KEY, handle TEXT NOT NULL UNIQUE, timeout BIGINT, concurrency INTEGER,
    rate_count INTEGER, rate_window BIGINT, manual INTEGER NOT NULL, schedule TEXT,
    verdict TEXT NOT NULL, logging TEXT NOT NULL, disabled INTEGER NOT NULL,
    last_tick BIGINT, next_tick BIGINT, scheduled_job BIGINT
);

CREATE TABLE asyncjobs_jobs (
    id {{job_id}}, task INTEGER NOT NULL, state INTEGER NOT NULL, priority INTEGER NOT NULL,
    run_at BIGINT NOT NULL, enqueued_at BIGINT NOT NULL, max_attempts INTEGER NOT NULL,
    parent BIGINT, children INTEGER, awaits INTEGER NOT NULL, attempt INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0, claim INTEGER NOT NULL DEFAULT 0, runner BIGINT,
    started_at BIGINT, finished_at BIGINT, successor BIGINT, progress DOUBLE PRECISION,
    unique_key TEXT, arguments TEXT NOT NULL, metadata TEXT, checkpoint TEXT, history TEXT,
    result TEXT
);
CREATE INDEX asyncjobs_queued ON asyncjobs_jobs (task, priority DESC, run_at{{then_id}})
    WHERE state = {QUEUED};
CREATE INDEX asyncjobs_delayed ON asyncjobs_jobs (run_at, task) WHERE state = {DELAYED};
CREATE UNIQUE INDEX asyncjobs_running ON asyncjobs_jobs (task, unique_key) WHERE state = {RUNNING};
CREATE INDEX asyncjobs_expiring ON asyncjobs_jobs (finished_at) WHERE {EXPIRING};
CREATE INDEX asyncjobs_unsuccessful ON asyncjobs_jobs (state{{then_id}}) WHERE {UNSUCCESSFUL};
CREATE UNIQUE INDEX asyncjobs_twins ON asyncjobs_jobs (task, unique_key) WHERE {WAITING_TWIN};
CREATE INDEX asyncjobs_children ON asyncjobs_jobs (parent, state) WHERE parent IS NOT NULL;

CREATE TABLE asyncjobs_arguments (job {{key}}, arguments TEXT NOT NULL);

CREATE TABLE asyncjobs_tallies (
    task INTEGER NOT NULL, state INTEGER NOT NULL, shard INTEGER NOT NULL, stored BIGINT NOT NULL,
    total BIGINT NOT NULL, last_at BIGINT NOT NULL, last_job BIGINT NOT NULL,
    PRIMARY KEY (task, state, shard)
);

CREATE TABLE asyncjobs_starts (
    task INTEGER NOT NULL, at BIGINT NOT NULL, earlier BIGINT NOT NULL, jobs INTEGER NOT NULL
);
CREATE INDEX asyncjobs_starts_by_task ON asyncjobs_starts (task, at, earlier);

CREATE TABLE asyncjobs_runners (
    id {{key}}, host TEXT NOT NULL, pid INTEGER NOT NULL, place TEXT NOT NULL,
    started_at BIGINT NOT NULL, seen_at BIGINT NOT NULL, seen_steady BIGINT NOT NULL,
    report TEXT NOT NULL
);

CREATE TABLE asyncjobs_nonces (nonce TEXT PRIMARY KEY, expires BIGINT NOT NULL);
CREATE INDEX asyncjobs_nonces_by_expiry ON asyncjobs_nonces (expires)
"""


def column_type(name: str) -> str:
    """A type that holds any value of the columns with this name."""
    declared = re.search(rf"\b{name} (TEXT|DOUBLE PRECISION)", _STATEMENTS)
    return declared[1] if declared else "BIGINT"


def create(tx: Transaction, secret: str, *, job_id: str, key: str, then_id: str) -> Operation[None]:
    """Create the tables.

    `job_id` declares an id that is never reused, `key` a 64-bit primary key, and `then_id` is
    what ends an index so that equal entries are in the order of their ids.
    """
    for statement in _STATEMENTS.format(job_id=job_id, key=key, then_id=then_id).split(";"):
        yield Change(statement)
    yield Change(
        "INSERT INTO asyncjobs_format VALUES (:version, :secret)", version=FORMAT, secret=secret
    )


def check(tx: Transaction, name: str) -> Operation[str]:
    """Refuse tables of a newer format. Returns the secret that signs internal requests."""
    [[version]] = yield Query("SELECT version FROM asyncjobs_format")
    if version > FORMAT:
        raise StoreError(
            f"{name} has format {version}, from a newer asyncjobs; this one reads up to format "
            f"{FORMAT} and has left it untouched. Upgrade asyncjobs."
        )
    [[secret]] = yield Query("SELECT secret FROM asyncjobs_format")
    return str(secret)
