"""What `bench-server` and its subcommands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated, Any

import typer

from benchyard_service.app import open_service
from benchyard_service.feature import Service
from benchyard_service.settings import Settings

DatabaseOption = Annotated[
    str | None,
    typer.Option(
        "--database",
        help="A PostgreSQL URL or a SQLite file. Also BENCHYARD_DATABASE.",
        show_default="SQLite in your data folder",
    ),
]


def read_settings(**flags: Any) -> Settings:
    """Flags that were given outweigh the environment."""
    return Settings(**{name: value for name, value in flags.items() if value is not None})


@contextmanager
def opened_service(context: typer.Context, database: str | None) -> Iterator[Service]:
    """`--database` may stand before the subcommand or after it."""
    service = open_service(read_settings(database=database or context.obj))
    with closing(service.database):
        yield service
