"""A durable job queue that lives inside your async web app."""

from typing import TYPE_CHECKING, Any

from .admin.doctor import Finding
from .admin.status import TaskInfo
from .calls import Call
from .context import RunningJob, current_job
from .errors import (
    Error,
    Fail,
    InvalidType,
    InvalidValue,
    JobFailed,
    JobNotFound,
    NotStorable,
    ResultTimeout,
    Snooze,
    StoreError,
    TaskNotFound,
    UsageError,
)
from .history import Event
from .job import Job
from .queue import JobQueue
from .runner.rescue import ReenableReport
from .runner.run import AttemptReport, RunReport
from .task import Task

__all__ = [
    "AttemptReport",
    "Call",
    "Error",
    "Event",
    "Fail",
    "Finding",
    "InvalidType",
    "InvalidValue",
    "Job",
    "JobFailed",
    "JobNotFound",
    "JobQueue",
    "NotStorable",
    "ReenableReport",
    "ResultTimeout",
    "RunReport",
    "RunningJob",
    "Snooze",
    "StoreError",
    "Task",
    "TaskInfo",
    "TaskNotFound",
    "UsageError",
    "current_job",
    "setup",
]

if TYPE_CHECKING:
    from . import asgi as asgi
    from . import testing as testing
    from .web.aiohttp_adapter import setup
else:

    def __getattr__(name: str) -> Any:
        # Importing aiohttp takes longer than all the rest, and commands and scripts seldom need it.
        from importlib import import_module

        if name == "setup":
            return import_module(".web.aiohttp_adapter", __name__).setup
        if name in ("asgi", "testing"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
