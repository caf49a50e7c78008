"""The `benchyard` command."""

from benchyard.cli import history, jobs
from benchyard.cli.running import new_app, run_app

app = new_app()


@app.callback(no_args_is_help=True)
def benchyard() -> None:
    """Upload and compare NVBench results, and follow a project's history and jobs."""


jobs.register(app)
history.register(app)


def main() -> None:
    run_app(app)
