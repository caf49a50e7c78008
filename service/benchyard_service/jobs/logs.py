"""A job's live log."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from benchyard.wire.fleet import Report
from benchyard.wire.jobs import FINISHED, JobLog, LogLine
from benchyard_service.database import upsert
from benchyard_service.jobs.tables import JobRow, LogLineRow
from benchyard_service.paging import PageRequest

_KEPT_LINES = 20_000
"""Of each attempt: the last ones, where a failure shows."""
_LINE_BITS = 32


def append_log(session: Session, job: JobRow, report: Report) -> None:
    if not report.lines:
        return
    start = job.attempt << _LINE_BITS
    numbered = enumerate(report.lines, start + report.first_line)
    rows = [{"job_id": job.id, "position": position, "text": text} for position, text in numbered]
    session.execute(upsert(session, LogLineRow).on_conflict_do_nothing(), rows)
    too_old = LogLineRow.position.between(start, start + report.first_line + len(rows) - _KEPT_LINES - 1)
    session.execute(delete(LogLineRow).where(LogLineRow.job_id == job.id, too_old))


def read_log(session: Session, job: JobRow, paging: PageRequest, *, tail: bool = False) -> JobLog:
    """The lines after the cursor; with `tail`, the last of them."""
    query = select(LogLineRow).where(LogLineRow.job_id == job.id, LogLineRow.position > (paging.after or 0))
    order = LogLineRow.position.desc() if tail else LogLineRow.position.asc()
    rows = sorted(session.scalars(query.order_by(order).limit(paging.limit)), key=lambda row: row.position)
    is_all = job.status in FINISHED and (tail or len(rows) < paging.limit)
    return JobLog(
        items=[LogLine(attempt=row.position >> _LINE_BITS, text=row.text) for row in rows],
        next=None if is_all else str(rows[-1].position if rows else paging.after or 0),
    )
