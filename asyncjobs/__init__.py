"""A durable job queue that lives inside your async web app."""

from typing import TYPE_CHECKING, Any

from .admin.finding import Finding
from .admin.statistics import Figures, Stats, Timing
from .admin.status import TaskInfo
from .api.groups import GroupInfo
from .api.job import Job
from .api.queue import JobQueue
from .api.running_job import RunningJob, current_job
from .api.schedules import ScheduleInfo
from .api.steps import Signal, Step
from .api.task import Task
from .core.errors import (
    Error,
    Fail,
    InvalidType,
    InvalidValue,
    JobFailed,
    JobNotFound,
    NotStorable,
    ResultTimeout,
    SignalTimeout,
    Snooze,
    StoreError,
    TaskNotFound,
    UsageError,
)
from .core.history import Event
from .engine.using import Call
from .runner.rescue import ReenableReport
from .runner.run import AttemptReport, RunReport
from .runtime.log import log_fields

__all__ = [
    "AttemptReport",
    "Call",
    "Error",
    "Event",
    "Fail",
    "Figures",
    "Finding",
    "GroupInfo",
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
    "ScheduleInfo",
    "Signal",
    "SignalTimeout",
    "Snooze",
    "Stats",
    "Step",
    "StoreError",
    "Task",
    "TaskInfo",
    "TaskNotFound",
    "Timing",
    "UsageError",
    "current_job",
    "log_fields",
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
