"""Workers come, beat, drain and go."""

from datetime import timedelta

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from benchyard.errors import ForbiddenError, NotFoundError
from benchyard.wire.fleet import Offer
from benchyard_service.access.permissions import Access
from benchyard_service.database import upsert
from benchyard_service.jobs.tables import WorkerRow, WorkerSuiteRow
from benchyard_service.schema import now

_REMEMBERED = timedelta(days=1)


def register(session: Session, access: Access, worker_id: str, offer: Offer, lease: timedelta) -> None:
    names = sorted({suite.project for suite in offer.suites})
    projects = {name: access.project_to_write(session, name).id for name in names}
    fields = {"name": offer.name, "version": offer.version, "labels": offer.labels}
    fields_now = {"seen_at": now(), "online_until": now() + lease}
    new = upsert(session, WorkerRow).values(
        public_id=worker_id, token_id=access.token_id, draining=False, card_records=[], **fields, **fields_now
    )
    session.execute(new.on_conflict_do_nothing())
    worker = own_worker(session, access, worker_id, locked=True)
    for name, value in (fields | fields_now).items():
        setattr(worker, name, value)
    worker.card_records = [card.model_dump() for card in offer.cards]
    offered = {(projects[suite.project], suite.suite): suite.builds_commits for suite in offer.suites}
    if offered != {(row.project_id, row.suite): row.builds_commits for row in worker.suites}:
        worker.suites.clear()
        session.flush()
        worker.suites = [
            WorkerSuiteRow(project_id=project_id, suite=suite, builds_commits=builds)
            for (project_id, suite), builds in offered.items()
        ]


def own_worker(session: Session, access: Access, worker_id: str, *, locked: bool = False) -> WorkerRow:
    query = select(WorkerRow).where(WorkerRow.public_id == worker_id)
    worker = session.scalar(query.with_for_update(key_share=True) if locked else query)
    if worker and worker.token_id == access.token_id:
        return worker
    if session.scalar(visible_workers(access).where(WorkerRow.public_id == worker_id)):
        raise ForbiddenError("That worker registered with another token.")
    raise NotFoundError(f"No worker {worker_id!r} is registered.")


def visible_workers(access: Access) -> Select[WorkerRow]:
    return select(WorkerRow).where(WorkerRow.suites.any(access.may_read(WorkerSuiteRow.project_id)))


def drain(session: Session, access: Access, worker_id: str) -> WorkerRow:
    """The worker finishes the jobs that it has, and exits."""
    worker = session.scalar(visible_workers(access).where(WorkerRow.public_id == worker_id))
    if worker is None:
        raise NotFoundError(f"There is no worker {worker_id!r}.")
    for offer in worker.suites:
        access.check_writes_to(offer.project.name)
    worker.draining = True
    return worker


def forget_departed(session: Session) -> None:
    session.execute(delete(WorkerRow).where(WorkerRow.online_until < now() - _REMEMBERED))
