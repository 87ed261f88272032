"""Who is alive: each runner holds a lock that the operating system drops with its process."""

import fcntl
import os
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path

from ...core.model import SECOND, RunnerRow
from .files import set_access

# A runner with no lock file may be dead once it has been silent for this long. A live one reports
# far more often, and restores its file each time.
_SILENT_WITHOUT_FILE = 15 * SECOND
# A younger file may be one that its runner is about to lock.
_STALE_AFTER = 10

# The descriptor of each lock that this process holds, by runner.
_held: dict[int, int] = {}


def _drop_inherited_locks() -> None:
    # A forked child shares its parent's locks, and would keep a killed runner looking alive.
    while _held:
        os.close(_held.popitem()[1])


os.register_at_fork(after_in_child=_drop_inherited_locks)


class Locks:
    """The lock files of a database's runners, in a folder beside it."""

    def __init__(self, database: str) -> None:
        self._database = Path(database)
        self._folder = Path(f"{database}-runners")

    def token(self) -> str:
        """Identifies the database's folder and name, so that a copy knows that it is one."""
        folder = self._database.parent.stat()
        return f"{folder.st_dev}:{folder.st_ino}/{os.fsencode(self._database.name).hex()}"

    def hold(self, runner: int) -> None:
        """Lock the runner's file, making it anew if it is missing."""
        path = self._folder / str(runner)
        # Whoever may use the database may run its jobs, and see who else does. That is renewed at
        # each call, since the database may have been given to others meanwhile.
        database = self._database.stat()
        mode = database.st_mode & 0o666
        self._make_folder(database, mode | (mode & 0o444) >> 2)
        if runner not in _held or not path.exists():
            # Locked before it has its name, or a sweep could find it unlocked in between.
            unnamed = path.with_suffix(f".{secrets.token_hex(4)}.new")
            descriptor = os.open(unnamed, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                set_access(descriptor, database, mode)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                unnamed.rename(path)
            except OSError:
                os.close(descriptor)
                unnamed.unlink(missing_ok=True)
                raise
            self.release(runner)
            _held[runner] = descriptor
        set_access(_held[runner], database, mode)

    def release(self, runner: int) -> None:
        if runner in _held:
            os.close(_held.pop(runner))

    def is_dead(self, runner: RunnerRow, silence: int) -> bool:
        """`silence` is how long ago it reported, which counts only if its file is missing."""
        if runner.id in _held:
            return runner.liveness_token != self.token()
        try:
            return not _is_locked(self._folder / str(runner.id))
        except OSError:
            # The database came here without its lock files, or this one is deleted or unreadable.
            if runner.liveness_token != self.token():
                return True
            return silence > _SILENT_WITHOUT_FILE and not _process_may_exist(runner)

    def remove_stale_files(self, registered: set[int]) -> None:
        """Delete the files of runners that the database has forgotten."""
        names = set(map(str, registered))
        for path in self._folder.glob("*"):
            if path.name not in names:
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > _STALE_AFTER and not _is_locked(path):
                        path.unlink()

    def _make_folder(self, database: os.stat_result, mode: int) -> None:
        # Made first, or one that another runner makes just now would be taken for unusable.
        with suppress(OSError):
            self._folder.mkdir(0o700)
        with suppress(OSError):
            if not os.access(self._folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
                # Another user's folder can still be moved. Live runners make their files anew.
                self._folder.rename(f"{self._folder}.unusable")
        self._folder.mkdir(0o700, exist_ok=True)
        with suppress(OSError):
            # Root must not give away what a link in the folder's place leads to.
            descriptor = os.open(self._folder, os.O_DIRECTORY | os.O_NOFOLLOW)
            set_access(descriptor, database, mode)
            os.close(descriptor)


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
