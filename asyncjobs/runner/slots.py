"""The attempts that a runner has in progress."""

from .attempt import Attempt


class Slots:
    """Holds each attempt from its start to its end, and says how much room is left."""

    def __init__(self, size: int, threads: int, processes: int) -> None:
        self.size = size
        self.free_threads = threads
        self.free_processes = processes
        # By the job's id.
        self.attempts: dict[int, Attempt] = {}

    @property
    def free(self) -> int:
        return self.size - len(self.attempts)

    def add(self, attempt: Attempt) -> None:
        self.attempts[attempt.row.id] = attempt
        self.free_threads -= attempt.definition.threaded
        self.free_processes -= attempt.definition.origin is not None

    def remove(self, attempt: Attempt) -> None:
        del self.attempts[attempt.row.id]
        self.free_threads += attempt.definition.threaded
        self.free_processes += attempt.definition.origin is not None
