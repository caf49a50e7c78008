"""Finds or makes the series of a run's states."""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard.comparison.tables import Series
from benchyard.errors import NotFoundError
from benchyard.nvbench.records import gpu_model
from benchyard.stats.arrays import Indices
from benchyard_service.access.permissions import Access
from benchyard_service.bulk import among, insert_rows
from benchyard_service.database import in_batches
from benchyard_service.runs.tables import SeriesRow

_SERIES_FIELDS = Series.__struct_fields__[1:]


def series_id(project_id: int, series: Series) -> str:
    """Stored, so the parts and their encoding are fixed."""
    where = (series.suite, series.config, series.program, series.benchmark)
    identity = (project_id, *where, series.axes_key, series.occurrence, gpu_model(series.device), series.slot)
    return "s" + hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:24]


def ensure_series(session: Session, project_id: int, wanted: Sequence[Series]) -> Indices:
    """The row id of each. The caller holds the project's lock."""
    ids = [series_id(project_id, series) for series in wanted]
    numbers = _numbers(session, ids)
    new = {public_id: series for public_id, series in zip(ids, wanted, strict=True) if public_id not in numbers}
    for batch in in_batches(new.items()):
        rows = [
            {"public_id": public_id, "project_id": project_id}
            | {name: getattr(series, name) for name in _SERIES_FIELDS}
            for public_id, series in batch
        ]
        insert_rows(session, SeriesRow, rows)
    numbers |= _numbers(session, new)
    return np.array([numbers[public_id] for public_id in ids], dtype=np.intp)


def _numbers(session: Session, ids: Iterable[str]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for batch in in_batches(ids):
        rows = session.connection().execute(
            select(SeriesRow.public_id, SeriesRow.id).where(among(session, SeriesRow.public_id, batch))
        )
        numbers.update(rows.all())
    return numbers


def find_series(session: Session, access: Access, public_id: str) -> SeriesRow:
    row = session.scalar(
        select(SeriesRow).where(SeriesRow.public_id == public_id, access.may_read(SeriesRow.project_id))
    )
    if row is None:
        raise NotFoundError(f"There is no series {public_id!r}.")
    return row


def renames(session: Session) -> dict[int, int]:
    """Each joined series' id, and that of the series which continues it."""
    rows = session.execute(select(SeriesRow.id, SeriesRow.joined_to).where(SeriesRow.joined_to > 0))
    return {old: new for old, new in rows if new is not None}
