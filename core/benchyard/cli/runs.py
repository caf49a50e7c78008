"""`benchyard runs`, `export` and `project`."""

import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from benchyard.cli.options import JsonOption, ProjectOption, ServerOption, TokenOption
from benchyard.cli.output import print_table, say
from benchyard.errors import InvalidInputError
from benchyard.wire.common import Page
from benchyard.wire.projects import ProjectSettings
from benchyard.wire.runs import Run


def register(app: typer.Typer) -> None:
    for command in (runs, export, project):
        app.command()(command)


def runs(
    project: ProjectOption = None,
    suite: str | None = None,
    branch: str | None = None,
    commit: Annotated[str | None, typer.Option(help="A commit or its prefix.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    as_json: JsonOption = False,
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """List runs, newest upload first."""
    from benchyard.client import Client

    with Client(server, token) as client:
        found = list(itertools.islice(client.runs(project=project, suite=suite, branch=branch, commit=commit), limit))
    if as_json:
        print(Page[Run](items=found).model_dump_json(indent=2))
    else:
        print_table(["Run", "Uploaded", "Project", "Suite", "Branch", "Commit", "GPU", "States"], map(_run_row, found))


def _run_row(run: Run) -> list[str]:
    commit = (run.commit or "")[:10] + (" (dirty)" if run.dirty else "")
    where = [run.project, run.suite, run.branch or "", commit, ", ".join(run.gpus)]
    return [run.id, f"{run.uploaded_at:%Y-%m-%d %H:%M}", *where, str(run.states)]


def export(
    run_id: Annotated[str, typer.Argument(metavar="RUN")],
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """Write a run's JSON files and sidecars, as NVBench's own tools read them."""
    from benchyard.client import Client

    with Client(server, token) as client:
        client.export(run_id, folder)
    say(f"Wrote run {run_id} to {folder}.")


def project(
    name: str,
    default_branch: str | None = None,
    public: Annotated[bool | None, typer.Option("--public/--private", help="Readable without a token.")] = None,
    repository_url: Annotated[str | None, typer.Option(help="The forge's page, for links to commits.")] = None,
    min_change: Annotated[float | None, typer.Option(help="The least change to report, as a fraction.")] = None,
    same_margin: Annotated[float | None, typer.Option(help="The change that `same` rules out.")] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN=MIN_CHANGE[,SAME_MARGIN]", help="Replaces all rules; may repeat, or be empty."),
    ] = None,
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """Print a project's settings, after changing those that are given."""
    changes = {
        key: value for key, value in locals().items() if key in ProjectSettings.model_fields and value is not None
    }
    if threshold:
        changes["thresholds"] = [_threshold_rule(rule) for rule in threshold if rule]

    from benchyard.client import Client

    with Client(server, token) as client:
        found = client.change_project(name, **changes) if changes else client.project(name)
    print(found.settings.model_dump_json(indent=2))


def _threshold_rule(rule: str) -> dict[str, Any]:
    pattern, equals, numbers = rule.rpartition("=")
    if not equals:
        raise InvalidInputError(f"The threshold {rule!r} should look like 'host_*=0.05'.")
    min_change, _, same_margin = numbers.partition(",")
    return {"pattern": pattern, "min_change": min_change or None, "same_margin": same_margin or None}
