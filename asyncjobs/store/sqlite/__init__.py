"""The SQLite store: any number of processes that share one kernel and the database's folder."""

from .store import SqliteStore

__all__ = ["SqliteStore"]
