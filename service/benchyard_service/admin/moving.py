"""Copies a database that no server is using into an empty one."""

import sqlite3
from contextlib import closing

from sqlalchemy import text

from benchyard.errors import ConflictError
from benchyard_service.admin.copying import fill_database, read_records
from benchyard_service.admin.records import End
from benchyard_service.database import APPLICATION_NAME, Database

_OTHER_CONNECTIONS = text(
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE datname = current_database() AND application_name = :name AND pid <> pg_backend_pid()"
)


def move_database(source: Database, target: Database) -> End:
    """The source stays as it is."""
    if _is_in_use(source):
        raise ConflictError(
            f"A server is using {source.name}, and what it stores from now on would stay behind. Stop it first."
        )
    return fill_database(target, read_records(source))


def _is_in_use(database: Database) -> bool:
    if not database.is_sqlite:
        with database.reading() as session:
            return bool(session.scalar(_OTHER_CONNECTIONS, {"name": APPLICATION_NAME}))
    database.close()
    # Each open connection holds a shared lock on a database in WAL mode, even while it is idle.
    with closing(sqlite3.connect(database.name, timeout=1)) as probe:
        try:
            probe.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
