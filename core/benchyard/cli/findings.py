"""`benchyard findings`."""

from typing import Annotated, Literal

import typer
from pydantic import BaseModel

from benchyard.cli.calls import Many, call, group, segment, show, show_list
from benchyard.cli.options import JsonOption, ProjectOption, ServerOption, TokenOption
from benchyard.wire.common import Page

app = group("list")
FindingId = Annotated[str, typer.Argument(metavar="FINDING")]


@app.command("list")
def list_findings(
    project: ProjectOption = None,
    branch: Annotated[str | None, typer.Option(help="Only this branch.")] = None,
    status: Annotated[Many, typer.Option(help="A status or all; repeats. By default open and acknowledged.")] = None,
    direction: Annotated[str | None, typer.Option(help="regression or improvement.")] = None,
    order: Annotated[Literal["rank", "newest"], typer.Option(help="By size and breadth, or by commit.")] = "rank",
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")] = 30,
    as_json: JsonOption = False,
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """List the findings that need attention, the gravest first. The default."""
    from benchyard.cli.finding_reports import print_findings
    from benchyard.wire.findings import Finding

    query = {"project": project, "branch": branch, "status": status, "direction": direction, "order": order}
    page = call(server, token, Page[Finding], "GET", "/api/v1/findings", query | {"limit": limit})
    show_list(page, print_findings, "findings", as_json)


@app.command("show")
def show_finding(
    finding_id: FindingId, as_json: JsonOption = False, server: ServerOption = None, token: TokenOption = None
) -> None:
    """Show what changed, and what people and jobs have said about it."""
    _show_after(server, token, finding_id, as_json)


@app.command()
def triage(
    finding_id: FindingId,
    status: Annotated[str | None, typer.Argument(help="acknowledged, expected, not-real or open.")] = None,
    note: Annotated[str | None, typer.Option(help="Why.")] = None,
    link: Annotated[str | None, typer.Option(help="The address of an issue or a fix.")] = None,
    as_json: JsonOption = False,
    server: ServerOption = None,
    token: TokenOption = None,
) -> None:
    """Mark a finding, or only add a note or a link."""
    from benchyard.wire.findings import Triage

    body = Triage.model_validate({"status": status and status.replace("-", "_"), "note": note, "link": link})
    _show_after(server, token, finding_id, as_json, "/triage", body)


@app.command()
def confirm(
    finding_id: FindingId, as_json: JsonOption = False, server: ServerOption = None, token: TokenOption = None
) -> None:
    """Start a compare job of the commits on either side of a finding."""
    from benchyard.wire.findings import InvestigationRequest

    _show_after(server, token, finding_id, as_json, "/jobs", InvestigationRequest(kind="compare"))


@app.command()
def bisect(
    finding_id: FindingId, as_json: JsonOption = False, server: ServerOption = None, token: TokenOption = None
) -> None:
    """Start a bisect job that looks for a finding's culprit."""
    from benchyard.wire.findings import InvestigationRequest

    _show_after(server, token, finding_id, as_json, "/jobs", InvestigationRequest(kind="bisect"))


def _show_after(
    server: str | None,
    token: str | None,
    finding_id: str,
    as_json: bool,
    action: str = "",
    body: BaseModel | None = None,
) -> None:
    from benchyard.cli.finding_reports import print_finding
    from benchyard.wire.findings import FindingDetail

    path = f"/api/v1/findings/{segment(finding_id)}{action}"
    show(call(server, token, FindingDetail, "POST" if action else "GET", path, body=body), print_finding, as_json)
