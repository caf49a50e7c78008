"""The runs chosen for a side, and how to choose the newest measurement of each series."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from sqlalchemy import SQLColumnExpression, select
from sqlalchemy.orm import Session

from benchyard.comparison.tables import ABSENT, SideTables
from benchyard.stats.arrays import Flags, Indices
from benchyard_service.database import in_batches
from benchyard_service.projects.lineage import Point
from benchyard_service.runs.loading import load_tables
from benchyard_service.runs.tables import RunRow

FURTHEST_COMMITS = 1000
"""How far back a branch or a baseline looks for a series."""


@dataclass(frozen=True)
class Selection:
    selector: str | None
    description: str
    runs: Sequence[RunRow]
    """Oldest first."""
    named_directly: bool = False
    commits_back: int | None = None
    only: dict[int, Flags] = field(default_factory=dict)
    """For a run, by its row id, the states that count where not all do."""
    notes: Sequence[str] = ()

    def tables(self, session: Session, base_url: str | None) -> SideTables:
        tables = [
            replace(table, series=np.where(self.only[run.id], table.series, ABSENT)) if run.id in self.only else table
            for run, table in zip(self.runs, load_tables(session, self.runs, base_url), strict=True)
        ]
        return SideTables(self.selector, self.description, tables, self.named_directly, self.commits_back)


class JobSides(NamedTuple):
    ref: Sequence[RunRow]
    cmp: Sequence[RunRow]
    """Both in the order of their rounds."""
    looks: int


def runs_along(
    session: Session, points: Iterable[Point], *conditions: SQLColumnExpression[bool]
) -> Iterator[tuple[int, list[RunRow]]]:
    """For each point that has such runs, its distance along the lineage and the runs, oldest first."""
    for batch in in_batches(enumerate(itertools.islice(points, FURTHEST_COMMITS)), 32):
        query = select(RunRow).where(RunRow.point.in_([point.sha for _, point in batch]), *conditions)
        at_point: dict[str, list[RunRow]] = {}
        for run in sorted(session.scalars(query), key=lambda run: run.id):
            at_point.setdefault(run.point, []).append(run)
        yield from ((distance, at_point[point.sha]) for distance, point in batch if point.sha in at_point)


class NewestOfEachSeries:
    """Is offered a commit's runs at a time, newest commit first, and keeps those that bring new series."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.digests: set[str] = set()
        self.covered: Indices = np.array([], np.intp)
        self.runs: list[RunRow] = []
        self.only: dict[int, Flags] = {}

    def offer(self, runs: Sequence[RunRow], among: Indices | None = None) -> bool:
        """Whether any was kept. `among` limits the series that they may bring."""
        runs = [run for run in runs if run.series_digest not in self.digests]
        self.digests.update(run.series_digest for run in runs)
        kept, brought = [], [self.covered]
        for run, table in zip(runs, load_tables(self._session, runs), strict=True):
            new = ~np.isin(table.series, self.covered)
            if among is not None:
                new &= np.isin(table.series, among)
            # A run that holds only a crash still speaks for the newest commit.
            if new.any() or not (self.runs or len(new)):
                kept.append(run)
                brought.append(table.series[new])
                if not new.all():
                    self.only[run.id] = new
        self.covered = np.unique(np.concatenate(brought))
        self.runs[:0] = kept
        return bool(kept)
