"""The record of what happened to a finding."""

from sqlalchemy.orm import Session

from benchyard.wire.findings import FindingStatus
from benchyard_service.history.tables import FindingEventRow, FindingRow
from benchyard_service.schema import now

CLOSED: tuple[FindingStatus, ...] = ("resolved", "withdrawn", "merged")


def note_event(
    session: Session,
    finding: FindingRow,
    action: str,
    note: str | None = None,
    *,
    by: str | None = None,
    link: str | None = None,
) -> None:
    session.add(FindingEventRow(finding=finding, at=now(), by=by, action=action, note=note, link=link))


def set_status(session: Session, finding: FindingRow, status: FindingStatus, note: str | None = None) -> None:
    """For what the server decides by itself."""
    if status != finding.status:
        note_event(session, finding, status if status in CLOSED else "reopened", note)
        finding.status = status
