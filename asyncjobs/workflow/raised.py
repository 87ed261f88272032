"""The errors that one run's steps have raised, and which of them the job has acted on.

A step that follows from an error may undo earlier work, as a refund does. If the failed step were
then tried again, the job would take both paths.
"""

import asyncio
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from inspect import CO_COROUTINE, currentframe
from weakref import WeakSet

from . import branches, step_errors
from .branches import Task

# The error that a step last raised in the calling branch, or in its parent before it began.
_latest: ContextVar[BaseException | None] = ContextVar("latest_error", default=None)


class RaisedErrors:
    """Errors are known by identity."""

    def __init__(self) -> None:
        # The stored names of the steps behind each error. They may be inside each other.
        self._steps: dict[int, tuple[BaseException, list[str]]] = {}
        self._not_acted_on: dict[int, BaseException] = {}
        self._begun: WeakSet[Task] | None = None
        # These include all that they group or were raised from.
        self.acted_on: dict[int, BaseException] = {}

    def add(self, error: BaseException, name: str) -> None:
        self._steps.setdefault(id(error), (error, []))[1].append(name)
        self._not_acted_on[id(error)] = error
        _latest.set(error)

    def names_behind(self, error: object) -> list[str]:
        return self._steps.get(id(error), (None, []))[1]

    def note_step(self, main: Task, main_code: object, *, is_threaded: bool) -> None:
        """The calling code has reached a step. `main` runs the job's function."""
        self._act_on([each for each in (_latest.get(), sys.exception()) if each is not None])
        if self._not_acted_on:
            # The thread of a plain `def` task is out of sight, but it gets every error at once.
            self._act_on([*self._not_acted_on.values()] if is_threaded else _errors_in_hand())
        if (branch := asyncio.current_task()) and branch is not main:
            self._begun = self._begun or WeakSet()
            if branch not in self._begun:
                self._begun.add(branch)
                self._act_on(branches.errors_while_joining(main, main_code))

    def _act_on(self, errors: Iterable[BaseException]) -> None:
        for error in errors:
            if id(error) not in self.acted_on:
                for each in step_errors.causes(error):
                    self.acted_on[id(each)] = each
                    self._not_acted_on.pop(id(each), None)


def _errors_in_hand() -> Iterator[BaseException]:
    """Those in the calling coroutines' variables, as after `gather(return_exceptions=True)`."""
    for frame, _ in traceback.walk_stack(currentframe()):
        for value in frame.f_locals.values() if frame.f_code.co_flags & CO_COROUTINE else ():
            held = value.values() if type(value) is dict else value
            for each in held if type(value) in (list, tuple, dict) else [value]:
                if issubclass(type(each), BaseException):
                    yield each
