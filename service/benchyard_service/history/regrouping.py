"""Gathers the changes of a commit into one finding, which follows its changes when they move."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from benchyard.comparison.tables import Catalog
from benchyard.units import short
from benchyard_service.history.events import note_event, set_status
from benchyard_service.history.survey import Survey
from benchyard_service.history.tables import ChangeRow, FindingRow, InvestigationRow
from benchyard_service.history.timeline import Line
from benchyard_service.projects.tables import CommitRow
from benchyard_service.schema import new_id, now

_FAINT_SLACK = 2


def regroup(session: Session, survey: Survey, changes: Sequence[ChangeRow], catalog: Catalog) -> set[FindingRow]:
    """`changes` are all those at walked commits. Returns the findings that gained or lost any, or moved."""
    line = survey.line
    findings = {row.finding for row in changes if row.finding}
    in_view = {one for one in findings if one.commit in line.places or one.commit in survey.abandoned}
    # A change whose span reaches out of view may belong to a finding out there.
    movable = [row for row in changes if row.finding is None or row.finding in in_view or row.last_good in line.places]
    groups = _by_commit(line, movable, catalog)
    claims = _claims(groups, in_view)
    touched = set[FindingRow]()
    for commit, rows in groups.items():
        claimants = sorted(claims[commit], key=lambda one: (one.triaged_as == "open", not one.told, one.id))
        finding = claimants[0] if claimants else _find_or_open(session, line, commit, rows, findings | touched)
        for other in claimants[1:]:
            _merge(session, other, finding)
        if finding.commit != commit:
            _move(session, line, finding, commit)
            touched.add(finding)
        for row in rows:
            if row.finding is not finding:
                touched |= {finding, row.finding or finding}
                row.finding = finding
    return touched


def _claims(groups: dict[str, list[ChangeRow]], findings: set[FindingRow]) -> defaultdict[str, list[FindingRow]]:
    """Each finding lays claim to the commit that now has the greatest part of its changes."""
    weights: dict[FindingRow, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for commit, rows in groups.items():
        for row in rows:
            if row.finding and row.finding in findings:
                weights[row.finding][commit] += row.size**2
    claims = defaultdict(list)
    for finding, at_commit in weights.items():
        claims[max(at_commit, key=at_commit.__getitem__)].append(finding)
    return claims


def _by_commit(line: Line, changes: Sequence[ChangeRow], catalog: Catalog) -> dict[str, list[ChangeRow]]:
    """A change that spans several commits goes with a better placed one of its benchmark in that span.

    So a GPU model that is measured only nightly adds to the finding of one that is measured at every commit.
    """
    anchors: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    sure, groups = set[int](), defaultdict(list)
    for row in sorted(changes, key=lambda row: (row.faint, row.commits_between, -row.size)):
        series, place = catalog[row.series_id], line.places[row.commit]
        of_benchmark = anchors[series.program, series.benchmark, row.direction]
        slack = _FAINT_SLACK * row.faint
        span = range(place - slack, place + row.commits_between + slack + 1)
        near = [anchor for anchor in of_benchmark | (sure if row.faint else set()) if anchor in span]
        anchor = min(near, key=lambda anchor: (anchor not in of_benchmark, abs(anchor - place)), default=place)
        anchor = place if place in near else anchor
        of_benchmark.add(anchor)
        if not row.faint:
            sure.add(anchor)
        groups[anchor].append(row)
    return {line.points[place].sha: groups[place] for place in sorted(groups, reverse=True)}


def _find_or_open(
    session: Session, line: Line, commit: str, rows: Sequence[ChangeRow], taken: set[FindingRow]
) -> FindingRow:
    """A finding that has no changes left comes back to life, so that it is not told or triaged again."""
    own = (FindingRow.project_id == line.project.id, FindingRow.branch == line.branch, FindingRow.status != "merged")
    earlier = session.scalars(select(FindingRow).where(*own, FindingRow.commit == commit).order_by(FindingRow.id)).all()
    if finding := next((one for one in (*earlier, *_rebased(session, line, commit)) if one not in taken), None):
        return finding
    # What splits off a finding has been told and triaged with it.
    parent = next((row.finding for row in rows if row.finding), None)
    triaged_as = parent.triaged_as if parent else "open"
    finding = FindingRow(
        public_id=new_id("g"),
        project_id=line.project.id,
        branch=line.branch,
        last_good=rows[0].last_good,
        commit=commit,
        ordered_at=rows[0].ordered_at,
        found_at=now(),
        status=triaged_as,
        triaged_as=triaged_as,
        direction=rows[0].direction,
        score=0,
        provisional=True,
        summary={},
        told=list(parent.told) if parent else [],
        has_news=True,
    )
    session.add(finding)
    note_event(session, finding, "found", f"Split from {parent.public_id}." if parent else None)
    return finding


def _rebased(session: Session, line: Line, commit: str) -> list[FindingRow]:
    """The withdrawn findings of commits that had this one's subject, and have left the branch."""
    subject = select(CommitRow.subject).where(CommitRow.project_id == line.project.id, CommitRow.sha == commit)
    query = (
        select(FindingRow)
        .join(CommitRow, (CommitRow.project_id == FindingRow.project_id) & (CommitRow.sha == FindingRow.commit))
        .where(FindingRow.project_id == line.project.id, FindingRow.status == "withdrawn")
        .where(FindingRow.branch == line.branch, FindingRow.ordered_at >= line.points[-1].ordered_at)
        .where(CommitRow.subject == subject.correlate(None).scalar_subquery())
    )
    return [finding for finding in session.scalars(query) if finding.commit not in line.places]


def _move(session: Session, line: Line, finding: FindingRow, commit: str) -> None:
    note_event(session, finding, "moved", f"From {short(finding.commit)} to {short(commit)}.")
    if finding.commit not in line.places:
        # It was rebased, and its culprit with it.
        finding.culprit = None
    finding.commit, finding.confirmed = commit, finding.confirmed or None


def _merge(session: Session, finding: FindingRow, into: FindingRow) -> None:
    finding.merged_into = into.public_id
    set_status(session, finding, "merged", f"Into {into.public_id}.")
    into.told = sorted({*into.told, *finding.told})
    into.culprit = into.culprit or finding.culprit
    into.confirmed = finding.confirmed or into.confirmed
    earlier = FindingRow.merged_into == finding.public_id
    session.execute(update(FindingRow).where(earlier).values(merged_into=into.public_id))
    session.execute(update(InvestigationRow).filter_by(finding_id=finding.id).values(finding_id=into.id))
