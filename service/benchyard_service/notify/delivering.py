"""Sends what the outbox holds. A lease on each target lets only one server at a time send to it."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session, undefer

from benchyard.wire.notifications import TargetKind
from benchyard_service.database import Database
from benchyard_service.notify import github, slack, webhook
from benchyard_service.notify.tables import DeliveryRow, TargetRow
from benchyard_service.notify.transport import DEADLINE_SECONDS, DeliveryError, Transport
from benchyard_service.schema import now

RETRY_SECONDS = (5, 30, 120, 600, 1800, 3600, 7200, *[6 * 3600] * 12)
"""About three days in all, which outlasts a weekend's outage."""
LEASE = timedelta(seconds=2 * DEADLINE_SECONDS)
_PACE_SECONDS: dict[TargetKind, float] = {"webhook": 0, "slack": 1, "github": 1}
_SENDERS: dict[TargetKind, Callable[[Transport, DeliveryRow], None]] = {
    "webhook": webhook.send,
    "slack": slack.send,
    "github": github.send,
}
_MOST_ROUNDS = 20

log = logging.getLogger(__name__)


def deliver_due(database: Database) -> None:
    """Targets take turns, a message each, so that a slow one does not hold the others up for long."""
    for _ in range(_MOST_ROUNDS):
        ready = select(TargetRow.id).join(DeliveryRow).where(TargetRow.not_before <= now(), *_is_due())
        with database.reading() as session:
            targets = session.scalars(ready.distinct().order_by(TargetRow.id)).all()
        if not targets:
            return
        for target_id in targets:
            _deliver_next(database, target_id)


def _is_due() -> tuple[ColumnElement[bool], ...]:
    return DeliveryRow.status == "pending", DeliveryRow.next_attempt_at <= now()


def _deliver_next(database: Database, target_id: int) -> None:
    with database.writing() as session:
        lease = now() + LEASE
        delivery = _claim(session, target_id, lease)
    if delivery is None:
        return
    error = _attempt(delivery)
    pause = timedelta(seconds=max(error.pause if error else 0, _PACE_SECONDS[delivery.target.kind]))
    with database.writing() as session:
        session.execute(update(TargetRow).filter_by(id=target_id, not_before=lease).values(not_before=now() + pause))
        same = update(DeliveryRow).where(DeliveryRow.id == delivery.id, DeliveryRow.status != "delivered")
        session.execute(same.values(_outcome(delivery, error)))


def _claim(session: Session, target_id: int, lease: datetime) -> DeliveryRow | None:
    free = select(TargetRow).where(TargetRow.id == target_id, TargetRow.not_before <= now())
    if (target := session.scalar(free.with_for_update(key_share=True, skip_locked=True))) is None:
        return None
    due = select(DeliveryRow).where(DeliveryRow.target_id == target_id, *_is_due()).order_by(DeliveryRow.id)
    if delivery := session.scalar(due.options(undefer(DeliveryRow.body)).limit(1).with_for_update()):
        target.not_before = lease
        delivery.attempts += 1
    return delivery


def _attempt(delivery: DeliveryRow) -> DeliveryError | None:
    try:
        with Transport(delivery.target.url) as transport:
            _SENDERS[delivery.target.kind](transport, delivery)
    except DeliveryError as error:
        log.warning("message %s to %s failed: %s", delivery.public_id, delivery.target.public_id, error)
        return error
    except Exception as error:  # noqa: BLE001 - one odd message must not stop the outbox; its text may hold the URL
        log.warning("message %s could not be sent: %s", delivery.public_id, type(error).__name__)
        return DeliveryError(f"It could not be sent: {type(error).__name__}.")
    return None


def _outcome(delivery: DeliveryRow, error: DeliveryError | None) -> dict[str, object]:
    if error is None:
        return {"status": "delivered", "delivered_at": now(), "next_attempt_at": None, "error": None, "body": None}
    if error.final or delivery.attempts > len(RETRY_SECONDS):
        return {"status": "failed", "next_attempt_at": None, "error": str(error)}
    wait = timedelta(seconds=max(RETRY_SECONDS[delivery.attempts - 1], error.pause))
    return {"status": "pending", "next_attempt_at": now() + wait, "error": str(error)}
