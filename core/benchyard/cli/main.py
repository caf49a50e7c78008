"""The `benchyard` command."""

from typing import Annotated

import typer

from benchyard.cli import compare, history, jobs, runs, upload
from benchyard.cli.running import new_app, print_version, run_app

app = new_app()


@app.callback(no_args_is_help=True)
def benchyard(
    _version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
) -> None:
    """Upload and compare NVBench results, and follow a project's history and jobs."""


app.command()(upload.upload)
app.command()(compare.compare)
runs.register(app)
jobs.register(app)
history.register(app)


def main() -> None:
    run_app(app)
