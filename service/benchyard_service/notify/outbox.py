"""Messages are queued in the transaction that gives cause for them, so that none is lost or queued twice."""

from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from benchyard.errors import ConflictError, NotFoundError
from benchyard.wire.common import Page
from benchyard.wire.notifications import Delivery, DeliveryStatus
from benchyard_service.access.permissions import Access
from benchyard_service.notify import slack, webhook
from benchyard_service.notify.tables import DeliveryRow, Form, TargetRow
from benchyard_service.notify.targets import managed_by
from benchyard_service.paging import PageRequest
from benchyard_service.schema import new_id, now

_SAME_NAME = ("event", "subject", "status", "attempts", "error", "created_at", "next_attempt_at", "delivered_at")


def enqueue(
    session: Session, target: TargetRow, event: str, subject: str, body: dict[str, Any], form: Form = "post"
) -> DeliveryRow:
    if form in ("comment", "status"):
        # These replace what stands on GitHub, so an older one must never arrive after a newer one.
        older = delete(DeliveryRow).filter_by(target_id=target.id, subject=subject, form=form)
        session.execute(older.where(DeliveryRow.status != "delivered"))
    delivery = DeliveryRow(public_id=new_id("m"), target=target, event=event, subject=subject, form=form, body=body)
    delivery.status, delivery.attempts, delivery.created_at, delivery.next_attempt_at = "pending", 0, now(), now()
    session.add(delivery)
    return delivery


def enqueue_test(session: Session, target: TargetRow) -> DeliveryRow:
    """GitHub is only asked for the repository, which posts nothing."""
    project = target.project.name
    if target.kind == "github":
        return enqueue(session, target, "test", project, {}, "check")
    body = slack.test_message(project) if target.kind == "slack" else webhook.message("test", {"project": project})
    return enqueue(session, target, "test", project, body)


def list_deliveries(
    session: Session, access: Access, project: str | None, status: DeliveryStatus | None, paging: PageRequest
) -> Page[Delivery]:
    """Newest first."""
    query = select(DeliveryRow).join(TargetRow).where(*managed_by(access))
    if project:
        query = query.where(TargetRow.project_id == access.project(session, project).id)
    if status:
        query = query.where(DeliveryRow.status == status)
    if paging.after is not None:
        query = query.where(DeliveryRow.id < paging.after)
    rows = session.scalars(query.order_by(DeliveryRow.id.desc()).limit(paging.limit + 1)).all()
    return paging.page(rows, lambda delivery: delivery.id, describe_delivery)


def find_delivery(session: Session, access: Access, delivery_id: str) -> DeliveryRow:
    query = select(DeliveryRow).join(TargetRow).where(DeliveryRow.public_id == delivery_id, *managed_by(access))
    if (delivery := session.scalar(query)) is None:
        raise NotFoundError(f"There is no delivery {delivery_id!r}.")
    return delivery


def retry_delivery(session: Session, access: Access, delivery_id: str) -> DeliveryRow:
    delivery = find_delivery(session, access, delivery_id)
    session.refresh(delivery, with_for_update=True)
    if delivery.status == "delivered":
        raise ConflictError(f"The message {delivery_id} has been delivered.")
    delivery.status, delivery.next_attempt_at = "pending", now()
    return delivery


def describe_delivery(delivery: DeliveryRow) -> Delivery:
    target = delivery.target
    where = {"project": target.project.name, "target": target.public_id, "target_name": target.name}
    fields = {name: getattr(delivery, name) for name in _SAME_NAME}
    return Delivery(id=delivery.public_id, kind=target.kind, **where, **fields)
