"""An empty PostgreSQL database for each test, as cheaply as one can be had."""

import itertools
import subprocess
from contextlib import contextmanager

# Nothing in the shared cluster has to survive a crash.
THROWAWAY = {"fsync": "off", "full_page_writes": "off", "wal_init_zero": "off"}


class Databases:
    """Keeps one psql open, since starting it costs more than the statements do."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._numbers = itertools.count(1)
        self._psql = subprocess.Popen(
            [cluster.programs / "psql", "-X", cluster.url_of("template1")],
            env=cluster.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        # That first connection leaves a cache of the catalog in the template, for every copy.
        self._send(f"\\connect {cluster.url}")
        # PostgreSQL 14 always copies files. Later versions write every page to the log by default.
        version = int(cluster.query("SHOW server_version_num"))
        self._strategy = "STRATEGY FILE_COPY" if version >= 150_000 else ""

    def close(self):
        self._psql.communicate("\\quit\n")

    @contextmanager
    def empty(self, encoding=None):
        """Gives the URL of a database that is dropped after the block."""
        name = f"test_{next(self._numbers)}"
        kind = f"TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'" if encoding else ""
        self._run("CREATE DATABASE", f"{name} {kind} {self._strategy}")
        yield self._cluster.url_of(name)
        # Files that are still only in memory go much faster than they would with the cluster.
        self._run("DROP DATABASE", f"{name} WITH (FORCE)")

    def _run(self, command, rest):
        answer = self._send(f"{command} {rest};")
        assert answer.endswith(f"{command}\n"), answer

    def _send(self, line):
        print(line, "\\echo done", sep="\n", file=self._psql.stdin, flush=True)
        return "".join(itertools.takewhile(lambda each: each != "done\n", self._psql.stdout))
