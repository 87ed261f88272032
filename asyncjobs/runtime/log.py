"""The `asyncjobs` logger, which stays on when a logging set-up disables all existing loggers."""

import logging
from collections.abc import MutableMapping
from typing import Any

from ..core.model import JobRow
from .current import current_attempt

# A record's job travels under this name until a filter spells it out. `extra` with the fields' own
# names would raise if the app's record factory had set one of them.
_ABOUT = "_asyncjobs_job"
_FIELDS = ("job_id", "job_task", "job_attempt")


def about(row: JobRow, handle: str) -> dict[str, object]:
    """The `extra` of a record that is about this job."""
    return {_ABOUT: (row.id, handle, row.attempt)}


def log_fields(record: logging.LogRecord) -> bool:
    """A logging filter that gives each record `job_id`, `job_task` and `job_attempt`.

    They are `None` outside a job. It drops no record, and replaces no value that one has.
    """
    fields = vars(record)
    values = fields.pop(_ABOUT, None)
    if values is None and (attempt := current_attempt.get()) is not None:
        values = (attempt.row.id, attempt.job.task, attempt.row.attempt)
    for name, value in zip(_FIELDS, values or (None, None, None), strict=True):
        if fields.get(name) is None:
            fields[name] = value
    return True


class _Logger(logging.LoggerAdapter[logging.Logger]):
    """Undoes `disable_existing_loggers`, which is the default of `fileConfig` and `dictConfig`.

    Alembic's stock env.py calls the first, and would silence every failure of a job.
    """

    def __init__(self) -> None:
        super().__init__(logging.getLogger("asyncjobs"))
        self.logger.addFilter(log_fields)
        # No configuration names this child, so it is disabled only when all loggers are.
        self._unnamed = self.logger.getChild("unnamed")

    def isEnabledFor(self, level: int) -> bool:
        if self._unnamed.disabled:
            self._unnamed.disabled = self.logger.disabled = False
        return super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        # The base class would replace the caller's `extra`.
        return msg, kwargs


logger = _Logger()
