"""The errors that one run's steps have raised, and which of them the job has acted on.

A step that follows from an error may undo earlier work, as a refund does. If the failed step were
then tried again, the job would take both paths.
"""

from collections.abc import Iterable

from . import step_errors


class RaisedErrors:
    """Errors are known by identity. A branch is any value that tells it from the others."""

    def __init__(self) -> None:
        # The stored names of the steps behind each error. They may be inside each other.
        self._steps: dict[int, tuple[BaseException, list[str]]] = {}
        self._by_branch: dict[object, list[BaseException]] = {}
        self._acted_on: dict[int, BaseException] = {}

    def add(self, error: BaseException, name: str, branch: object) -> None:
        self._steps.setdefault(id(error), (error, []))[1].append(name)
        self._by_branch.setdefault(branch, []).append(error)

    def names_behind(self, error: object) -> list[str]:
        return self._steps.get(id(error), (None, []))[1]

    def note_step(self, branch: object, handled: Iterable[BaseException]) -> None:
        """A branch goes on, after its own errors and while the job is handling these."""
        for error in (*self._by_branch.pop(branch, ()), *handled):
            self._acted_on[id(error)] = error

    def acted_on(self) -> dict[int, BaseException]:
        """By identity, with all that they group or were raised from."""
        errors = self._acted_on.values()
        return {id(each): each for error in errors for each in step_errors.causes(error)}
