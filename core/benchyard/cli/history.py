"""The commands for history."""

import typer


def register(app: typer.Typer) -> None:
    """Add the commands."""
