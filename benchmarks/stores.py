"""Databases to measure on: empty or with a backlog, on SQLite or PostgreSQL."""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .harness import Refused, not_installed, progress
from .options import positive
from .processes import Child
from .relay import distant
from .servers import Postgres, postgres_available
from .work import enqueue_numbers, queue_of

# By store: how soon after `kill -9` a job should be running again.
RESCUE_SECONDS = {"sqlite": 2, "postgres": 15}


@dataclass(frozen=True)
class Backlog:
    """Jobs of the task "work" that are stored before a measurement begins."""

    jobs: int
    delay: float = 0


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", type=str.lower, choices=["sqlite", "postgres"], default="sqlite")


def add_distance_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--distance",
        type=positive,
        default=0,
        metavar="MS",
        help="add this many milliseconds to each round trip to a database server",
    )


def postgres_missing() -> str:
    """Say what PostgreSQL still needs here, or return nothing."""
    if not postgres_available():
        return "needs PostgreSQL's server: apt-get install postgresql"
    return not_installed("asyncpg")


async def _fill(database: str, backlog: Backlog) -> None:
    jobs, task = queue_of(database)
    async with jobs:
        await enqueue_numbers(task.using(delay=backlog.delay), backlog.jobs)


class Stores(ExitStack):
    """Makes databases of one kind, and removes them all at the end of its `with` block."""

    def __init__(
        self, kind: str, environment: dict[str, str] | None = None, distance: float = 0
    ) -> None:
        super().__init__()
        if distance and kind == "sqlite":
            raise Refused("SQLite is a local file, so --distance needs --store postgres")
        if kind == "postgres" and (missing := postgres_missing()):
            raise Refused(missing)
        self.kind = kind
        self._distance = distance
        self.environment = environment or {}
        self.versions: dict[str, str] = {}
        self._shared: dict[Backlog, str] = {}

    @cached_property
    def postgres(self) -> Postgres:
        server = Postgres()
        server.environment.update(self.environment)
        self.enter_context(server)
        self.versions["postgresql"] = server.query("SHOW server_version")
        return server

    @cached_property
    def on_slow_disk(self) -> "Stores":
        """The same kind of store, for processes started with its `environment`."""
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # PostgreSQL may run as another user.
        library, source = folder / "slow_disk.so", Path(__file__).with_name("slow_disk.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        return self.enter_context(Stores(self.kind, {"LD_PRELOAD": str(library)}, self._distance))

    def shared(self, backlog: Backlog) -> str:
        """The one database with this backlog: filled at first use, and kept as it is left."""
        if backlog not in self._shared:
            progress(f"storing a backlog of {backlog.jobs:,}")
            database = self.enter_context(self.fresh())
            with Child() as child:
                child.begin(_fill, database, backlog)
                child.finish(timeout=None)
            self._shared[backlog] = database
        return self._shared[backlog]

    def fresh(self, backlog: Backlog | None = None) -> AbstractContextManager[str]:
        """A database of the block's own: empty, or a copy of the one with this backlog."""
        return self.copy_of(self.shared(backlog) if backlog else None)

    @contextmanager
    def copy_of(self, original: str | None) -> Iterator[str]:
        """The same for any database that is not open."""
        if self.kind == "postgres":
            name = original.rpartition("/")[2] if original else "template1"
            url = self.postgres.create_database(template=name)
            try:
                with distant(url, self._distance) as relayed:
                    yield relayed
            finally:  # Left in place, it would be vacuumed during someone else's turn.
                self.postgres.query(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
            return
        with tempfile.TemporaryDirectory(prefix="asyncjobs-benchmark-") as folder:
            path = Path(folder, "jobs.db")
            if original:
                shutil.copyfile(original, path)
                with path.open("rb+") as copy:  # Or the first checkpoint would pay for the copy.
                    os.fsync(copy)
            yield str(path)

    def megabytes(self, database: str) -> float:
        """The database's size on disk, with SQLite's write-ahead log."""
        if self.kind == "postgres":
            name = database.rpartition("/")[2]
            return int(self.postgres.query(f"SELECT pg_database_size('{name}')")) / 1e6
        return sum(file.stat().st_size for file in Path(database).parent.glob("jobs.db*")) / 1e6
