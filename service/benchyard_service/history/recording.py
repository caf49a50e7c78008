"""Brings the stored changes of a branch into line with a survey."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard.wire.findings import Sparkline
from benchyard_service.database import in_batches
from benchyard_service.history.recovery import trace_recoveries
from benchyard_service.history.regrouping import regroup
from benchyard_service.history.summaries import summarise
from benchyard_service.history.survey import Detected, Survey
from benchyard_service.history.tables import ChangeRow, FindingRow
from benchyard_service.history.timeline import Line, SeriesBook

_FURTHEST_MOVE = 8
"""Measured commits by which a step may move and still be the same one."""
_WORTH_REWRITING = 0.0005
_PLACE_FIELDS = ("last_good", "commit", "ordered_at", "commits_between", "provisional", "faint", "environment")
_LEVEL_FIELDS = ("before", "after", "low", "high")


def record_survey(session: Session, survey: Survey) -> None:
    """The caller holds the project's lock."""
    line, book = survey.line, SeriesBook(session)
    stored = changes_at(session, line.project.id, line.branch, [*line.places, *survey.abandoned])
    book.learn([*(row.series_id for row in stored), *(step.row.series_id for step in survey.steps)])
    rows, edited, sparklines = _update_or_add(session, survey, stored)
    gone = {row for row in stored if row not in sparklines and _was_examined(survey, book, row)}
    standing = [row for row in rows if row not in gone]
    touched = {row.finding for row in (*edited, *gone) if row.finding}
    for row in gone:
        session.delete(row)
    session.flush()
    recovering = trace_recoveries(session, line, {row.series_id for row in (*edited, *gone)})
    touched |= {row.finding for row in recovering if row.finding}
    touched |= regroup(session, survey, standing, book.catalog)
    session.flush()
    for finding in sorted(touched, key=lambda finding: finding.id):
        summarise(session, line, book, finding)
    _redraw_sparklines(book, sparklines)


def changes_at(session: Session, project_id: int, branch: str, commits: Iterable[str]) -> list[ChangeRow]:
    query = select(ChangeRow).where(ChangeRow.project_id == project_id)
    batches = (session.scalars(query.where(ChangeRow.commit.in_(batch))) for batch in in_batches(commits))
    return sorted((row for batch in batches for row in batch if row.branch == branch), key=lambda row: row.id)


def _update_or_add(
    session: Session, survey: Survey, stored: Sequence[ChangeRow]
) -> tuple[list[ChangeRow], list[ChangeRow], dict[ChangeRow, Sparkline]]:
    """All the rows, those that were written to, and a sparkline for each that the survey found."""
    rows, edited, sparklines = list(stored), [], {}
    known = _recognise(survey, stored)
    for step in survey.steps:
        row = known.get(step.row, step.row)
        sparklines[row] = step.sparkline
        if row is step.row:
            session.add(row)
            rows.append(row)
        elif _is_as_good(row, step.row):
            continue
        for name in (*_PLACE_FIELDS, *_LEVEL_FIELDS):
            setattr(row, name, getattr(step.row, name))
        edited.append(row)
    return rows, edited, sparklines


def _is_as_good(old: ChangeRow, new: ChangeRow) -> bool:
    """Every run nudges the levels, which is not worth rewriting thousands of rows for."""
    moves = (old.change - new.change, old.low - new.low, old.high - new.high, old.before / new.before - 1)
    in_place = all(getattr(old, name) == getattr(new, name) for name in _PLACE_FIELDS)
    return in_place and max(map(abs, moves)) < _WORTH_REWRITING


def _recognise(survey: Survey, stored: Sequence[ChangeRow]) -> dict[ChangeRow, ChangeRow]:
    """The stored change that each step is, perhaps moved. The nearest pair up first."""
    alike = defaultdict(list)
    for row in stored:
        alike[row.series_id, row.direction].append(row)
    pairs = [
        (distance, step.row, old)
        for step in survey.steps
        for old in alike[step.row.series_id, step.row.direction]
        if (old.commit == step.row.commit or (old.series_id, old.commit) not in survey.in_context)
        and (distance := _distance(survey.line, old, step)) is not None
    ]
    known: dict[ChangeRow, ChangeRow] = {}
    taken = set[ChangeRow]()
    for _, new, old in sorted(pairs, key=lambda pair: pair[0]):
        if new not in known and old not in taken:
            known[new] = old
            taken.add(old)
    return known


def _distance(line: Line, old: ChangeRow, step: Detected) -> tuple[float, float] | None:
    new, unlike = step.row, abs(math.log(old.size / step.row.size))
    is_similar = unlike < math.log(2)
    if old.commit not in line.places:
        # Its commit was rebased, and this may be what became of it.
        return (math.inf, unlike) if is_similar else None
    if old.commit == new.commit:
        return -1, unlike
    (old_first, old_last), (new_first, new_last) = (
        (line.places[row.commit], line.places[row.commit] + row.commits_between) for row in (old, new)
    )
    gap = max(old_first - new_last, new_first - old_last, 0)
    return (gap, unlike) if gap == 0 or (is_similar and gap <= _FURTHEST_MOVE * step.spacing) else None


def _was_examined(survey: Survey, book: SeriesBook, row: ChangeRow) -> bool:
    if row.commit in survey.abandoned:
        return True
    series, place = book.catalog[row.series_id], survey.line.places[row.commit]
    return any(block.examined(row.series_id, series, place) for block in survey.blocks)


def _redraw_sparklines(book: SeriesBook, sparklines: dict[ChangeRow, Sparkline]) -> None:
    for row, sparkline in sparklines.items():
        finding: FindingRow | None = row.finding
        if finding and finding.summary["groups"][0]["series"] == book.catalog[row.series_id].id:
            finding.summary = finding.summary | {"sparkline": sparkline.model_dump()}
