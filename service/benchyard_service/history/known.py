"""The steps on record that lie between a comparison's two sides."""

from collections.abc import Mapping, Sequence

from sqlalchemy.orm import Session

from benchyard.comparison.engine import KnownChange
from benchyard_service.runs.tables import RunRow


def known_changes(session: Session, ref: Sequence[RunRow], cmp: Sequence[RunRow]) -> Mapping[int, KnownChange]:
    """By `SeriesRow.id`."""
    return {}
