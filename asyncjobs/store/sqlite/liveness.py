"""Who is alive: each runner holds a lock that the operating system drops with its process."""

import fcntl
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from ...model import SECOND, RunnerRow

# Reports come far more often, and each one restores a lock file that was deleted.
_SILENT_WITHOUT_FILE = 15 * SECOND
# A younger file may be one that its runner is about to lock.
_LITTER_AGE = 10

# The descriptor of each lock that this process holds, by runner.
_held: dict[int, int] = {}


def _drop_inherited_locks() -> None:
    # A forked child shares its parent's locks, and would keep a killed runner looking alive.
    while _held:
        os.close(_held.popitem()[1])


os.register_at_fork(after_in_child=_drop_inherited_locks)


class Locks:
    def __init__(self, database: str) -> None:
        self._database = Path(database)
        self._folder = Path(f"{database}-runners")

    def place(self) -> str:
        """Tells this folder from any that the database may be copied to."""
        folder = self._database.parent.stat()
        return f"{folder.st_dev}:{folder.st_ino}/{os.fsencode(self._database.name).hex()}"

    def hold(self, runner: int) -> None:
        """Lock the runner's file, making it anew if it is missing."""
        path = self._folder / str(runner)
        if runner in _held and path.exists():
            return
        # Whoever may use the database may run its jobs, and see who else does.
        mode = self._database.stat().st_mode & 0o666
        with suppress(FileExistsError):
            self._folder.mkdir()
            self._folder.chmod(mode | (mode & 0o444) >> 2)
        # Locked before it has its name, or a sweep could find it unlocked in between.
        unnamed = path.with_suffix(".new")
        descriptor = os.open(unnamed, os.O_RDWR | os.O_CREAT)
        try:
            os.fchmod(descriptor, mode)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            unnamed.rename(path)
        except OSError:
            os.close(descriptor)
            raise
        self.release(runner)
        _held[runner] = descriptor

    def release(self, runner: int) -> None:
        if runner in _held:
            os.close(_held.pop(runner))

    def is_dead(self, runner: RunnerRow, silence: int) -> bool:
        if runner.id in _held:
            return runner.place != self.place()
        try:
            return not _is_locked(self._folder / str(runner.id))
        except FileNotFoundError:
            # Either the database came here without its lock files, or someone deleted one.
            if runner.place != self.place():
                return True
            return silence > _SILENT_WITHOUT_FILE and not _process_may_exist(runner)

    def remove_litter(self, registered: set[int]) -> None:
        """Delete the files of runners that the database has forgotten."""
        names = set(map(str, registered))
        for path in self._folder.glob("*"):
            if path.name not in names:
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > _LITTER_AGE and not _is_locked(path):
                        path.unlink()


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _process_may_exist(runner: RunnerRow) -> bool:
    if runner.host != socket.gethostname() or runner.pid == os.getpid():
        return False
    try:
        os.kill(runner.pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
