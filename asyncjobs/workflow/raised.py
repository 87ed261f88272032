"""The errors that one run's steps have raised, and which of them the job has acted on.

A step that follows from an error may undo earlier work, as a refund does. If the failed step were
then tried again, the job would take both paths.
"""

import asyncio
import sys
from collections.abc import Iterable
from contextvars import ContextVar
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
        # The latest error of each branch, until the job's own task has gone on after it.
        self._by_branch: dict[Task, BaseException] = {}
        self._begun: WeakSet[Task] | None = None
        self._acted_on: dict[int, BaseException] = {}

    def add(self, error: BaseException, name: str) -> None:
        self._steps.setdefault(id(error), (error, []))[1].append(name)
        if branch := asyncio.current_task():
            self._by_branch[branch] = error
        _latest.set(error)

    def names_behind(self, error: object) -> list[str]:
        return self._steps.get(id(error), (None, []))[1]

    def note_step(self, main: Task, main_code: object, *, is_threaded: bool) -> None:
        """The calling code has reached a step. `main` runs the job's function."""
        self._act_on([each for each in (_latest.get(), sys.exception()) if each is not None])
        branch = asyncio.current_task()
        if branch is main or is_threaded:
            # Each call from a plain `def` task comes in a branch of its own.
            seen = [each for each in self._by_branch if is_threaded or branches.was_joined(each)]
            self._act_on(map(self._by_branch.pop, seen))
        elif branch is not None:
            self._begun = self._begun or WeakSet()
            if branch not in self._begun:
                self._begun.add(branch)
                self._act_on(branches.errors_while_joining(main, main_code))

    def acted_on(self) -> dict[int, BaseException]:
        """By identity, with all that they group or were raised from."""
        errors = self._acted_on.values()
        return {id(each): each for error in errors for each in step_errors.causes(error)}

    def _act_on(self, errors: Iterable[BaseException]) -> None:
        for error in errors:
            self._acted_on[id(error)] = error
