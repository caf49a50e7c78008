"""The tables of any schema that this release knows, and the counters that number their rows."""

from sqlalchemy import JSON, Connection, DateTime, MetaData, Table, column, create_engine, func, inspect, select, table
from sqlalchemy.schema import sort_tables_and_constraints

from benchyard_service.migrate import VERSION_TABLE, upgrade
from benchyard_service.schema import UtcDateTime

_SQLITE_COUNTERS = table("sqlite_sequence", column("name"), column("seq"))


def tables_at(connection: Connection, revision: str) -> list[Table]:
    """Referred-to tables first. They are read from the database, as the declared ones fit only the newest schema."""
    metadata = MetaData()
    metadata.reflect(connection, only=_table_names(revision))
    ordered = sort_tables_and_constraints(metadata.tables.values())  # type: ignore[no-untyped-call]
    tables = [found for found, _ in ordered if found is not None]
    for field in (field for found in tables for field in found.columns):
        if isinstance(field.type, DateTime):
            field.type = UtcDateTime()
    return tables


def _table_names(revision: str) -> list[str]:
    """From a scratch database, since the real one may also hold other programs' tables."""
    engine = create_engine("sqlite://")
    with engine.begin() as scratch:
        upgrade(scratch, revision)
        names = inspect(scratch).get_table_names()
    engine.dispose()
    return [name for name in names if name != VERSION_TABLE.name]


def json_columns(source: Table) -> set[str]:
    return {field.name for field in source.columns if isinstance(field.type, JSON)}


def last_id(connection: Connection, numbered: Table) -> int:
    """0 for a table that numbers no rows, or has not yet."""
    key = numbered.autoincrement_column
    if key is None:
        return 0
    if connection.dialect.name == "sqlite":
        counter = select(_SQLITE_COUNTERS.c.seq).where(_SQLITE_COUNTERS.c.name == numbered.name)
    else:
        counter = select(func.pg_sequence_last_value(func.pg_get_serial_sequence(numbered.name, key.name)))
    return max(connection.scalar(counter) or 0, connection.scalar(select(func.max(key))) or 0)


def continue_ids_after(connection: Connection, numbered: Table, last: int) -> None:
    key = numbered.autoincrement_column
    if key is None or not last:
        return
    if connection.dialect.name == "sqlite":
        connection.execute(_SQLITE_COUNTERS.delete().where(_SQLITE_COUNTERS.c.name == numbered.name))
        connection.execute(_SQLITE_COUNTERS.insert().values(name=numbered.name, seq=last))
    else:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(numbered.name, key.name), last)))
