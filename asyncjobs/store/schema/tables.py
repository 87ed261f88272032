"""The tables and indexes of the current format."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...core.model import (
    BLOCKED,
    CANCELLED,
    DELAYED,
    DONE,
    FAILED,
    ITS_KEY,
    ITS_RESTART,
    ITS_TURN_IN_GROUP,
    ITS_TURN_IN_KEY,
    QUEUED,
    RUNNING,
)

# Conditions of partial indexes. A query uses such an index only if it repeats the condition.
WAITING_TWIN = (
    f"unique_key IS NOT NULL AND state < {RUNNING} AND parent IS NULL AND children IS NULL"
)
EXPIRING = f"state IN ({DONE}, {CANCELLED})"
UNSUCCESSFUL = f"state >= {FAILED}"
HELD_BACK = f"awaits BETWEEN {ITS_RESTART} AND {ITS_KEY} AND state < {RUNNING}"
CANCELS_CHILDREN = "cancels_children IS NOT NULL"
# Spelled like no other condition, so that a planner never mistakes one index of delayed jobs for
# the other.
DELAYED_BY_PRIORITY = f"state + 0 = {DELAYED}"
# Without the state in it, SQLite leaves this index alone at a claim.
UNBLOCKED_IN_KEY = f"unique_key IS NOT NULL AND finished_at IS NULL AND awaits <> {ITS_TURN_IN_KEY}"
# The order of a key's jobs. By plain `id`, a planner may walk the whole table to find the first.
ID_IN_KEY = "(id + 0)"
HOLDS_KEY = (
    f"unique_key IS NOT NULL AND (state = {RUNNING} OR (holds_key = 1 AND state < {RUNNING}))"
)
# The state is spelled for the indexes of groups alone, for the same reason as above.
UNBLOCKED_IN_GROUP = f"group_key IS NOT NULL AND state * 1 BETWEEN {QUEUED} AND {RUNNING}"
BEHIND_KEY_IN_GROUP = (
    f"group_key IS NOT NULL AND state * 1 = {BLOCKED} AND awaits + 0 = {ITS_TURN_IN_KEY}"
)
BEHIND_KEY = f"state = {BLOCKED} AND awaits = {ITS_TURN_IN_KEY}"
BEHIND_GROUP = f"state = {BLOCKED} AND awaits = {ITS_TURN_IN_GROUP}"
MAY_EXPIRE = f"expires_at IS NOT NULL AND state < {RUNNING}"


class Table(NamedTuple):
    """A table's columns, each with its declaration, and a key of several columns if it has one."""

    columns: Mapping[str, str]
    primary_key: str | None = None
    # Whether SQLite should keep its rows in the index of that key.
    is_clustered: bool = False

    @property
    def key(self) -> tuple[str, ...]:
        """The columns of its primary key, however that is declared. It may have none."""
        if self.primary_key:
            return tuple(self.primary_key.split(", "))
        endings = ("PRIMARY KEY", "{key}", "{job_id}")
        return tuple(name for name, declared in self.columns.items() if declared.endswith(endings))


class Index(NamedTuple):
    """An index. With `where`, it holds only the rows that meet that condition."""

    table: str
    columns: str
    where: str | None = None
    unique: bool = False


# Words in braces differ between the stores: see `flavours.py`. A migration can add a column only
# at the end of its table.
TABLES = {
    "asyncjobs_format": Table(
        {
            "version": "INTEGER NOT NULL",
            "secret": "TEXT NOT NULL",
            "first_version": "INTEGER NOT NULL DEFAULT 1",
        }
    ),
    "asyncjobs_tasks": Table(
        {
            "id": "INTEGER PRIMARY KEY",
            "handle": "TEXT NOT NULL UNIQUE",
            "timeout": "BIGINT",
            "concurrency": "INTEGER",
            "rate_count": "INTEGER",
            "rate_window": "BIGINT",
            "manual": "INTEGER NOT NULL",
            "schedule": "TEXT",
            "verdict": "TEXT NOT NULL",
            "logging": "TEXT NOT NULL",
            "disabled": "INTEGER NOT NULL",
            "last_tick": "BIGINT",
            "next_tick": "BIGINT",
            "scheduled_job": "BIGINT",
            # Of all the rate limits that it has had, which older releases may still obey.
            "largest_rate_count": "INTEGER NOT NULL DEFAULT 0",
            "longest_rate_window": "BIGINT NOT NULL DEFAULT 0",
            "options": "TEXT",
            "aliases": "TEXT",
            "secrets": "TEXT",
            "on_failure": "TEXT",
        }
    ),
    "asyncjobs_jobs": Table(
        {
            "id": "{job_id}",
            "task": "INTEGER NOT NULL",
            "state": "INTEGER NOT NULL",
            "priority": "INTEGER NOT NULL",
            "run_at": "BIGINT NOT NULL",
            "enqueued_at": "BIGINT NOT NULL",
            "max_attempts": "INTEGER NOT NULL",
            "parent": "BIGINT",
            "children": "INTEGER",
            "awaits": "INTEGER NOT NULL",
            "attempt": "INTEGER NOT NULL DEFAULT 0",
            "losses": "INTEGER NOT NULL DEFAULT 0",
            "claim": "INTEGER NOT NULL DEFAULT 0",
            "runner": "BIGINT",
            "started_at": "BIGINT",
            "finished_at": "BIGINT",
            "successor": "BIGINT",
            "progress": "DOUBLE PRECISION",
            # Texts come last: a row is read only as far as the columns that a query needs.
            "unique_key": "TEXT",
            "arguments": "TEXT NOT NULL",
            "metadata": "TEXT",
            "checkpoint": "TEXT",
            "history": "TEXT",
            "result": "TEXT",
            "crashes": "TEXT",
            # Set on a parent until all its children are cancelled: see `children.py`.
            "cancels_children": "INTEGER",
            "waits_for": "TEXT",
            "holds_key": "INTEGER",
            "progress_message": "TEXT",
            "idempotency_key": "TEXT",
            "group_key": "TEXT",
            "due_at": "BIGINT",
            "expires_at": "BIGINT",
        }
    ),
    "asyncjobs_arguments": Table({"job": "{key}", "arguments": "TEXT NOT NULL"}),
    "asyncjobs_tallies": Table(
        {
            "task": "INTEGER NOT NULL",
            "state": "INTEGER NOT NULL",
            "shard": "INTEGER NOT NULL",
            "stored": "BIGINT NOT NULL",
            "total": "BIGINT NOT NULL",
            "last_at": "BIGINT NOT NULL",
            "last_job": "BIGINT NOT NULL",
        },
        primary_key="task, state, shard",
    ),
    "asyncjobs_starts": Table(
        {
            "task": "INTEGER NOT NULL",
            "at": "BIGINT NOT NULL",
            "earlier": "BIGINT NOT NULL",
            "jobs": "INTEGER NOT NULL",
        }
    ),
    "asyncjobs_runners": Table(
        {
            "id": "{key}",
            "host": "TEXT NOT NULL",
            "pid": "INTEGER NOT NULL",
            "place": "TEXT NOT NULL",
            "started_at": "BIGINT NOT NULL",
            "seen_at": "BIGINT NOT NULL",
            "seen_steady": "BIGINT NOT NULL",
            "report": "TEXT NOT NULL",
        }
    ),
    "asyncjobs_nonces": Table({"nonce": "TEXT PRIMARY KEY", "expires": "BIGINT NOT NULL"}),
    # On PostgreSQL, the last enqueue of each connection: see `postgres/lone_insert.py`.
    "asyncjobs_receipts": Table(
        {"writer": "{key}", "number": "BIGINT NOT NULL", "at": "BIGINT NOT NULL", "ids": "TEXT"}
    ),
    "asyncjobs_schedules": Table(
        {
            "task": "INTEGER NOT NULL",
            "schedule_key": "TEXT NOT NULL",
            "cron": "TEXT",
            "timezone": "TEXT",
            "every": "BIGINT",
            "last_tick": "BIGINT NOT NULL",
            "next_tick": "BIGINT NOT NULL",
            "scheduled_job": "BIGINT",
            # 1 while a tick is due and cannot have its job yet.
            "waits": "INTEGER NOT NULL",
            "arguments": "TEXT NOT NULL",
        },
        primary_key="task, schedule_key",
    ),
    "asyncjobs_steps": Table(
        {
            "job": "BIGINT NOT NULL",
            "name": "TEXT NOT NULL",
            "kind": "TEXT NOT NULL",
            "status": "TEXT NOT NULL",
            "started_at": "BIGINT NOT NULL",
            "finished_at": "BIGINT",
            "due_at": "BIGINT",
            "first_child": "BIGINT",
            "last_child": "BIGINT",
            "result": "TEXT",
        },
        primary_key="job, name",
        is_clustered=True,
    ),
    # Those that no wait has received yet.
    "asyncjobs_signals": Table(
        {
            "job": "BIGINT NOT NULL",
            "number": "BIGINT NOT NULL",
            "name": "TEXT NOT NULL",
            "sent_at": "BIGINT NOT NULL",
            "payload": "TEXT NOT NULL",
        },
        primary_key="job, number",
    ),
    # Only those that are paused, snoozed, or have starts to remember.
    "asyncjobs_groups": Table(
        {
            "task": "INTEGER NOT NULL",
            "group_key": "TEXT NOT NULL",
            "paused": "INTEGER NOT NULL",
            "snoozed_until": "BIGINT NOT NULL",
            "wake_at": "BIGINT",
            "starts": "TEXT NOT NULL",
        },
        primary_key="task, group_key",
    ),
    # What happened to a task in the `span` that began `at`: see `operations/reports/statistics.py`.
    "asyncjobs_statistics": Table(
        {
            "span": "BIGINT NOT NULL",
            "at": "BIGINT NOT NULL",
            "task": "INTEGER NOT NULL",
            "enqueued": "BIGINT NOT NULL DEFAULT 0",
            "done": "BIGINT NOT NULL DEFAULT 0",
            "failed": "BIGINT NOT NULL DEFAULT 0",
            "errors": "BIGINT NOT NULL DEFAULT 0",
            "growth": "BIGINT NOT NULL DEFAULT 0",
            # The highest id of any job when it was last counted.
            "last_job": "BIGINT NOT NULL DEFAULT 0",
            "timings": "TEXT",
        },
        primary_key="span, at, task",
        is_clustered=True,
    ),
}

_JOBS = "asyncjobs_jobs"
_SCHEDULES = "asyncjobs_schedules"
INDEXES = {
    "asyncjobs_queued": Index(_JOBS, "task, priority DESC, run_at{then_id}", f"state = {QUEUED}"),
    "asyncjobs_delayed": Index(_JOBS, "run_at, task", f"state = {DELAYED}"),
    "asyncjobs_delayed_by_priority": Index(
        _JOBS, "task, priority DESC, run_at{then_id}", DELAYED_BY_PRIORITY
    ),
    "asyncjobs_running": Index(_JOBS, "task, unique_key", f"state = {RUNNING}", unique=True),
    "asyncjobs_expiring": Index(_JOBS, "finished_at", EXPIRING),
    "asyncjobs_unsuccessful": Index(_JOBS, "state{then_id}", UNSUCCESSFUL),
    "asyncjobs_twins": Index(_JOBS, "task, unique_key", WAITING_TWIN, unique=True),
    "asyncjobs_children": Index(_JOBS, "parent, state", "parent IS NOT NULL"),
    "asyncjobs_held_back": Index(_JOBS, "awaits, task", HELD_BACK),
    "asyncjobs_cancels_children": Index(_JOBS, "id", CANCELS_CHILDREN),
    "asyncjobs_by_key": Index(_JOBS, f"task, unique_key, {ID_IN_KEY}", UNBLOCKED_IN_KEY),
    # A claim by the previous release leaves `holds_key` null, and so never clashes with a holder.
    "asyncjobs_key_holders": Index(_JOBS, "task, unique_key, holds_key", HOLDS_KEY, unique=True),
    "asyncjobs_by_group": Index(_JOBS, "task, group_key, state", UNBLOCKED_IN_GROUP),
    "asyncjobs_behind_key": Index(_JOBS, f"task, unique_key, {ID_IN_KEY}{{then_id}}", BEHIND_KEY),
    "asyncjobs_behind_key_by_group": Index(_JOBS, "task, group_key{then_id}", BEHIND_KEY_IN_GROUP),
    "asyncjobs_behind_group": Index(_JOBS, "task, group_key, priority DESC{then_id}", BEHIND_GROUP),
    "asyncjobs_idempotent": Index(
        _JOBS, "task, idempotency_key", "idempotency_key IS NOT NULL", unique=True
    ),
    "asyncjobs_may_expire": Index(_JOBS, "expires_at", MAY_EXPIRE),
    "asyncjobs_signals_by_name": Index("asyncjobs_signals", "name, job, number"),
    "asyncjobs_groups_to_wake": Index("asyncjobs_groups", "wake_at", "wake_at IS NOT NULL"),
    "asyncjobs_starts_by_task": Index("asyncjobs_starts", "task, at, earlier"),
    "asyncjobs_nonces_by_expiry": Index("asyncjobs_nonces", "expires"),
    "asyncjobs_next_ticks": Index(_SCHEDULES, "task, next_tick", "waits = 0"),
    "asyncjobs_waiting_ticks": Index(_SCHEDULES, "task, scheduled_job", "waits = 1"),
    "asyncjobs_last_ticks": Index(_SCHEDULES, "task, last_tick", "every IS NOT NULL"),
}


_TYPES = {
    column: kind
    for table in TABLES.values()
    for column, declaration in table.columns.items()
    for kind in ("TEXT", "DOUBLE PRECISION")
    if declaration.startswith(kind)
}


# Processes of the previous release use these columns during a deploy, so they keep their names.
_COLUMN_OF_FIELD = {"rescues": "losses", "liveness_token": "place"}


def columns_of(fields: Iterable[str]) -> tuple[str, ...]:
    """The columns that store these fields of a record in `core/model.py`."""
    return tuple(_COLUMN_OF_FIELD.get(field, field) for field in fields)


def column_type(name: str) -> str:
    """A type that holds any value of the columns with this name."""
    return _TYPES.get(name, "BIGINT")
