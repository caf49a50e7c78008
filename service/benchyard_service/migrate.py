"""Brings a database to this release's schema."""

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from benchyard.errors import BenchyardError
from benchyard_service.database import Database

_MIGRATION_LOCK = 0x62656E6368


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "benchyard_migrations:.")
    return config


def migrate(database: Database) -> None:
    """All steps share one transaction, so a killed migration leaves the old schema whole."""
    name = database.url.database if database.is_sqlite else database.url.set(query={}).render_as_string()
    try:
        with database.writing() as session:
            connection = session.connection()
            if not database.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config = alembic_config(connection)
            known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
            if unknown := set(MigrationContext.configure(connection).get_current_heads()) - known:
                raise BenchyardError(
                    f"The database {name} has schema {unknown.pop()}, which a newer release of Benchyard wrote. "
                    "Upgrade Benchyard to open it; nothing was changed."
                )
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise BenchyardError(f"Cannot open the database {name}: {str(error.orig).strip()}") from error
