"""Drops the samples of old runs. Summaries, and all that verdicts need from the samples, stay."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, exists, func, select

from benchyard_service.access.permissions import SERVER
from benchyard_service.database import Database
from benchyard_service.runs.tables import RunRow, SamplesRow


class Pruned(NamedTuple):
    project: str
    size: int


def prune_samples(
    database: Database, before: datetime, project: str | None, *, tagged: bool, dry_run: bool
) -> Iterator[Pruned]:
    """A transaction per run, so that uploads go on and an interruption leaves no run with half its samples."""
    query = select(RunRow).where(RunRow.uploaded_at < before, exists().where(SamplesRow.run_id == RunRow.id))
    with database.reading() as session:
        if project is not None:
            query = query.where(RunRow.project_id == SERVER.project(session, project).id)
        if not tagged:
            query = query.where(RunRow.tag.is_(None))
        runs = [(run.id, run.project.name) for run in session.scalars(query.execution_options(yield_per=1000))]
    for run_id, name in runs:
        with database.reading() if dry_run else database.writing() as session:
            size = session.scalar(select(func.sum(func.length(SamplesRow.content))).where(SamplesRow.run_id == run_id))
            if not dry_run:
                session.connection().execute(delete(SamplesRow).where(SamplesRow.run_id == run_id))
        yield Pruned(name, size or 0)


def compact(database: Database) -> None:
    """Gives free space back to the file system. It rewrites the data, and writers wait meanwhile."""
    if database.is_sqlite:
        statements = ["VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"]
    else:
        statements = [f"VACUUM FULL {SamplesRow.__tablename__}"]
    with database.outside_transactions() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement).close()
