"""Moving the write-ahead log into the database, while nobody can write.

Before SQLite 3.51.3, a checkpoint that overlaps another connection's write can lose commits.
Automatic checkpoints run without the write lock, and so does a FULL one that fails to get it. So
the writer takes the lock, and a second connection does the checkpoint.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress

from .connection import Connection, connect_here

SAFE_CHECKPOINTS = (3, 51, 3)
LOG_LIMIT = 8 * 2**20
_LOOK_EVERY = 0.02


class Checkpoints:
    def __init__(self, path: str, uri: str) -> None:
        self._log = f"{path}-wal"
        self._uri = uri
        self._next_look = 0.0
        self._size_when_done = 0

    def keep_up(self, writer: Connection) -> None:
        """Checkpoint if the log has outgrown its limit.

        Raises only if the write lock cannot be had, so that a commit does not wait for it twice.
        """
        now = time.monotonic()
        if now < self._next_look:
            return
        self._next_look = now + _LOOK_EVERY
        if size := self.overgrown_size():
            with (
                writer.transaction(writes=True),
                suppress(sqlite3.Error),
                closing(connect_here(self._uri)) as other,
            ):
                other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                self._size_when_done = size

    def overgrown_size(self) -> int | None:
        """The size of the log, if a checkpoint is due."""
        try:
            size = os.stat(self._log).st_size
        except OSError:
            return None
        if size <= LOG_LIMIT:
            self._size_when_done = 0
            return None
        # The file is cut back to the limit when the log starts over, which an open reader can put
        # off: then wait for it to grow some more.
        return None if 0 <= size - self._size_when_done < LOG_LIMIT // 8 else size
