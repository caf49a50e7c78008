"""The `benchyard` command."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from benchyard.cli.running import new_app, print_version, run_app

_MODULES = ("upload", "compare", "runs", "jobs", "history")
"""Each has a `register`. The first two are named after their one command."""


def benchyard(
    _version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
) -> None:
    """Upload and compare NVBench results, and follow a project's history and jobs."""


def build_app(command: str | None = None) -> typer.Typer:
    """Where the command is known to need one module, the others' start-up is saved."""
    app = new_app()
    app.callback(no_args_is_help=True)(benchyard)
    for name in [command] if command in _MODULES[:2] else _MODULES:
        import_module(f"benchyard.cli.{name}").register(app)
    return app


def main() -> None:
    # Reading results makes millions of objects and no cycles, and nothing here needs BLAS's threads.
    gc.set_threshold(500_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The last collection, at exit, would walk all that was imported.
    atexit.register(gc.freeze)
    run_app(build_app(sys.argv[1] if len(sys.argv) > 1 else None))
