"""Finds the changes whose old level has come back."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard_service.database import in_batches
from benchyard_service.history.tables import ChangeRow
from benchyard_service.history.timeline import Line

_NEAR_ENOUGH = 0.01


def trace_recoveries(session: Session, line: Line, series: Iterable[int]) -> list[ChangeRow]:
    """Sets `recovered_at` and `restores` in these series, and returns the changes that this altered."""
    query = select(ChangeRow).where(ChangeRow.branch == line.branch)
    of_series = defaultdict(list)
    for batch in in_batches(series):
        for row in session.scalars(query.where(ChangeRow.series_id.in_(batch))):
            of_series[row.series_id].append(row)
    return [row for rows in of_series.values() for row in follow_recoveries(line, rows)]


def follow_recoveries(line: Line, rows: Sequence[ChangeRow]) -> list[ChangeRow]:
    """`rows` are of one series. Those beyond the walked commits are older, and what they did to each other stands."""
    before = {row: (row.recovered_at, row.restores) for row in rows}
    walked = sorted((row for row in rows if row.commit in line.places), key=lambda row: -line.places[row.commit])
    beyond = [row for row in rows if row.commit not in line.places]
    settled_at = {row.commit for row in beyond}
    waiting = [row for row in beyond if row.recovered_at not in settled_at]
    for row in (*waiting, *walked):
        row.recovered_at = None
    for later in walked:
        left = {row: _remainder(row, later) for row in waiting if row.direction != later.direction}
        undone = [row for row, rest in left.items() if rest < 1]
        later.restores = any(abs(rest) < 1 for rest in left.values())
        # One fast run closes nothing.
        for row in () if later.provisional else undone:
            row.recovered_at = later.commit
            waiting.remove(row)
        waiting.append(later)
    return [row for row in rows if before[row] != (row.recovered_at, row.restores)]


def _remainder(earlier: ChangeRow, later: ChangeRow) -> float:
    """What `later` leaves of `earlier`, in units of what may be overlooked. Negative where it goes beyond."""
    left = math.log(later.after / earlier.before) * (1 if earlier.direction == "regression" else -1)
    doubt = math.hypot(*(math.log((1 + row.high) / (1 + row.change)) for row in (earlier, later)))
    return left / min(earlier.size / 2, max(_NEAR_ENOUGH, doubt))
