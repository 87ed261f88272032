"""A task as the database knows it."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Begins a unique key that was made from secret arguments.
SECRET_KEY_PREFIX = "hmac:"
# The `options` of a task that was forgotten. Its row stays, so that its id goes to no other task:
# signed URLs hold ids, and so may a process that was opened before.
FORGOTTEN = '"forgotten"'


class FailureHandler(NamedTuple):
    """What any process needs in order to store a handler's job."""

    # The handles of the tasks whose failures it handles. With none, it handles all.
    tasks: Sequence[str]
    priority: int
    max_attempts: int


class TaskRow(NamedTuple):
    """A stored task: what was last registered for it, and what operators and schedules set."""

    id: int
    handle: str
    timeout: int | None = None
    concurrency: int | None = None
    rate_count: int | None = None
    rate_window: int | None = None
    manual: int = 0
    schedule: str | None = None
    verdict: str = "rescue"
    logging: str = "none"
    disabled: int = 0
    last_tick: int | None = None
    next_tick: int | None = None
    scheduled_job: int | None = None
    # A JSON object, for programs without its code: see `engine/other_programs.py`.
    options: str | None = None
    # JSON lists: its other names, and every argument that it has ever called secret.
    aliases: str | None = None
    secrets: str | None = None
    # A `FailureHandler` as JSON, if it is one.
    on_failure: str | None = None

    @property
    def alias_names(self) -> frozenset[str]:
        return _read_names(self.aliases)

    @property
    def secret_names(self) -> frozenset[str]:
        return _read_names(self.secrets)


def stored_names(names: Iterable[str]) -> str | None:
    """The text of `aliases` or `secrets`."""
    in_order = sorted(names)
    return json.dumps(in_order) if in_order else None


def _read_names(text: str | None) -> frozenset[str]:
    return frozenset(json.loads(text) if text else ())
