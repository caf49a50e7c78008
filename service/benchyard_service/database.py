"""Connections and transactions, alike on SQLite and PostgreSQL."""

import itertools
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session

from benchyard.errors import InvalidInputError, UnavailableError
from benchyard_service.schema import Base

_LOCK_WAIT_SECONDS = 60
_WRITES = "benchyard_writes"

Item = TypeVar("Item")


class Database:
    def __init__(self, location: str) -> None:
        """`location` is a PostgreSQL URL, a SQLite URL, or the path of a SQLite file."""
        self.url = parse_location(location)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgresql_engine(self.url)
        self._writer = self.engine.execution_options(**{_WRITES: True})
        self._write_turn = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction, durable once the block ends. On SQLite it shuts out other writers: keep it short."""
        with self._turn(), Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def close(self) -> None:
        self.engine.dispose()

    def _turn(self) -> AbstractContextManager[None]:
        return self._wait_for_turn() if self.is_sqlite else nullcontext()

    @contextmanager
    def _wait_for_turn(self) -> Iterator[None]:
        # SQLite's own lock is polled, which starves some of many waiting threads.
        if not self._write_turn.acquire(timeout=_LOCK_WAIT_SECONDS):
            raise UnavailableError("The database is busy with other writes.", retry_after=10)
        try:
            yield
        finally:
            self._write_turn.release()


def parse_location(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=str(Path(location).expanduser()))
    try:
        url = make_url(location)
    except (ArgumentError, ValueError) as error:
        raise InvalidInputError("The database must be a file's path, or postgresql://user@host/name.") from error
    backend = url.get_backend_name()
    if backend in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise InvalidInputError(f"Benchyard stores its data in SQLite or PostgreSQL, not in {backend}.")
    if url.database in (None, "", ":memory:"):
        raise InvalidInputError("A SQLite database needs a file: sqlite:///benchyard.db.")
    return url


def _json_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()


_ENGINE_OPTIONS: dict[str, Any] = {
    "json_serializer": _json_text,
    "json_deserializer": msgspec.json.decode,
    "pool_size": 10,
    "max_overflow": 20,
    # Parameters can hold secrets and whole documents, which don't belong in a logged error.
    "hide_parameters": True,
}


def _postgresql_engine(url: URL) -> Engine:
    return create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10}, **_ENGINE_OPTIONS)


def _sqlite_engine(url: URL) -> Engine:
    folder = Path(url.database or "").parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"Cannot make the database's folder {folder}: {error.strerror}.") from error
    engine = create_engine(url, connect_args={"timeout": _LOCK_WAIT_SECONDS}, **_ENGINE_OPTIONS)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # The driver's own transactions would leave reads and DDL out.
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "journal_size_limit=67108864"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A reader that starts to write fails at once if another has written since, so writers lock first.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get(_WRITES) else "BEGIN")

    return engine


def upsert(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return (sqlite.insert if session.get_bind().dialect.name == "sqlite" else postgresql.insert)(table)


def in_batches(items: Iterable[Item], size: int = 10_000) -> Iterator[list[Item]]:
    """For IN lists, as both databases limit the parameters of a statement."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
