"""The database that takes the place of a queue's own during a test."""

from ..store import Database
from .host import Host


class StandIn:
    """What all sessions on it share. A synchronous test client opens a new one on each loop."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.host = Host()
        # How far the test has moved the clock, in microseconds.
        self.clock_offset = 0
