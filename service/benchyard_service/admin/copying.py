"""Reads a whole database as records, and fills an empty one from them. Memory holds a batch at a time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from sqlalchemy import Connection, LargeBinary, Table, Text, cast, column, select, table
from sqlalchemy.schema import AddConstraint, DropConstraint

from benchyard.errors import ConflictError, InvalidInputError
from benchyard_service.admin.layout import continue_ids_after, json_columns, last_id, tables_at
from benchyard_service.admin.records import End, Head, Record, Rows
from benchyard_service.database import Database
from benchyard_service.migrate import VERSION_TABLE, changing_schema, check_known, revision_of, upgrade
from benchyard_service.schema import now

_BATCH_ROWS, _BATCH_ROWS_WITH_BLOBS = 500, 32


def read_records(database: Database) -> Iterator[Record]:
    """The database as it was at one moment. Writers carry on meanwhile."""
    with database.explaining_failure("read"), database.reading() as session:
        connection = session.connection()
        revision = revision_of(database, connection)
        assert revision is not None
        yield Head(revision, version("benchyard"), now())
        tables = {str(source.name): source for source in tables_at(connection, revision)}
        counts = dict.fromkeys(tables, 0)
        for name, source in tables.items():
            for batch in _batches(connection, source):
                counts[name] += len(batch.rows)
                yield batch
        yield End(counts, {name: last_id(connection, source) for name, source in tables.items()})


def _batches(connection: Connection, source: Table) -> Iterator[Rows]:
    names, as_text = [str(field.name) for field in source.columns], json_columns(source)
    query = select(*(cast(field, Text) if field.name in as_text else field for field in source.columns))
    has_blobs = any(isinstance(field.type, LargeBinary) for field in source.columns)
    query = query.execution_options(yield_per=_BATCH_ROWS_WITH_BLOBS if has_blobs else _BATCH_ROWS)
    with connection.execute(query) as result:
        for rows in result.partitions():
            yield Rows(str(source.name), names, [list(row) for row in rows])


def fill_database(database: Database, records: Iterator[Record]) -> End:
    """Whole or not at all. The rows go into the schema that they came from, which is then migrated."""
    head = next(records, None)
    if not isinstance(head, Head):
        raise InvalidInputError("The backup is damaged: it does not say which schema it has.")
    check_known(head.schema, "The backup")
    with database.explaining_failure("fill"), changing_schema(database) as connection:
        _drop_unused_schema(database, connection)
        upgrade(connection, head.schema)
        tables = tables_at(connection, head.schema)
        with _references_checked_last(connection, tables):
            end = _insert(connection, {target.name: target for target in tables}, records)
        for target in tables:
            continue_ids_after(connection, target, end.last_ids[target.name])
        upgrade(connection)
        if not database.is_sqlite:
            connection.exec_driver_sql(f"ANALYZE {', '.join(_quoted(connection, tables))}")
    return end


def _drop_unused_schema(database: Database, connection: Connection) -> None:
    """A server that was merely started has left empty tables, perhaps of a later schema."""
    revision = revision_of(database, connection)
    if revision is None:
        return
    tables = tables_at(connection, revision)
    names = _quoted(connection, tables)
    _refuse_data(database, connection, tables)
    if database.is_sqlite:
        for name in (*names[::-1], VERSION_TABLE.name):
            connection.exec_driver_sql(f"DROP TABLE {name}")
    else:
        # A running server may have stored something since.
        connection.exec_driver_sql(f"LOCK TABLE {', '.join(names)}")
        _refuse_data(database, connection, tables)
        connection.exec_driver_sql(f"DROP TABLE {', '.join(names)}, {VERSION_TABLE.name}")


def _refuse_data(database: Database, connection: Connection, tables: list[Table]) -> None:
    for target in tables:
        if connection.scalar(select(1).select_from(target).limit(1)):
            raise ConflictError(
                f"The database {database.name} already holds {target.name}, and was left as it is. Name an empty one."
            )


def _quoted(connection: Connection, tables: list[Table]) -> list[str]:
    return [connection.dialect.identifier_preparer.format_table(target) for target in tables]


@contextmanager
def _references_checked_last(connection: Connection, tables: list[Table]) -> Iterator[None]:
    """A row may refer to a later one. On SQLite the whole transaction works this way."""
    references = [key for target in tables for key in target.foreign_key_constraints]
    lifted = [] if connection.dialect.name == "sqlite" else references
    for key in lifted:
        connection.execute(DropConstraint(key))
    yield
    for key in lifted:
        connection.execute(AddConstraint(key))


def _insert(connection: Connection, tables: dict[str, Table], records: Iterator[Record]) -> End:
    counts: Counter[str] = Counter()
    end = None
    # To the stream's very end, where a backup has its checksum.
    for record in records:
        if isinstance(record, Rows):
            _insert_batch(connection, tables.get(record.table), record)
            counts[record.table] += len(record.rows)
        elif isinstance(record, End):
            end = record
    if end is None or counts != Counter(end.counts) or end.last_ids.keys() != tables.keys():
        raise InvalidInputError("The backup is damaged: rows are missing. Nothing was restored.")
    return end


def _insert_batch(connection: Connection, target: Table | None, batch: Rows) -> None:
    if target is None or set(batch.columns) != set(target.columns.keys()):
        raise InvalidInputError(f"The table {batch.table} is not as its schema declares it. Nothing was copied.")
    as_text = json_columns(target)
    fields = [column(name, None if name in as_text else target.c[name].type) for name in batch.columns]
    rows = [dict(zip(batch.columns, row, strict=True)) for row in batch.rows]
    connection.execute(table(target.name, *fields).insert(), rows)
