"""A real `bench-server` on an empty database, for benchmarks to time."""

import re
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psycopg

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Server:
    http: httpx.Client
    pid: int

    def peak_memory(self) -> int:
        """In bytes, since it started. For Linux."""
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0])


@contextmanager
def new_database(server_url: str) -> Iterator[str]:
    """The URL of an empty database on that PostgreSQL server."""
    name = f"scratch_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        yield f"{server_url.rpartition('/')[0]}/{name}"
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def empty_database(postgres: str | None) -> Iterator[str]:
    """A SQLite file in a folder of its own, or a new database on the PostgreSQL server at that URL."""
    if postgres is None:
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/benchyard.db"
    else:
        with new_database(postgres) as url:
            yield url


@contextmanager
def serving(database: str) -> Iterator[Server]:
    command = [str(BIN / "bench-server"), "--database", database, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            announced = re.search(r"http://\S+", process.stdout.readline() if process.stdout else "")
            if announced is None:
                raise RuntimeError(f"The server did not start. To see why, run: {' '.join(command)}")
            with httpx.Client(base_url=announced[0], timeout=600, trust_env=False) as http:
                http.get("/healthz").raise_for_status()
                yield Server(http, process.pid)
        finally:
            process.terminate()
