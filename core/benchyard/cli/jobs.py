"""The commands for jobs."""

import typer


def register(app: typer.Typer) -> None:
    """Add the commands."""
