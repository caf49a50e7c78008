"""The two sides that `/compare?job=ID` stands for."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from benchyard.errors import NotFoundError
from benchyard_service.access.permissions import Access
from benchyard_service.compare.selection import JobSides
from benchyard_service.runs.tables import RunRow


def job_sides(session: Session, access: Access, job_id: str) -> JobSides:
    query = select(RunRow).where(RunRow.origin_job == job_id, access.may_read(RunRow.project_id)).order_by(RunRow.id)
    runs = session.scalars(query).all()
    ref, cmp = ([run for run in runs if run.origin_side == side] for side in ("ref", "cmp"))
    if not (ref and cmp):
        raise NotFoundError(f"No job {job_id} has measured both sides.")
    return JobSides(ref, cmp, looks=max(len(ref), len(cmp)))
