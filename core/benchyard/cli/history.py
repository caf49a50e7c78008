"""`benchyard history`. Heavy imports wait until a command runs, so that the others start fast."""

from typing import Annotated

import typer

from benchyard.cli import findings, notifications
from benchyard.cli.calls import Many, call, connect, group, segment, show, show_list
from benchyard.cli.options import JsonOption, ProjectOption, ServerOption, TokenOption
from benchyard.cli.output import say
from benchyard.cli.series_options import SeriesOptions, with_series_options
from benchyard.errors import InvalidInputError
from benchyard.wire.common import Page

history_app = group("show")
Limit = Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")]
Commits = Annotated[int, typer.Option(help="How many of the newest measured commits.")]
RunId = Annotated[str, typer.Argument(metavar="RUN")]


def register(app: typer.Typer) -> None:
    app.add_typer(history_app, name="history", help="Follow series along a branch.")
    app.add_typer(findings.app, name="findings", help="List and triage findings.")
    app.add_typer(notifications.app, name="notify", help="Say where messages go, and see how they fared.")


@history_app.command("show")
@with_series_options
def show_history(
    series: SeriesOptions,
    metric: Annotated[str, typer.Option(help="time, batch_time, cpu_time, bandwidth, item_rate or cycles.")] = "time",
    commits: Commits = 30,
    limit: Limit = 100,
) -> None:
    """Show a line for each series, or a line for each commit where the filters leave one series. The default."""
    from benchyard.cli.history_reports import print_history
    from benchyard.wire.history import History

    show(series.get(History, "history", metric=metric, commits=commits, limit=limit), print_history, series.as_json)


@history_app.command()
@with_series_options
def changes(
    series: SeriesOptions,
    direction: Annotated[str | None, typer.Option(help="regression or improvement.")] = None,
    finding: Annotated[str | None, typer.Option(help="Only this finding's, the largest first.")] = None,
    limit: Limit = 100,
) -> None:
    """List steps, the newest commit first."""
    from benchyard.cli.history_reports import print_changes
    from benchyard.wire.history import Change

    page = series.get(Page[Change], "changes", direction=direction, finding=finding, limit=limit)
    show_list(page, print_changes, "steps", series.as_json)


@history_app.command()
@with_series_options
def drift(
    series: SeriesOptions,
    tag: Annotated[str | None, typer.Argument(metavar="[TAG]", help="By default, the last release.")] = None,
    commits: Commits = 60,
) -> None:
    """Show how far each suite and benchmark has moved since a release."""
    from benchyard.cli.history_reports import print_drifts
    from benchyard.wire.history import Drift

    show_list(series.get(Page[Drift], "drift", tag=tag, commits=commits), print_drifts, "results", series.as_json)


@history_app.command()
@with_series_options
def noise(
    series: SeriesOptions,
    change: Annotated[float, typer.Option(help="The change to be shown, as a fraction.")] = 0.02,
    limit: Limit = 100,
) -> None:
    """Rank the states that are too noisy to show a change, and say why."""
    from benchyard.cli.history_reports import print_noise
    from benchyard.wire.history import NoiseReport

    show(series.get(NoiseReport, "noise", change=change, limit=limit), print_noise, series.as_json)


@history_app.command()
def exclude(
    run_id: RunId,
    reason: Annotated[str, typer.Option(help="Kept with the run.")] = "excluded",
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """Take a bad run out of every history and baseline."""
    from benchyard.wire.runs import Exclusion

    with connect(server, token) as connection:
        connection.request("PUT", f"/api/v1/runs/{segment(run_id)}/exclusion", json=Exclusion(reason=reason))
    say(f"Excluded {run_id}.")


@history_app.command()
def include(run_id: RunId, server: ServerOption = None, token: TokenOption = None) -> None:
    """Bring an excluded run back."""
    with connect(server, token) as connection:
        connection.request("DELETE", f"/api/v1/runs/{segment(run_id)}/exclusion")
    say(f"Brought {run_id} back.")


Renamed = tuple[str, str] | None


@history_app.command()
def join(
    project: ProjectOption = None,
    suite: Annotated[str | None, typer.Option(help="Only this suite.")] = None,
    program: Annotated[Renamed, typer.Option(metavar="OLD NEW", help="The same name twice narrows the join.")] = None,
    benchmark: Annotated[Renamed, typer.Option(metavar="OLD NEW", help="Likewise.")] = None,
    axis: Annotated[Many, typer.Option(metavar="OLD=NEW", help="A renamed axis; repeats.")] = None,
    value: Annotated[Many, typer.Option(metavar="OLD=NEW", help="A renamed text value of an axis; repeats.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the series.")] = False,
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """Continue the history of renamed series under their new names."""
    from benchyard.units import counted
    from benchyard.wire.history import Join, JoinRequest

    request = JoinRequest.model_validate(
        {
            "project": project or "default",
            "suite": suite,
            "program": program and {"old": program[0], "new": program[1]},
            "benchmark": benchmark and {"old": benchmark[0], "new": benchmark[1]},
            "axes": [_rename(text) for text in axis or ()],
            "values": [_rename(text) for text in value or ()],
            "dry_run": dry_run,
        }
    )
    made = call(server, token, Join, "POST", "/api/v1/joins", body=request)
    what = f"{counted(made.series, 'state')}: {made.description}"
    say(f"Would join {what}." if dry_run else f"Joined {what}. To undo it: benchyard history unjoin {made.id}")


def _rename(text: str) -> dict[str, str]:
    old, equals, new = text.partition("=")
    if not equals:
        raise InvalidInputError(f"The rename {text!r} should look like OLD=NEW.")
    return {"old": old, "new": new}


@history_app.command()
def joins(
    project: ProjectOption = None, as_json: JsonOption = False, server: ServerOption = None, token: TokenOption = None
) -> None:
    """List the joins."""
    from benchyard.cli.history_reports import print_joins
    from benchyard.wire.history import Join

    with connect(server, token) as connection:
        found = list(connection.items(Page[Join], "/api/v1/joins", {"project": project}))
    show_list(Page[Join](items=found), print_joins, "joins", as_json)


@history_app.command()
def unjoin(
    join_id: Annotated[str, typer.Argument(metavar="JOIN")], server: ServerOption = None, token: TokenOption = None
) -> None:
    """Part the series of a join again."""
    with connect(server, token) as connection:
        connection.request("DELETE", f"/api/v1/joins/{segment(join_id)}", attempts=1)
    say(f"Undid {join_id}.")


@history_app.command()
def settings(
    project: ProjectOption = None,
    branch: Annotated[
        Many, typer.Option(help="A glob of further branches with findings; repeats. Replaces all.")
    ] = None,
    recent_days: Annotated[int | None, typer.Option(help="Older commits bring no message and no job.")] = None,
    investigate: Annotated[bool | None, typer.Option(help="Confirm and bisect each new regression.")] = None,
    daily_gpu_seconds: Annotated[int | None, typer.Option(help="What those jobs may use in a UTC day.")] = None,
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """Print a project's settings for findings, after changing those that are given."""
    from benchyard.wire.history import HistorySettings

    given = {
        "branches": None if branch is None else [glob for glob in branch if glob],
        "recent_days": recent_days,
        "investigate": investigate,
        "daily_gpu_seconds": daily_gpu_seconds,
    }
    wanted = HistorySettings.model_validate({name: value for name, value in given.items() if value is not None})
    method, body = ("PATCH", wanted) if wanted.model_fields_set else ("GET", None)
    found = call(server, token, HistorySettings, method, "/api/v1/history/settings", {"project": project}, body)
    print(found.model_dump_json(indent=2))
