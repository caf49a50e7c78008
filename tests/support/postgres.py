"""A real PostgreSQL server on loopback, started from the installed binaries."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def find_binaries():
    on_path = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: float(folder.parent.name))
    return next((folder for folder in [*debian[::-1], *on_path] if (folder / "postgres").exists()), None)


needs_postgres_binaries = pytest.mark.skipif(find_binaries() is None, reason="PostgreSQL is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, *, durable=False):
        self.binaries = find_binaries()
        # PostgreSQL refuses to run as root, and pytest's folders are closed to other users.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="benchyard-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self.port = free_port()
        self._options = (
            f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=200 -c fsync={'on' if durable else 'off'}"
        )
        self._run("initdb", "-D", "data", "-U", "benchyard", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-w", "-o", self._options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "-D", "data", "-m", mode, "-w")

    def url(self, database="postgres"):
        return f"postgresql://benchyard@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        command = [self.binaries / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
