"""Throwaway PostgreSQL, Redis and Temporal servers: a temporary folder and a loopback port each."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def wait_until_listening(port: int, is_alive: Callable[[], bool]) -> None:
    """Return once the port accepts a connection; raise RuntimeError if its server never does."""
    deadline = time.monotonic() + 30
    while is_alive() and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.01)
    raise RuntimeError(f"the server did not start listening on port {port}")


def _postgres_folder() -> Path | None:
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    # Debian keeps the server's programs off the PATH, in a folder for each version.
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda initdb: float(initdb.parts[-3]), default=None)
    return newest.parent if newest else None


def postgres_available() -> bool:
    """Say whether PostgreSQL's server programs are installed."""
    return _postgres_folder() is not None


def redis_available() -> bool:
    """Say whether redis-server is installed."""
    return shutil.which("redis-server") is not None


class Postgres:
    """A cluster that runs inside its `with` block and is deleted afterwards.

    Keyword arguments are server settings, such as `fsync="off"`. The port survives a restart.
    A program that fails raises RuntimeError with its output.
    """

    def __init__(self, **settings: object) -> None:
        programs = _postgres_folder()
        if programs is None:
            raise RuntimeError("PostgreSQL's initdb was not found: apt-get install postgresql")
        self.programs = programs
        self._settings = settings
        self._databases = 0
        self.environment = {"PATH": os.defpath, "LC_ALL": "C"}
        self._account: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = free_port()
        self.url = self.url_of("postgres")

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="asyncjobs-postgres-"))
        try:
            if self._account:
                os.chown(self.folder, self._account["user"], self._account["group"])
            self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
            settings = {
                "listen_addresses": LOOPBACK,
                "port": self.port,
                "unix_socket_directories": "",
                **self._settings,
            }
            with (self.folder / "data" / "postgresql.conf").open("a") as configuration:
                configuration.writelines(f"{key} = '{value}'\n" for key, value in settings.items())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if (self.folder / "data" / "postmaster.pid").exists():
                self.stop("immediate")
        finally:
            shutil.rmtree(self.folder)

    def start(self) -> None:
        """Start the server, and return once it accepts connections."""
        self._run("pg_ctl", "start", "--wait", "--log", "server.log")

    def stop(self, mode: str = "fast") -> None:
        """Stop the server. The mode "immediate" is a crash: the next start replays the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def restart(self, mode: str = "fast") -> None:
        """Stop the server in that mode and start it again."""
        self.stop(mode)
        self.start()

    @contextmanager
    def standby(self) -> Iterator[None]:
        """Confirm the server's log inside the block, as a standby that is named "standby"."""
        with tempfile.TemporaryDirectory(prefix="asyncjobs-standby-") as folder:
            source = f"{self.url}?application_name=standby"
            command = [
                self.programs / "pg_receivewal",
                "--synchronous",
                "-D",
                folder,
                "-d",
                source,
            ]
            with subprocess.Popen(command, env=self.environment) as receiver:
                try:
                    yield
                finally:
                    receiver.kill()

    def create_database(self, template: str = "template1") -> str:
        """Make a database in this cluster, empty or a copy of another, and return its URL."""
        self._databases += 1
        name = f"scratch_{self._databases}"
        self.query(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url_of(name)

    def query(self, statement: str) -> str:
        """Run one statement in the database at `url` and return its rows as text."""
        return self._run("psql", "-XAt", "-c", statement, self.url).strip()

    def url_of(self, database: str) -> str:
        """Return the URL of a database in this cluster."""
        return f"postgresql://postgres@{LOOPBACK}:{self.port}/{database}"

    def _run(self, program: str, *arguments: str) -> str:
        finished = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            env={**self.environment, "PGDATA": str(self.folder / "data")},
            capture_output=True,
            text=True,
            **self._account,
        )
        if finished.returncode:
            log = self.folder / "server.log"
            tail = log.read_text()[-2000:] if log.exists() else ""
            raise RuntimeError(f"{program} failed: {finished.stderr}{tail}")
        return finished.stdout


class Redis:
    """A server that runs inside its `with` block, with its log synced once a second."""

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        banner = subprocess.check_output(["redis-server", "--version"], text=True)
        self.version = banner.partition("v=")[2].split()[0]

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="asyncjobs-redis-")
        address = ["--bind", LOOPBACK, "--port", str(self.port)]
        persistence = ["--save", "", "--appendonly", "yes", "--appendfsync", "everysec"]
        self._process = subprocess.Popen(
            ["redis-server", *address, *persistence],
            cwd=self._folder.name,
            stdout=subprocess.DEVNULL,
        )
        try:
            wait_until_listening(self.port, lambda: self._process.poll() is None)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()


@contextmanager
def temporal_server(path: str) -> Iterator[str]:
    """Gives the address of Temporal's development server, which keeps its state in this file."""
    port = free_port()
    command = [
        "temporal",
        "server",
        "start-dev",
        "--headless",
        "--ip",
        LOOPBACK,
        "--port",
        str(port),
    ]
    command += ["--db-filename", path, "--sqlite-pragma", "journal_mode=WAL"]
    command += ["--sqlite-pragma", "synchronous=FULL"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until_listening(port, lambda: server.poll() is None)
            time.sleep(1)  # It registers its namespace only after it has begun to listen.
            yield f"{LOOPBACK}:{port}"
        finally:
            server.kill()
