"""Findings for a terminal."""

from collections.abc import Sequence

from benchyard.cli.history_reports import STYLES, commit_range, sparkline
from benchyard.cli.output import print_table, say
from benchyard.reports.cells import difference_line
from benchyard.units import short
from benchyard.wire.findings import Finding, FindingDetail


def _status(finding: Finding) -> str:
    is_unsure = finding.provisional and finding.status == "open"
    return "provisional" if is_unsure else finding.status.replace("_", " ")


def _commit(finding: Finding) -> str:
    if finding.culprit:
        return f"{short(finding.culprit)} (culprit)"
    return commit_range(finding.last_good, finding.commit, finding.commits_between)


def print_findings(findings: Sequence[Finding]) -> None:
    rows = [
        [one.id, _status(one), one.project, one.branch, _commit(one), f"{one.committed_at:%Y-%m-%d}", one.title]
        for one in findings
    ]
    styles = [STYLES[one.direction] if one.status == "open" else None for one in findings]
    print_table(["Finding", "Status", "Project", "Branch", "Commit", "Date", "What"], rows, styles)


def print_finding(finding: FindingDetail) -> None:
    say(finding.title, f"bold {STYLES[finding.direction]}")
    say(
        f"{finding.id} is {_status(finding)}, on {finding.branch} at {_commit(finding)} {finding.subject or ''}".strip()
    )
    if finding.sparkline:
        say(sparkline(finding.sparkline.values))
    for difference in finding.environment:
        say(f"{difference_line(difference)} That may be the cause.", "yellow")
    print()
    for group in finding.groups:
        say(f"{group.program}/{group.benchmark} on {group.device or 'the CPU'}: {group.description}")
    print()
    rows = [
        [f"{event.at:%Y-%m-%d %H:%M}", event.by or "", event.action, " ".join(filter(None, (event.note, event.link)))]
        for event in finding.events
    ]
    print_table(["When", "Who", "What", "Note"], rows)
    say(finding.url)
